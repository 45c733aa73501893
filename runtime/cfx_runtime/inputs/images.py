"""Read whatever a caller passes as an image."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.errors import Error, InputError, InputTypeError, MissingFileError, OutOfMemoryError
from cfx_runtime.inputs.depths import depth_warnings
from cfx_runtime.inputs.formats import at_full_range, has_several_pages, opened, turn_upright
from cfx_runtime.inputs.profiles import Handling, in_srgb
from cfx_runtime.limits import MAX_PIXELS
from cfx_runtime.warning_codes import SEVERAL_PAGES, Warnings

Pixels = NDArray[np.uint8]


class Array(Protocol):
    """Anything that NumPy can view, such as a torch tensor."""

    def __array__(self) -> NDArray[Any]: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, index: Any, /) -> Any: ...


ImageSource = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | Array


class Reading(NamedTuple):
    """What a model's pipeline does with a file's tags. `None` ignores profiles, with a warning."""

    colour_profiles: Handling | None = None
    exif: Handling = "apply"


USUAL_READING = Reading()


def open_image(source: ImageSource, reading: Reading = USUAL_READING) -> Image.Image:
    """The picture, 8-bit, on white, in mode L or RGB, and with no tags left to act on."""
    return read_image(source, reading)[0]


def read_image(source: ImageSource, reading: Reading) -> tuple[Image.Image, Warnings]:
    """The same, and the warnings about its file."""
    with decoded(source, reading) as (image, warnings):
        profile, image = image.info.get("icc_profile"), _flattened(image)
        if profile:
            image, of_profile = in_srgb(image, profile, reading.colour_profiles)
            warnings += of_profile
        image = image.convert("RGB") if image.mode == "CMYK" else image
        image.info = {}
        return image, warnings


@contextmanager
def decoded(source: ImageSource, reading: Reading) -> Iterator[tuple[Image.Image, Warnings]]:
    """The picture in its own mode, and any warning. It may be the caller's: do not change it."""
    if (array := as_array(source)) is not None:
        yield _from_array(array), ()
        return
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    file: Any = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    if isinstance(file, io.TextIOBase):
        raise InputTypeError("the image's file is open as text; open it with mode 'rb'")
    if not (isinstance(file, str | os.PathLike | Image.Image) or hasattr(file, "read")):
        raise InputTypeError(
            "an image is a path, encoded bytes, a binary file, a PIL image, or a uint8 array or "
            f"tensor, not {type(source).__name__}"
        )
    try:
        with nullcontext(file) if isinstance(file, Image.Image) else opened(file) as image:
            check_size(*image.size)
            warnings = (SEVERAL_PAGES,) * (image is not file and has_several_pages(image))
            warnings += depth_warnings(image)
            image.load()
            turn = turn_upright(image) if reading.exif == "apply" else None
            yield at_full_range(image if turn is None else image.transpose(turn)), warnings
    except Error:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"there is no file {name}") from error
    except MemoryError as error:
        raise OutOfMemoryError(f"there is not enough memory to read {name}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large: an image has 1 to {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders raise many types on damaged files.
        raise InputError(f"cannot read {name}: {str(error) or 'it is damaged'}") from error


def as_array(source: Any) -> NDArray[Any] | None:
    """An array or tensor as NumPy sees it, or `None` for anything else.

    A uint8 tensor in torch's order, with the channels first, comes back with them last.
    """
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, str | bytes) or not hasattr(source, "__array__"):
        return None
    try:
        if not is_tensor(source):
            return np.asarray(source)
        tensor = source.detach().cpu()
        array = np.asarray((tensor.float() if tensor.is_floating_point() else tensor).numpy())
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputTypeError(f"NumPy cannot view this {type(source).__name__}: {error}") from error
    channels_first = array.dtype == np.uint8 and _looks_channels_first(array.shape)
    return array.transpose(1, 2, 0) if channels_first else array


def is_tensor(source: object) -> bool:
    """The runtime does not import torch."""
    return hasattr(source, "detach") and hasattr(source, "is_floating_point")


def rereadable(file: Path) -> Path | bytes:
    """A pipe gives its content only once."""
    with suppress(OSError):  # The reader says what is wrong with the file.
        if file.is_fifo():
            return file.read_bytes()
    return file


def without_grey_axis(pixels: Pixels) -> Pixels:
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise InputError(f"an image has 1 to {MAX_PIXELS:,} pixels, not {width}x{height}")


def _flattened(image: Image.Image) -> Image.Image:
    """A copy, in mode L, RGB or CMYK."""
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
    return image.convert("L" if grey else "CMYK" if image.mode == "CMYK" else "RGB")


def _looks_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError("the image holds NaN or infinity; pass uint8 values from 0 to 255")
    if array.dtype != np.uint8:
        raise InputTypeError(
            f"an image array must be uint8, not {array.dtype}; round a plain picture to uint8 "
            "from 0 to 255, or pass the model's own input with preprocessed=True"
        )
    if _looks_channels_first(array.shape):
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
