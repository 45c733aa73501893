"""The coarse grid from which a mask is made. Choosing single pixels would give speckle."""

import math

import torch
from torch import Tensor

from cfx_export.graphs.values import Constant, Value, op

_SMALLEST_CELL = 2.8
_MOST_CELLS_A_SIDE = 28


class Cells:
    """A cell's mask falls to 0 at `reach` cells from its centre, over the last of them."""

    def __init__(self, height: int, width: int, reach: float) -> None:
        size = max(_SMALLEST_CELL, max(height, width) / _MOST_CELLS_A_SIDE)
        self._grid = [math.ceil(side / size - 1e-6) for side in (height, width)]
        self.count = math.prod(self._grid)
        gaps = [_gaps(*pair) for pair in zip((height, width), self._grid, strict=True)]
        self._covers = [(reach - gap).clamp(0, 1) for gap in gaps]
        self._owns = [(1 - gap).clamp(0, 1) for gap in gaps]

    def mask(self, chosen: Value) -> Value:
        """[N, cells] to [N, 1, H, W]."""
        down, across = self._covers
        spread = Constant(down.T) @ chosen.reshape_rows(1, *self._grid) @ across
        return op("Min", spread, 1.0)

    def mask_in_torch(self, chosen: Tensor) -> Tensor:
        down, across = self._covers
        return (down.T @ chosen.view(-1, 1, *self._grid) @ across).clamp(max=1)

    def totals(self, pictures: Value) -> Value:
        """[N, C, H, W] to [N, cells]."""
        down, across = self._owns
        return op("Flatten", Constant(down) @ (pictures.sum(1) @ across.T))

    def totals_in_torch(self, pictures: Tensor) -> Tensor:
        down, across = self._owns
        return (down @ pictures.sum(1) @ across.T).flatten(1)


def _gaps(pixels: int, cells: int) -> Tensor:
    """From each cell's centre to each pixel's, in cells. The outer cells reach the border."""
    position = ((torch.arange(pixels) + 0.5) * cells / pixels - 0.5).clamp(0, cells - 1)
    return (position - torch.arange(cells)[:, None]).abs()
