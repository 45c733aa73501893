"""Read the part of an image that may change, and carry it through the resize and the crop."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.errors import Error, InputError, InputTypeError
from cfx_runtime.inputs.images import Reading, as_array, check_size, decoded
from cfx_runtime.inputs.views import View

Region = NDArray[np.bool_]

# An edge that falls exactly between two pixels must not slip into one of them.
_SLACK = 1e-7


def is_picture(value: object) -> bool:
    kinds = str, os.PathLike, bytes, bytearray, memoryview, Image.Image
    return isinstance(value, kinds) or hasattr(value, "read")


def read_region(name: str, value: Any, reading: Reading) -> Region:
    """In a picture or a uint8 array, it is what has over half of the highest level."""
    try:
        levels = _picture(value, reading) if is_picture(value) else _array(value)
    except Error as error:
        raise type(error)(f"{name}: {error}") from error
    return levels if levels.dtype == bool else levels > max(levels.max(), 0) / 2


def fitted(name: str, region: Region, view: View) -> Region:
    """At the model's size: those of its pixels that lie wholly inside the region."""
    height, width = region.shape
    if (width, height) != view.size:
        is_turned = (height, width) == view.size
        turned = ", with its EXIF tag handled as the model does" if is_turned else ""
        raise InputError(
            f"{name} is {width} wide and {height} high, and its image is {view.size[0]} wide and "
            f"{view.size[1]} high{turned}; give {name} the size of the image, before any resizing"
        )
    left, top, right, bottom = view.crop
    x, y, x_end, y_end = view.part or (0, 0, width, height)
    rows = _all_inside(region, (y, y_end), view.scaled[1], range(top, bottom))
    return _all_inside(rows.T, (x, x_end), view.scaled[0], range(left, right)).T


def outside_padding(view: View) -> Region:
    """At the model's size: the pixels that show the image."""
    left, top, right, bottom = view.crop
    region = np.zeros((bottom - top, right - left), bool)
    region[view.unpadded] = True
    return region


def _all_inside(region: Region, span: tuple[float, float], new: int, kept: range) -> Region:
    """Along the first axis, whose `span` became `new` rows. Each covers all that it touches."""
    if span == (0, new) and kept.start >= 0 and kept.stop <= new:
        return region[kept.start : kept.stop]
    rows, step = np.zeros((len(kept), region.shape[1]), bool), (span[1] - span[0]) / new
    for row in range(max(kept.start, 0), min(kept.stop, new)):
        start = span[0] + row * step
        touched = region[math.floor(start + _SLACK) : math.ceil(start + step - _SLACK)]
        rows[row - kept.start] = touched.all(0)
    return rows


def _picture(source: Any, reading: Reading) -> NDArray[Any]:
    """The brightest channel, since masks come in any colour. What is transparent is outside."""
    with decoded(source, reading) as (image, _):
        if image.mode.split(";")[0] in ("1", "L", "I", "F") and not image.has_transparency_data:
            return np.asarray(image)
        colours = np.asarray(image.convert("RGBA"))
    return np.asarray(colours[..., :3].max(2) * (colours[..., 3] > 127))


def _array(value: Any) -> NDArray[Any]:
    try:
        viewed = as_array(value)
        array = np.asarray(value) if viewed is None else viewed
    except ValueError as error:
        raise InputTypeError(f"it is not an array: {error}") from error
    if array.dtype.kind not in "buif" or not array.ndim:
        raise InputTypeError(f"it must be a boolean array or a mask picture, not {value!r:.60}")
    if array.ndim != 2:
        raise InputError(f"an array must have shape (height, width), not {array.shape}")
    check_size(array.shape[1], array.shape[0])
    if array.dtype not in (bool, np.uint8) and not np.isin(array, (0, 1, 255)).all():
        raise InputError("an array holds only 0 and 1; compare it with a threshold first")
    return array
