"""What a concept answer rests on: the concepts that the image shows, and where it shows them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers.explanation import MOST_NAMED, Pairs
from cfx_runtime.bundle.declarations import EVIDENCE, MAPS, SEEN
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.drivers.protocol import Tensors
from cfx_runtime.warning_codes import UNGROUNDED_CONCEPTS, CodedWarning

# A small cue leaves only a trace in the features, which an audit can still count.
_TRACE, _MOST_FAINT = 0.7, 20


class Evidence:
    def __init__(self, manifest: Manifest, method: Method, outputs: Tensors) -> None:
        strengths, strongest, seen, lacks = (outputs[method.outputs[x].tensor] for x in EVIDENCE)
        counts = seen[:, method.outputs[SEEN].column]
        columns = strengths, strongest.astype(int), counts.astype(int), lacks.any(1)
        self._rows = [*zip(*(column.tolist() for column in columns), strict=True)]
        self._manifest, self._names = manifest, method.concepts
        self._lacks, self._grids = lacks, outputs.get(MAPS)

    def of(self, row: int, answer: Pairs) -> tuple[Pairs, Pairs, tuple[str, ...], dict[str, Any]]:
        """The fields `seen`, `faint`, `ungrounded` and `maps`."""
        (values, indices, count, lacks_any), names = self._rows[row], self._names
        pairs = [(names[i], x) for i, x in zip(indices, values, strict=True) if x > _TRACE]
        ungrounded: tuple[str, ...] = ()
        if lacks_any:
            lacking = {names[index] for index in self._lacks[row].nonzero()[0]}
            ungrounded = tuple(name for name, _ in answer if name in lacking)
        maps = {}
        if self._grids is not None:
            less = [name for name, weight in answer[:MOST_NAMED] if weight < 0]
            maps = {x: enlarged(self._grids[row, names.index(x)], self._manifest) for x in less}
        return tuple(pairs[:count]), tuple(pairs[count : count + _MOST_FAINT]), ungrounded, maps


def ungrounded_warning(names: Sequence[str]) -> CodedWarning:
    quoted = ", ".join(f'"{name}"' for name in names[:MOST_NAMED])
    return UNGROUNDED_CONCEPTS._replace(text=UNGROUNDED_CONCEPTS.text.format(concepts=quoted))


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
