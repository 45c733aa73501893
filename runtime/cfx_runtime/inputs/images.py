"""Find image files, and read whatever a caller passes as an image."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from cfx_runtime.errors import Error, InputError, InputTypeError, MissingFileError
from cfx_runtime.limits import MAX_PIXELS

Pixels = NDArray[np.uint8]
ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

# HEIC cannot be read. It is listed so that such a photograph is reported, not passed over.
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp".split()
)
# Pillow's other readers are rare, and one of them starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")


def open_image(source: ImageSource) -> Image.Image:
    """Return the picture as a viewer shows it: upright, 8-bit, on white, in mode L or RGB."""
    if isinstance(source, np.ndarray):
        return _flattened(_from_array(source))
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise InputTypeError(
            "an image is a path, encoded bytes, a PIL image or a uint8 array, "
            f"not {type(source).__name__}"
        )
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    try:
        if isinstance(source, Image.Image):
            return _decoded(source)
        file = io.BytesIO(source) if isinstance(source, bytes) else name
        with Image.open(file, formats=_FORMATS) as image:
            return _decoded(image)
    except Error:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"there is no file {name}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large: an image has 1 to {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"cannot read {name}: it is not a picture in a known format") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise InputError(f"cannot read {name}: {error}") from error


def find_images(folder: Path) -> list[Path]:
    """The image files in and below a folder, in order, without hidden ones."""
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = _visible(folders)
        paths = (Path(parent, name) for name in _visible(files))
        found += [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    return found


def image_files(inputs: Sequence[Path]) -> list[Path]:
    """The files that are named, and the images in the folders that are."""
    files = [file for item in inputs for file in (find_images(item) if item.is_dir() else [item])]
    if not files:
        raise InputError(f"there are no images in {', '.join(map(str, inputs))}")
    return files


def without_grey_axis(pixels: Pixels) -> Pixels:
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith((".", "__MACOSX")))


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"an image has 1 to {MAX_PIXELS:,} pixels, not {width}x{height}")


def _decoded(image: Image.Image) -> Image.Image:
    check_size(*image.size)
    return _flattened(ImageOps.exif_transpose(image))


def _flattened(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise InputError("the image holds floats, whose range is unknown; convert it to 8 bits")
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255.
        levels = np.asarray(image)
        if image.mode == "I" and not (levels.min() >= 0 and 255 < levels.max() <= 65535):
            raise InputError("the image holds 32-bit values of unknown range; convert it to 8 bits")
        return Image.fromarray((levels / 257).round().astype(np.uint8))
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if grey else "RGB")


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError("the image holds NaN or infinity; pass uint8 values from 0 to 255")
    if array.dtype != np.uint8:
        raise InputTypeError(
            f"an image array must be uint8, not {array.dtype}; scale it to 0..255, "
            "then use .round().astype('uint8')"
        )
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] > 4:
        raise InputError(
            f"the array of shape {array.shape} looks channels-first; use .transpose(1, 2, 0)"
        )
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] in (1, 3, 4)):
        raise InputError(
            "an image array has shape (height, width) or (height, width, 1, 3 or 4), "
            f"not {array.shape}"
        )
    check_size(array.shape[1], array.shape[0])
    return Image.fromarray(without_grey_axis(array) if array.ndim == 3 else array)
