"""An answer's arrays as PNG files. Pixels are exact, and shares of 0..1 take 16 bits."""

import base64
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngImageFile

from cfx_runtime.inputs.deep_files import png_file, stored_pixels
from cfx_runtime.inputs.images import check_size

_FULL = 65535


def as_png(array: NDArray[Any]) -> bytes:
    if array.dtype.kind != "u":
        # Rounded up, so that only 0 becomes 0.
        array = np.ceil(np.nan_to_num(array).clip(0, 1) * _FULL).astype(np.uint16)
    return png_file(array)


def as_base64(array: NDArray[Any]) -> str:
    return base64.b64encode(as_png(array)).decode()


def from_base64(text: str, dtype: Any) -> NDArray[Any]:
    return from_png(base64.b64decode(text), dtype)


def from_png(file: bytes, dtype: Any) -> NDArray[Any]:
    """`np.uint8` stands for pixels, which keep the file's own 8 or 16 bits."""
    try:
        # `Image.open` would apply Pillow's own limit first, with an error of its own.
        with PngImageFile(io.BytesIO(file)) as picture:
            check_size(*picture.size)
            levels = stored_pixels(picture)
    except SyntaxError as error:
        raise ValueError(error) from error
    return levels if dtype == np.uint8 else (levels / _FULL).astype(dtype)
