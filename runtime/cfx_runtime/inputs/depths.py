"""Pictures of 16 bits: how much of that range they use, and what 8 bits would cost them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.errors import InputError

Levels = NDArray[np.uint16]

HIGHEST_LEVEL = 65535
# Burnt-in text and markers are often far brighter than anything that a scanner measures.
_SHARE_OF_DATA = 0.97
_HALF_THE_LEVELS, _LEVELS_OF_14_BITS = 128, 64
_LUMA = 0.299, 0.587, 0.114


def white_of(levels: NDArray[Any]) -> int:
    """The top of the range that a picture's data uses, such as 4095 for 12 bits."""
    measured = levels[(levels > 0) & (levels < HIGHEST_LEVEL)]
    bright = int(np.quantile(measured, _SHARE_OF_DATA)) if measured.size else HIGHEST_LEVEL
    return (1 << max(8, bright.bit_length())) - 1


def eight_bits(pixels: NDArray[Any], white: int | None = None) -> NDArray[np.uint8]:
    """For a viewer. Without `white`, a 16-bit picture is shown in the range that it uses."""
    if pixels.dtype == np.uint8:
        return pixels
    scaled = pixels * np.float32(255 / (white or white_of(pixels)))
    return np.asarray(scaled.round().clip(0, 255), np.uint8)


def check_fits_eight_bits(levels: Levels) -> None:
    """Rounding costs a picture that spans the range no more than any 8-bit file has lost."""
    fine = np.bincount(levels.ravel(), minlength=HIGHEST_LEVEL + 1)
    coarse = np.sort(fine.reshape(256, 256).sum(1))[::-1]
    kept = np.count_nonzero(coarse)
    if kept == np.count_nonzero(fine):
        return
    # A marker's soft edge may touch every level, with a few pixels each.
    is_narrow = coarse[:_LEVELS_OF_14_BITS].sum() >= _SHARE_OF_DATA * levels.size
    if kept < _HALF_THE_LEVELS or is_narrow:
        raise InputError(
            "the image has 16 bits and uses little of their range, as 12-bit data does, so this "
            "bundle's 8 bits would lose its detail; run cfx build on such files, which keeps all "
            "16 bits, or convert the image to 8 bits as production does"
        )


def deepened(pixels: NDArray[Any], white: int) -> Levels:
    """The reverse of `eight_bits`."""
    return np.asarray((pixels * (white / 255)).round(), np.uint16)


def in_grey(levels: Levels) -> Levels:
    """[height, width, 1], with Pillow's and OpenCV's weights."""
    if levels.shape[2] == 1:
        return levels
    return np.asarray((levels @ _LUMA).round(), np.uint16)[..., None]
