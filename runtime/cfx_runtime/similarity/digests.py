"""One-way digests of pixels, by which a bundle knows a training image without its name."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.inputs.images import Pixels

Digests = NDArray[np.void]

DIGEST = np.dtype("V16")
_DIGITS_OF_A_SOURCE = 12


def digest(pixels: Pixels) -> bytes:
    """Of what the model sees: the start of the SHA-256 of its bytes, row by row."""
    return hashlib.sha256(pixels.tobytes()).digest()[: DIGEST.itemsize]


def source_id(of_pixels: bytes) -> str:
    """What an answer calls the picture that has this digest."""
    return of_pixels.hex()[:_DIGITS_OF_A_SOURCE]
