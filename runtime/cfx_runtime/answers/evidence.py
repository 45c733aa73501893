"""What a concept answer rests on: the concepts that the image shows, and where it shows them."""

from collections.abc import Sequence
from functools import cache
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
    """A map at the model's input size. Two products take a fraction of a resize's time."""
    down = _bilinear_weights(grid.shape[0], manifest.preprocessing.height)
    across = _bilinear_weights(grid.shape[1], manifest.preprocessing.width)
    # Not `@`, which may start BLAS threads beside ONNX Runtime's.
    wide = np.einsum("rc,cx->rx", grid, across)
    return np.asarray(np.einsum("ry,rx->yx", down, wide))


@cache
def _bilinear_weights(cells: int, pixels: int) -> NDArray[np.float32]:
    """Each cell's share in each pixel, along one axis."""
    identity = Image.fromarray(np.eye(cells, dtype=np.float32))
    return np.array(identity.resize((pixels, cells), Image.Resampling.BILINEAR))
