"""Read whatever a caller passes as an image."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.errors import Error, InputError, InputTypeError, MissingFileError, OutOfMemoryError
from cfx_runtime.inputs.deep_files import deep_colours
from cfx_runtime.inputs.depths import (
    HIGHEST_LEVEL,
    Levels,
    check_fits_eight_bits,
    deepened,
    eight_bits,
)
from cfx_runtime.inputs.formats import (
    at_full_range,
    has_channels_as_pages,
    has_several_pages,
    opened,
    turn_upright,
)
from cfx_runtime.inputs.profiles import Handling, in_srgb, is_not_srgb
from cfx_runtime.limits import MAX_PIXELS
from cfx_runtime.warning_codes import SEVERAL_PAGES, Warnings

# uint8, or uint16 in a bundle that was built from 16-bit files.
Pixels = NDArray[np.unsignedinteger[Any]]
Transparency = Literal["drop", "white", "black"]

_TURNED = (
    "has an EXIF orientation, which some pipelines apply and others ignore; in the model's "
    'description, set exif = "ignore" if production uses Pillow\'s Image.open or torchvision, or '
    '"apply" if it uses OpenCV\'s imread or exif_transpose, and build again'
)
_NOT_OPAQUE = (
    "is not opaque, and pipelines differ in what they do then; in the model's description, set "
    'transparency = "drop" if production uses Pillow\'s convert("RGB") or OpenCV\'s imread, or '
    '"white" or "black" if it blends onto that, and build again'
)
_CHANNELS_AS_PAGES = (
    "has its channels as separate pages, and pipelines differ in which they take; save what "
    "production gives the model as one grey or RGB picture, or pass it as an array"
)


class Array(Protocol):
    """Anything that NumPy can view, such as a torch tensor."""

    def __array__(self) -> NDArray[Any]: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __getitem__(self, index: Any, /) -> Any: ...


ImageSource = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | Array


class Reading(NamedTuple):
    """What a model's pipeline does with a file.

    `None` ignores profiles, with a warning, and refuses a picture that is turned or not opaque.
    `white_level` is the top of the range that the model's data uses, if that has 16 bits.
    """

    colour_profiles: Handling | None = None
    exif: Handling | None = "apply"
    transparency: Transparency | None = "white"
    white_level: int | None = None


USUAL_READING = Reading()


class UnstatedReadingError(InputError):
    """Pipelines read this picture in different ways, and the model's description names none."""


class _Decoded(NamedTuple):
    """`colours` are all the bits of a file that Pillow has cut to 8."""

    image: Image.Image
    warnings: Warnings = ()
    colours: Levels | None = None


def open_image(source: ImageSource, reading: Reading = USUAL_READING) -> Image.Image:
    """For a viewer: 8-bit, opaque, in mode L or RGB, and with no tags left to act on."""
    picture = read_picture(source, reading)[0]
    return picture if isinstance(picture, Image.Image) else as_image(picture, reading.white_level)


def as_image(pixels: Pixels, white: int | None = None) -> Image.Image:
    """For a viewer. `white` is as for `eight_bits`."""
    return Image.fromarray(without_grey_axis(np.atleast_3d(eight_bits(pixels, white))))


def read_image(source: ImageSource, reading: Reading) -> tuple[Image.Image, Warnings]:
    """For a model of 8 bits, with the warnings about the file. It refuses what that would harm."""
    if reading.white_level:  # Such as CLIP, beside a classifier of 16 bits.
        levels, warnings = read_levels(source, reading)
        return as_image(levels, reading.white_level), warnings
    array = as_array(source)
    if array is not None and _is_deep(array):
        raise InputTypeError(
            "an image array must be uint8, not uint16, since this bundle works in 8 bits; run "
            "cfx build on 16-bit images, or convert this one to 8 bits as production does"
        )
    picture, warnings, profile = _opaque(source if array is None else array, reading)
    if not isinstance(picture, Image.Image):
        check_fits_eight_bits(picture)
        is_grey = picture.shape[2] == 1
        # Of a colour file, Pillow and OpenCV keep the high bytes.
        picture = as_image(picture, HIGHEST_LEVEL) if is_grey else as_image(_high_bytes(picture))
    return _without_profile(picture, warnings, profile, reading)


def read_levels(source: ImageSource, reading: Reading) -> tuple[Levels, Warnings]:
    """For a model of 16 bits: [height, width, 1 or 3]."""
    picture, warnings = read_picture(source, reading)
    if not isinstance(picture, Image.Image):
        return picture, warnings
    if reading.white_level not in (255, HIGHEST_LEVEL):
        raise InputError(
            "the image has 8 bits, and the model takes 16-bit data from 0 to "
            f"{reading.white_level}, so its levels could mean two things; pass the 16-bit original"
        )
    return deepened(np.atleast_3d(np.asarray(picture)), reading.white_level), warnings


def read_picture(source: ImageSource, reading: Reading) -> tuple[Image.Image | Levels, Warnings]:
    """In its own depth: an image in mode L or RGB, or levels [height, width, 1 or 3]."""
    picture, warnings, profile = _opaque(source, reading)
    if isinstance(picture, Image.Image):
        return _without_profile(picture, warnings, profile, reading)
    if reading.white_level and reading.colour_profiles == "apply" and is_not_srgb(profile):
        raise InputError(
            "cfx cannot apply a colour profile in 16 bits; convert the image as production does"
        )
    return picture, warnings


