"""Resize a picture with the arithmetic of Pillow, torch or OpenCV, using only NumPy and Pillow."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.inputs.images import without_grey_axis
from cfx_runtime.inputs.views import ExactBox

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "area"]
Resizer = Literal["pillow", "torch", "opencv"]
Floats = NDArray[np.floating[Any]]
# Along one axis: the old positions that each new one draws on, and their weights, [new, taps].
Taps = tuple[NDArray[np.intp], Floats]

_PILLOW_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "area": Image.Resampling.BOX,
}


def resized(
    image: Image.Image,
    size: tuple[int, int],
    resizer: Resizer,
    interpolation: Interpolation,
    antialias: bool,
) -> Image.Image:
    """`size` is (width, height). Outside Pillow, the result is the library's to within a level.

    An image in mode F, as a band of a 16-bit picture is, stays in it.
    """
    resample = _PILLOW_FILTERS[interpolation]
    if size == image.size or (resizer == "pillow" and (antialias or interpolation == "area")):
        return image.resize(size, resample)
    if resizer == "pillow":
        whole = Image.Transform.EXTENT, (0, 0, *image.size)
        levels = _in_floats(image, lambda band: band.transform(size, *whole, resample))
    elif antialias and interpolation in _KERNELS:  # torch took these filters from Pillow.
        levels = _in_floats(image, lambda band: band.resize(size, resample))
    else:
        levels = np.atleast_3d(np.asarray(image))
        grows = size[0] > image.width or size[1] > image.height
        for new in reversed(size):
            positions, weights = _taps(len(levels), new, resizer, interpolation, grows)
            columns = zip(positions.clip(0, len(levels) - 1).T, weights.T.astype("f4"), strict=True)
            rows = sum(levels[at] * weight[:, None, None] for at, weight in columns)
            levels = np.swapaxes(rows, 0, 1)
    if image.mode == "F":
        return Image.fromarray(levels[..., 0].astype(np.float32))
    return Image.fromarray(without_grey_axis(levels.round().clip(0, 255).astype(np.uint8)))


def resized_part(
    image: Image.Image, part: ExactBox, size: tuple[int, int], interpolation: Interpolation
) -> Image.Image:
    """Only Pillow takes a box between pixels. Its filter also reads those just outside."""
    return image.resize(size, _PILLOW_FILTERS[interpolation], part)


def _in_floats(image: Image.Image, resize: Callable[[Image.Image], Image.Image]) -> NDArray[Any]:
    """In 8 bits, Pillow truncates and clips on the way, where other libraries round at the end."""
    return np.dstack([np.asarray(resize(band.convert("F"))) for band in image.split()])


def _taps(old: int, new: int, resizer: Resizer, interpolation: Interpolation, grows: bool) -> Taps:
    index = np.arange(new)[:, None]
    if interpolation == "nearest":
        # Each library's own rounding decides where a position falls exactly between two pixels.
        step = np.float32(old) / np.float32(new) if resizer == "torch" else 1 / (new / old)
        return (index.astype(type(step)) * step).astype(np.intp), np.ones((new, 1))
    if interpolation == "area":
        positions = index * old // new + np.arange(math.ceil(old / new) + 1)
        weights = np.minimum((positions + 1) * new, (index + 1) * old)
        weights = (weights - np.maximum(positions * new, index * old)).clip(0)
        if resizer == "torch":  # It counts whole every pixel that it touches.
            weights = np.sign(weights)
        elif grows:  # Where either side grows, OpenCV blends only two pixels.
            positions = np.floor(index * (1 / (new / old))).astype(np.intp) + np.arange(2)
            second = ((index + 1) - positions[:, 1:] * (new / old)).astype("f4").clip(0) % 1
            weights = np.hstack([1 - second, second])
    else:
        reach, kernel = _KERNELS[interpolation]
        centres = (index + 0.5) * old / new - 0.5
        positions = np.floor(centres).astype(np.intp) + np.arange(1 - reach, 1 + reach)
        weights = kernel(np.abs(positions - centres))
    return positions, weights / weights.sum(1, keepdims=True)


def _cubic(x: Floats, a: float = -0.75) -> Floats:
    """Keys's kernel. Pillow's has a = −0.5."""
    return np.where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))


_KERNELS: dict[str, tuple[int, Callable[[Floats], Floats]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, _cubic),
    "lanczos": (4, lambda x: np.sinc(x) * np.sinc(x / 4)),
}
