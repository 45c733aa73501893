"""Parts of a picture, and the grid of cells on which they are found."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Area = NDArray[np.bool_]
Floats = NDArray[np.float32]
Window = tuple[slice, slice]

_CELLS_A_SIDE = 56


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


def blurred(planes: NDArray[Any], sigma: float) -> Floats:
    """Along the last two axes. Not by `@`, which may start BLAS threads beside ONNX Runtime's."""
    down, across = (_gaussian(length, sigma) for length in planes.shape[-2:])
    rows = np.einsum("ry,...yx->...rx", down, planes.astype(np.float32))
    return np.asarray(np.einsum("...rx,cx->...rc", rows, across))


def softened(plane: NDArray[Any], passes: int) -> Floats:
    """A narrow blur, which for a large plane is far cheaper than `blurred`."""
    soft = np.pad(plane.astype(np.float32), passes, mode="edge")
    for _ in range(passes):
        soft = soft[:-2] + soft[1:-1] + soft[2:]
        soft = np.asarray((soft[:, :-2] + soft[:, 1:-1] + soft[:, 2:]) / 9)
    return soft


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
    count = -1
    while count < (count := int(np.count_nonzero(seed))):
        seed = seed | (grown(seed, 1) & within)
    return seed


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


@cache
def _gaussian(length: int, sigma: float) -> Floats:
    apart = np.subtract.outer(np.arange(length), np.arange(length)) / sigma
    # The floor keeps far weights from underflowing, which is slow.
    weights = np.exp(-np.minimum(apart**2 / 2, 25))
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)