@contextmanager
def decoded(source: ImageSource, reading: Reading) -> Iterator[tuple[Image.Image, Warnings]]:
    """The picture in its own mode, and any warning. It may be the caller's: do not change it."""
    with _decoded(source, reading) as (image, warnings, _):
        yield image, warnings


@contextmanager
def _decoded(source: ImageSource, reading: Reading) -> Iterator[_Decoded]:
    if (array := as_array(source)) is not None:
        yield _from_array(array)
        return
    name = _name(source)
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
            if image is not file and has_channels_as_pages(image):
                raise InputError(f"{name} {_CHANNELS_AS_PAGES}")
            warnings = (SEVERAL_PAGES,) if image is not file and has_several_pages(image) else ()
            colours = None if image is file else deep_colours(image)
            image.load()
            turn = None if reading.exif == "ignore" else turn_upright(image)
            if turn is None:
                yield _Decoded(at_full_range(image), warnings, colours)
            elif reading.exif is None:
                raise UnstatedReadingError(f"{name} {_TURNED}")
            else:
                turned = None if colours is None else _turned(colours, turn)
                yield _Decoded(at_full_range(image.transpose(turn)), warnings, turned)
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

    A tensor of pixels in torch's order, with the channels first, comes back with them last.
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
    channels_first = array.dtype.kind == "u" and _looks_channels_first(array.shape)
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


def _name(source: ImageSource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"


def _opaque(
    source: ImageSource, reading: Reading
) -> tuple[Image.Image | Levels, Warnings, bytes | None]:
    """A copy in mode L, RGB or CMYK, or as levels; the file's warnings; and its profile."""
    with _decoded(source, reading) as (image, warnings, levels):
        if image.mode == "F":
            raise InputError(
                "the image holds floats, whose range is unknown; convert it to 8 or 16 bits"
            )
        if image.mode.startswith("I"):
            levels = _grey_levels(image, reading)
        profile, name = image.info.get("icc_profile"), _name(source)
        if levels is None:
            return _opaque_image(image, reading.transparency, name), warnings, profile
        clear = image.info.get("transparency")
        return _opaque_levels(levels, clear, reading, name), warnings, profile


def _opaque_image(image: Image.Image, transparency: Transparency | None, name: str) -> Image.Image:
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if transparency != "drop" and image.getchannel("A").getextrema() != (255, 255):
            if transparency is None:
                raise UnstatedReadingError(f"{name} {_NOT_OPAQUE}")
            image = Image.alpha_composite(Image.new("RGBA", image.size, transparency), image)
    return image.convert("L" if grey else "CMYK" if image.mode == "CMYK" else "RGB")


def _opaque_levels(levels: Levels, clear: Any, reading: Reading, name: str) -> Levels:
    """`clear` is the one colour that a PNG without an alpha channel may make transparent."""
    if levels.shape[2] in (2, 4):
        levels, opacity = levels[..., :-1], levels[..., -1:] / np.float32(HIGHEST_LEVEL)
    elif clear is not None:
        opacity = (levels != clear).any(2, keepdims=True).astype(np.float32)
    else:
        return levels
    if reading.transparency == "drop" or opacity.min() == 1:
        return levels
    if reading.transparency is None:
        raise UnstatedReadingError(f"{name} {_NOT_OPAQUE}")
    behind = (reading.white_level or HIGHEST_LEVEL) if reading.transparency == "white" else 0
    return np.asarray((levels * opacity + behind * (1 - opacity)).round(), np.uint16)


def _grey_levels(image: Image.Image, reading: Reading) -> Levels:
    """Pillow's own conversion clips 16-bit values at 255."""
    levels = np.asarray(image)
    if image.mode == "I":
        may_be_8_bits = levels.max() <= 255 and not reading.white_level
        if levels.min() < 0 or levels.max() > HIGHEST_LEVEL or may_be_8_bits:
            raise InputError(
                "the image holds signed or 32-bit values of unknown range; convert it to 8 bits, "
                "or to 16 without a sign"
            )
    return levels.astype(np.uint16)[..., None]


def _without_profile(
    image: Image.Image, warnings: Warnings, profile: bytes | None, reading: Reading
) -> tuple[Image.Image, Warnings]:
    if profile:
        image, of_profile = in_srgb(image, profile, reading.colour_profiles)
        warnings += of_profile
    image = image.convert("RGB") if image.mode == "CMYK" else image
    image.info = {}
    return image, warnings


def _turned(levels: Levels, turn: Image.Transpose) -> Levels:
    bands = np.moveaxis(levels, 2, 0)
    return np.dstack([np.asarray(Image.fromarray(band).transpose(turn)) for band in bands])


def _high_bytes(levels: Levels) -> NDArray[np.uint8]:
    return (levels >> 8).astype(np.uint8)


def _is_deep(array: NDArray[Any]) -> bool:
    """In either order of bytes."""
    return array.dtype.kind == "u" and array.dtype.itemsize == 2


def _looks_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] in (1, 3, 4) and shape[2] > 4


def _from_array(array: NDArray[Any]) -> _Decoded:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError("the image holds NaN or infinity; pass uint8 values from 0 to 255")
    if array.dtype != np.uint8 and not _is_deep(array):
        raise InputTypeError(
            f"an image array must be uint8, not {array.dtype}; round a plain picture to uint8 "
            "from 0 to 255, or to uint16 for a 16-bit bundle, or pass the model's own input with "
            "preprocessed=True"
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
    if array.dtype == np.uint8:
        return _Decoded(as_image(array))
    levels = np.atleast_3d(array).astype(np.uint16)
    return _Decoded(as_image(_high_bytes(levels)), (), levels)
