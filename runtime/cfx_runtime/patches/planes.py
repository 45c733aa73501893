"""Pictures as planes of levels, [channels, rows, columns], and their smoothing and scaling."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats, blurred, cosines, enlarged_to
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches.areas import cell_size

# The fewest cells along a side, after padding.
LEAST_CELLS = 8


def padded_grid_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """The cells of a picture's planes: an even number along each side, and not too few."""
    cell = cell_size(shape)
    rows, columns = (max(LEAST_CELLS, 2 * -(-side // (2 * cell))) for side in shape[:2])
    return rows, columns


def of(picture: Pixels) -> NDArray[Any]:
    """The picture's channels, with its last row and column repeated to fill the grid."""
    rows, columns = np.multiply(padded_grid_of(picture.shape), cell_size(picture.shape))
    channels = np.moveaxis(picture, 2, 0)
    if (rows, columns) == picture.shape[:2]:
        return np.ascontiguousarray(channels)
    more = [(0, 0), (0, rows - picture.shape[0]), (0, columns - picture.shape[1])]
    return np.pad(channels, more, mode="edge")


def shifted(planes: NDArray[Any], down: int, across: int) -> NDArray[Any]:
    """Each place takes what lies `down` and `across` of it, or the nearest edge."""
    height, width = planes.shape[1:]
    rows = (np.arange(height) + down).clip(0, height - 1)
    columns = (np.arange(width) + across).clip(0, width - 1)
    return planes[:, rows].take(columns, 2)


def padded(plane: NDArray[Any], shape: tuple[int, ...]) -> Floats:
    """With zeros below and to the right."""
    whole = np.zeros(shape, np.float32)
    whole[..., : plane.shape[-2], : plane.shape[-1]] = plane
    return whole


def opponent(planes: Floats) -> Floats:
    """Grey and, for colour, two differences between the channels. Distances stay as they are."""
    return np.asarray(np.einsum("oc,...cyx->...oyx", cosines(planes.shape[-3]), planes))


def reduced(planes: NDArray[Any], factor: int) -> Floats:
    """The mean of each square of `factor` by `factor`, along the last two axes."""
    *others, height, width = planes.shape
    rows = planes.reshape(*others, height // factor, factor, width).sum(-2, dtype=np.float32)
    total = rows[..., ::factor].copy()
    for offset in range(1, factor):
        total += rows[..., offset::factor]
    return np.asarray(total / factor**2)


def enlarged(planes: Floats, factor: int) -> Floats:
    """Bilinearly, along the last two axes."""
    rows, columns = planes.shape[-2:]
    return enlarged_to(planes, rows * factor, columns * factor)


def mean(planes: Floats, weights: Floats) -> Floats:
    """The weighted mean of each plane, as [planes, 1, 1]."""
    return np.asarray((planes * weights).sum((1, 2), keepdims=True) / max(weights.sum(), 1e-9))


def spread(planes: Floats, weights: Floats) -> Floats:
    """A weighted mean around each cell: of what is near if that has weight, or else of more."""
    both = reduced(np.concatenate([planes * weights, weights[None]]), 2)
    sums = blurred(both, 1.5) + blurred(both, 4.0) / 16 + both.mean((1, 2), keepdims=True) / 256
    return enlarged(sums[:-1] / np.maximum(sums[-1], 1e-9), 2)


@cache
def fading_to_the_edge(grid: tuple[int, ...]) -> Floats:
    """No two pictures end alike, so a difference in the outermost cells says little."""
    weights = np.full(grid, 0.3, np.float32)
    weights[2:-2, 2:-2] = 1
    return weights
