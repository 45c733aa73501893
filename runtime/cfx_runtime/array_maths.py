"""A matrix product, a Gaussian blur and unit vectors, for the searches and the audit alike."""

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


def unit(vectors: NDArray[Any]) -> Floats:
    """Each of length 1 along the last axis, or all 0."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12), np.float32)
