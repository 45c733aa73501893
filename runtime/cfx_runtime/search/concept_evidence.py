"""What a concept answer rests on: the concepts that the image shows, and where it shows them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.fields import MOST_NAMED, Pairs
from cfx_runtime.answers.sentences import concept_change
from cfx_runtime.array_maths import enlarged_to
from cfx_runtime.bundle.declarations import EVIDENCE, SEEN, UNGROUNDED
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.drivers.interface import Tensors
from cfx_runtime.warning_codes import UNGROUNDED_CONCEPTS, CodedWarning

# A small cue leaves only a trace in the features, which an audit can still count.
_TRACE, _MOST_FAINT = 0.7, 20


def seen_and_faint(method: Method, outputs: Tensors) -> list[tuple[Pairs, Pairs]]:
    strengths, strongest, seen = (outputs[method.outputs[x].tensor] for x in EVIDENCE[:3])
    counts, names, rows = seen[:, method.outputs[SEEN].column].tolist(), method.concepts, []
    for values, indices, count in zip(strengths.tolist(), strongest.tolist(), counts, strict=True):
        pairs = [(names[int(i)], x) for i, x in zip(indices, values, strict=True) if x > _TRACE]
        rows.append((tuple(pairs[: int(count)]), tuple(pairs[int(count) :][:_MOST_FAINT])))
    return rows


def lacking_evidence(method: Method, outputs: Tensors) -> dict[int, set[str]]:
    """The concepts that were used without evidence, for each row that has any."""
    lacks = outputs[method.outputs[UNGROUNDED].tensor]
    rows = np.flatnonzero(lacks.any(1)).tolist()
    return {row: {method.concepts[i] for i in lacks[row].nonzero()[0]} for row in rows}


def maps_of(
    answer: Pairs, grids: NDArray[Any], method: Method, manifest: Manifest
) -> dict[str, Any]:
    less = [name for name, weight in answer[:MOST_NAMED] if weight < 0]
    size = manifest.preprocessing.height, manifest.preprocessing.width
    return {name: enlarged_to(grids[method.concepts.index(name)], *size) for name in less}


def ungrounded_warning(answer: Pairs, names: Sequence[str]) -> CodedWarning:
    changes = [concept_change(name, weight) for name, weight in answer if name in names]
    return UNGROUNDED_CONCEPTS.filled(concepts=", ".join(changes[:MOST_NAMED]))
