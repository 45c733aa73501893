"""The file formats that cfx reads, and what Pillow leaves undone for some of them."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .hif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp".split()
)


# Pillow's other readers are rare, and one of them starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_HEIC_BRANDS = tuple(
    b"ftyp" + brand for brand in b"heic heix heim heis hevc hevx mif1 msf1".split()
)
_TIFF_MARKS = (b"II*\0", b"MM\0*")
_WHITE_IS_ZERO = 0


@contextmanager
def opened(source: Any) -> Iterator[Image.Image]:
    """A path or a binary file, of which only the header has been read."""
    with ExitStack() as stack:
        is_path = isinstance(source, str | os.PathLike)
        file = stack.enter_context(open(source, "rb")) if is_path else source  # noqa: PTH123
        try:
            file.seek(0)
        except (AttributeError, io.UnsupportedOperation):  # A pipe, or a download.
            file = io.BytesIO(file.read())
        yield stack.enter_context(_identified(file))


def declared_size(content: bytes) -> tuple[int, int]:
    """From the header alone. A file without one fails later, with the reader's message."""
    with suppress(Exception), opened(io.BytesIO(content)) as image:
        return image.size
    return 0, 0


def has_several_pages(image: Image.Image) -> bool:
    """A camera's further pictures are previews and depth maps of the one that it marks."""
    return image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)


def at_full_range(image: Image.Image) -> Image.Image:
    """Pillow gives a grey TIFF's 12 or 16 bits as they are stored, whatever they stand for."""
    if not (image.mode.startswith("I;16") and (tags := getattr(image, "tag_v2", None))):
        return image
    highest = 2 ** tags[Tag.BitsPerSample][0] - 1
    inverted = tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
    if highest == 65535 and not inverted:
        return image
    levels = np.asarray(image).astype(np.uint32) * 65535 // highest
    scaled = Image.fromarray((65535 - levels if inverted else levels).astype(np.uint16))
    scaled.info = image.info
    return scaled


def _identified(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        start = file.read(12)
        file.seek(0)
    if start[4:] in _HEIC_BRANDS:
        return _heic(file)
    if start[:4] in _TIFF_MARKS:
        (tags := Image.Exif()).load_from_fp(file)
        if bits := tags.get(Tag.BitsPerSample):
            inverted = tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO
            raise ValueError(
                f"Pillow has no reader for this TIFF ({'WhiteIsZero, ' * inverted}{bits} bits a "
                f"sample, {'big' if start.startswith(b'MM') else 'little'}-endian); save it as PNG"
            )
    raise ValueError("it is not a picture in a known format")


def _heic(file: IO[bytes]) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError as error:
        raise ValueError("it is HEIC; install cfx-runtime with the 'heic' extra") from error
    # Registering the plugin would change what the caller's own Image.open reads.
    return HeifImageFile(file)
