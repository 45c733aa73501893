"""The file formats that cfx reads, and what Pillow leaves undone for some of them."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from cfx_runtime.inputs.parquet import embedded_file, is_embedded

IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .heic .heif .hif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp".split()
)
_DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
_FOREIGN_SUFFIXES = tuple(
    """.arw .cr2 .cr3 .czi .dds .dng .eps .exr .fits .hdr .ico .j2k .jp2 .jpx .jxl .jxr .mha .mhd
    .nd2 .ndpi .nef .nii .nii.gz .nrrd .orf .pcx .psd .qoi .raf .raw .rw2 .svg .svs .tga""".split()
)
# These come one to an image, so opening each would slow the listing.
_SIDECAR_SUFFIXES = (".json", ".txt", ".xml", ".xmp")
_DICOM = (
    "it is DICOM; convert it to PNG as production does, since its windowing is part of the model"
)

# Pillow's other readers are rare, and one of them starts Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_HEIC_BRANDS = tuple(
    b"ftyp" + brand for brand in b"heic heix heim heis hevc hevx mif1 msf1".split()
)
_TIFF_MARKS = (b"II*\0", b"MM\0*")
_WHITE_IS_ZERO = 0
# How ImageJ, OME and tifffile say that a picture has several channels, or planes that may be those.
_CHANNELS = re.compile(r'(?:\bchannels=|\bSizeC="|"shape": \[(?=[34], \d+, \d+\]))(\d+)')
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@contextmanager
def opened(source: Any) -> Iterator[Image.Image]:
    """A path or a binary file, of which only the header has been read."""
    with ExitStack() as stack:
        is_path = isinstance(source, str | os.PathLike)
        file = stack.enter_context(_open(source)) if is_path else source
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


def why_foreign(path: Path) -> str | None:
    """Why a file without an image's suffix is not read, or `None` if it is no picture at all."""
    name = path.name.lower()
    if name.endswith(_DICOM_SUFFIXES):
        return _DICOM
    if name.endswith(_FOREIGN_SUFFIXES):
        return f"cfx does not read {path.suffix} files; convert it to PNG as production does"
    with suppress(Exception):
        if not name.endswith(_SIDECAR_SUFFIXES) and path.is_file():
            with path.open("rb") as file:
                if _is_dicom(file):
                    return _DICOM
                return f"its name lacks the suffix of its format, {_identified(file).format}"
    return None


def turn_upright(image: Image.Image) -> Image.Transpose | None:
    """The turn that its EXIF asks for. Pillow's own writes every entry again, and fails on one
    that is damaged."""
    with suppress(Exception):
        return _TURNS.get(image.getexif().get(Tag.Orientation, 1))
    return None


def has_several_pages(image: Image.Image) -> bool:
    """A camera's further pictures are previews and depth maps of the one that it marks."""
    return image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)


def has_channels_as_pages(image: Image.Image) -> bool:
    """Microscopes store a picture so. Its first page is then only a part of it."""
    description = getattr(image, "tag_v2", {}).get(Tag.ImageDescription, "")
    channels = _CHANNELS.search(str(description))
    is_one_band = len(image.getbands()) == 1
    return bool(channels and int(channels[1]) > 1 and is_one_band and has_several_pages(image))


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


def _open(path: str | os.PathLike[str]) -> IO[bytes]:
    return io.BytesIO(embedded_file(path)) if is_embedded(path) else open(path, "rb")  # noqa: PTH123


def _is_dicom(file: IO[bytes]) -> bool:
    start = file.read(132)
    file.seek(0)
    return start[128:] == b"DICM"


def _identified(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        start = file.read(12)
        file.seek(0)
    if _is_dicom(file) or str(getattr(file, "name", "")).lower().endswith(_DICOM_SUFFIXES):
        raise ValueError(_DICOM)
    if start[4:] in _HEIC_BRANDS:
        return _heic(file)
    if start[:4] in _TIFF_MARKS:
        tags = Image.Exif()
        tags.load_from_fp(file)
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
