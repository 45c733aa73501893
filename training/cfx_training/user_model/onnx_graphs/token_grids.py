"""Which of a transformer's tokens are patches, and on what grid, as its graph shows.

Their number does not tell: 2×8 patches with a class token and four registers are as many as 3×7.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx

from cfx_training.user_model.onnx_graphs.cutting import CONVOLUTIONS
from cfx_training.user_model.onnx_graphs.editing import Arrays, attributes

Grid = tuple[int, int]


class Patches(NamedTuple):
    grid: Grid
    first: int


class TokenGrids:
    """`arrays` are the graph's tensors for one batch, and those in `varying` see the pixels."""

    def __init__(
        self, graph: onnx.GraphProto, arrays: Arrays, varying: set[str], size: Grid
    ) -> None:
        self._graph, self._arrays, self._varying, self._size = graph, arrays, varying, size

    def among(self, tokens: int, channels: int, index: int) -> Patches | None:
        """For the tokens that the node at `index` gives. `None` where the graph does not tell."""
        nodes = [x for x in self._graph.node[: index + 1] if x.output[0] in self._varying]
        first, count = self._span(nodes, tokens, channels)
        grid = next((each for each in self._grids(nodes) if math.prod(each) == count), None)
        return Patches(grid, first) if grid and count > 1 else None

    def _span(self, nodes: list[onnx.NodeProto], tokens: int, channels: int) -> tuple[int, int]:
        """The first patch and their number, from the Concat that first made so many tokens."""
        for node in nodes:
            shape = np.shape(self._arrays[node.output[0]]) if node.op_type == "Concat" else ()
            if len(shape) != 3:
                continue
            axis = attributes(node)["axis"] % 3
            if shape[axis] != tokens or (axis != 1 and channels not in np.delete(shape, axis)):
                continue
            lengths = [self._arrays[name].shape[axis] for name in node.input]
            seeing = [part for part, name in enumerate(node.input) if name in self._varying]
            longest = max(seeing, key=lambda part: lengths[part])
            # Patches on both sides of another token lie on no one grid.
            if any(lengths[part] == lengths[longest] for part in seeing if part != longest):
                return 0, 0
            return sum(lengths[:longest]), lengths[longest]
        return 0, tokens

    def _grids(self, nodes: list[onnx.NodeProto]) -> Iterator[Grid]:
        """Those that the picture was cut into, the latest first, and then what merging makes."""
        cuts = [grid for node in reversed(nodes) for grid in self._cut_by(node)]
        yield from cuts
        for rows, columns in cuts[:1] or [self._size]:
            for stride in range(1, max(rows, columns)):
                yield math.ceil(rows / stride), math.ceil(columns / stride)
                yield rows // stride, columns // stride

    def _cut_by(self, node: onnx.NodeProto) -> Iterator[Grid]:
        if node.op_type not in (*CONVOLUTIONS, "Reshape"):
            return
        shape, (height, width) = np.shape(self._arrays[node.output[0]]), self._size
        if node.op_type in CONVOLUTIONS and len(shape) == 4 and math.prod(shape[2:]) > 1:
            yield shape[2], shape[3]
        elif len(shape) == 6:  # Rows of patches, their height, columns, and their width.
            for rows, tall, columns, wide in (shape[2:], shape[1:5]):
                if (rows * tall, columns * wide) == (height, width):
                    yield rows, columns
