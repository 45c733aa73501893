"""What a concept answer rests on: the concepts that the image shows, and where it shows them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers.concepts import MOST_NAMED
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.bundle.cautions import WITHOUT_EVIDENCE
from cfx_runtime.bundle.declarations import EVIDENCE, MAPS, SEEN, UNGROUNDED
from cfx_runtime.bundle.manifest import Manifest, Method

# A small cue leaves only a trace in the features, which an audit can still count.
_TRACE, _MOST_FAINT = 0.7, 20


def add_evidence(
    results: Sequence[Explanation],
    manifest: Manifest,
    method: Method,
    outputs: dict[str, NDArray[Any]],
) -> None:
    """Fill in new results from the tensors of their searches."""
    strengths, strongest, seen, ungrounded = (outputs[method.outputs[x].tensor] for x in EVIDENCE)
    counts = seen[:, method.outputs[SEEN].column].tolist()
    rows = zip(results, strengths.tolist(), strongest.tolist(), counts, strict=True)
    for result, values, indices, count in rows:
        pairs = [
            (method.concepts[int(i)], x) for i, x in zip(indices, values, strict=True) if x > _TRACE
        ]
        faint = pairs[int(count) :][:_MOST_FAINT]
        vars(result).update(seen=tuple(pairs[: int(count)]), faint=tuple(faint))
    for row in np.flatnonzero(ungrounded.any(1)).tolist():
        fields, lacking = vars(results[row]), ungrounded[row].nonzero()[0]
        names = {method.concepts[index] for index in lacking}
        fields[UNGROUNDED] = listed = tuple(x for x, _ in fields["concepts"] if x in names)
        quoted = ", ".join(f'"{name}"' for name in listed[:MOST_NAMED])
        fields["warnings"] += (WITHOUT_EVIDENCE.replace("{concepts}", quoted),)
    for result, grids in zip(results, outputs[MAPS], strict=True) if MAPS in outputs else ():
        less = [name for name, weight in result.concepts[:MOST_NAMED] if weight < 0]
        vars(result)[MAPS] = {
            name: enlarged(grids[method.concepts.index(name)], manifest) for name in less
        }


def enlarged(grid: NDArray[np.float32], manifest: Manifest) -> NDArray[np.float32]:
    """A map at the model's input size."""
    size = manifest.preprocessing.width, manifest.preprocessing.height
    return np.array(Image.fromarray(grid).resize(size, Image.Resampling.BILINEAR))
