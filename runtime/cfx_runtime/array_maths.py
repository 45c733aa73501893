"""Products, blurs, enlargements and unit vectors, for the searches and the audit alike."""

from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Number = TypeVar("Number", np.float32, np.complex64)

# OpenBLAS keeps a product of up to this many multiplications on the calling thread.
_SERIAL_WORK, _SERIAL_COMPLEX_WORK = 1 << 18, 1 << 15
# It takes complex columns in groups. Blocks of whole groups round as the whole product would.
_GROUP = 8


def product(left: NDArray[Number], right: NDArray[Number]) -> NDArray[Number]:
    """`left @ right`, in blocks of columns so small that BLAS starts no threads.

    Those would spin beside ONNX Runtime's own, and slow the classifier's next call.
    """
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    work = max(1, rows * inner)
    if np.iscomplexobj(left):
        width, dtype = _GROUP * max(1, _SERIAL_COMPLEX_WORK // (_GROUP * work)), "complex64"
    else:
        width, dtype = max(1, _SERIAL_WORK // work), "float32"
    if width >= columns:
        return np.asarray(left @ right)
    stack: tuple[int, ...] = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    result: NDArray[Any] = np.empty((*stack, rows, columns), dtype)
    for start in range(0, columns, width):
        np.matmul(left, right[..., start : start + width], out=result[..., start : start + width])
    return result


def blurred(planes: Floats, sigma: float) -> Floats:
    """A Gaussian blur along the last two axes."""
    down, across = (gaussian(length, sigma) for length in planes.shape[-2:])
    return product(product(down, planes), across.T)


@cache
def gaussian(length: int, sigma: float) -> Floats:
    """The matrix that blurs along one axis."""
    apart = np.subtract.outer(np.arange(length), np.arange(length)) / sigma
    # The floor keeps far weights from underflowing, which is slow.
    weights = np.exp(-np.minimum(apart**2 / 2, 25))
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)


def enlarged_to(planes: Floats, height: int, width: int) -> Floats:
    """Bilinearly, along the last two axes. Two products take a fraction of a resize's time."""
    rows, columns = planes.shape[-2:]
    return product(product(_bilinear(rows, height), planes), _bilinear(columns, width).T)


@cache
def _bilinear(cells: int, pixels: int) -> Floats:
    """Each cell's share in each pixel, along one axis."""
    centres = ((np.arange(pixels) + 0.5) * cells / pixels - 0.5).clip(0, cells - 1)
    return np.asarray((1 - abs(centres[:, None] - np.arange(cells))).clip(0), np.float32)


@cache
def cosines(length: int) -> Floats:
    """The orthonormal rows of the discrete cosine transform."""
    waves = np.cos(np.pi * np.outer(np.arange(length), np.arange(length) + 0.5) / length)
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True), np.float32)


def unit(vectors: NDArray[Any]) -> Floats:
    """Each of length 1 along the last axis, or all 0."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)
