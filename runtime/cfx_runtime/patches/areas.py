"""Parts of a picture, and the grid of cells on which they are found."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.array_maths import Floats

Area = NDArray[np.bool_]
Window = tuple[slice, slice]

_CELLS_A_SIDE = 56
# A share of the peak.
_STRONG = 0.4


def cell_size(shape: tuple[int, ...]) -> int:
    """In pixels, for a picture of this height and width."""
    return max(1, round((shape[0] * shape[1]) ** 0.5 / _CELLS_A_SIDE))


def grid_of(shape: tuple[int, ...]) -> tuple[int, int]:
    cell = cell_size(shape)
    return -(-shape[0] // cell), -(-shape[1] // cell)


def to_cells(plane: NDArray[Any], cell: int) -> Floats:
    """Each cell's mean."""
    return np.asarray(Image.fromarray(plane.astype(np.float32)).reduce(cell))


def to_pixels(cells: Area, cell: int, shape: tuple[int, ...]) -> Area:
    return cells.repeat(cell, 0).repeat(cell, 1)[: shape[0], : shape[1]]


def resized(plane: Floats, shape: tuple[int, ...]) -> Floats:
    image = Image.fromarray(plane.astype(np.float32))
    return np.asarray(image.resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def grown(area: Area, radius: int) -> Area:
    """By squares and crosses in turn, whose sum is nearly round."""
    for step in range(radius):
        tall = area.copy()
        tall[1:] |= area[:-1]
        tall[:-1] |= area[1:]
        sideways = area if step % 2 else tall.copy()
        tall[:, 1:] |= sideways[:, :-1]
        tall[:, :-1] |= sideways[:, 1:]
        area = tall
    return area


def connected(seed: Area, within: Area) -> Area:
    """The seed, and all of `within` that can be reached from it."""
    while True:
        reached = seed | (grown(seed, 1) & within)
        if np.array_equal(reached, seed):
            return seed
        seed = reached


def around_the_peak(plane: Floats, reach: int) -> Area:
    """The strong cells that are joined to the peak, up to `reach` cells from it."""
    peak = peak_of(plane)
    return connected(peak, (plane > _STRONG * plane.max()) & grown(peak, reach))


def peak_of(plane: Floats) -> Area:
    area = np.zeros(plane.shape, bool)
    area.flat[plane.argmax()] = True
    return area


def window_around(area: Area) -> Window:
    rows, columns = (np.flatnonzero(area.any(axis)).tolist() for axis in (1, 0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def box_around(area: Area) -> tuple[int, int, int, int]:
    rows, columns = window_around(area)
    return columns.start, rows.start, columns.stop, rows.stop
