"""Colour files of 16 bits a channel, which Pillow cuts to 8 bits and cannot write."""

import io
import re
import struct
import sys
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base as Tag

from cfx_runtime.inputs.depths import HIGHEST_LEVEL, Levels
from cfx_runtime.inputs.formats import opened

# Pillow's names for how a file stores its samples. The last letter is the order of the bytes.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_IN_PLANES = 2
_PNG_SIGNATURE, _PNG_RGB, _PNG_FILTER_UP = b"\x89PNG\r\n\x1a\n", 2, 2


def deep_colours(image: Any) -> Levels | None:
    """All the bits of a file that is open and not yet loaded, or `None` if Pillow gives them all.

    They are [height, width, channels]. A second or fourth channel is the opacity.
    """
    if image.format not in ("PNG", "TIFF", "PPM") or image.mode not in ("RGB", "RGBA"):
        return None
    if image.format == "PPM":
        return _of_ppm(image)
    tags = getattr(image, "tag_v2", {})
    if tags.get(Tag.PlanarConfiguration) == _IN_PLANES and 16 in tags[Tag.BitsPerSample]:
        raise ValueError("Pillow drops half the bits of a 16-bit TIFF in planes; save it as PNG")
    arguments = image.tile[0].args
    layout = arguments if isinstance(arguments, str) else arguments[0]
    if not _DEEP_COLOUR.fullmatch(layout):
        return None
    if layout == "LA;16B":  # Its four bytes come through whole as those of another layout.
        return np.asarray(_decoded_as(image, "RGBA").view(">u2"), np.uint16)
    # Told that the bytes are in the other order, the decoder keeps the low one of each sample.
    low = _decoded_as(image, layout[:-1] + _OTHER_ORDER[layout[-1]])
    return np.asarray(_decoded_as(image, layout).astype(np.uint16) * 256 + low, np.uint16)


def png_file(pixels: NDArray[Any], compression: int = 3) -> bytes:
    """Of 8 or 16 bits, and of shape [height, width] or [height, width, 3]."""
    if pixels.dtype == np.uint8 or pixels.ndim == 2:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "PNG", compress_level=compression)
        return file.getvalue()
    height, width, _ = pixels.shape
    rows = pixels.astype(">u2", "C").view(np.uint8).reshape(height, -1)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, _PNG_FILTER_UP, axis=1)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, _PNG_RGB, 0, 0, 0),
        b"IDAT" + zlib.compress(filtered.tobytes(), compression),
        b"IEND",
    )
    return _PNG_SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def stored_pixels(image: Image.Image) -> NDArray[Any]:
    """Of a file that cfx wrote, in its own 8 or 16 bits."""
    levels = deep_colours(image)
    return np.array(image) if levels is None else levels


def _decoded_as(image: Any, layout: str) -> NDArray[np.uint8]:
    again: Any
    with opened(image.fp) as again:
        again.tile = [
            tile._replace(args=layout if isinstance(tile.args, str) else (layout, *tile.args[1:]))
            for tile in again.tile
        ]
        return np.array(again)


def _of_ppm(image: Any) -> Levels | None:
    (tile,) = image.tile
    if tile.codec_name != "ppm" or tile.args[1] <= 255:
        return None
    highest = tile.args[1]
    image.fp.seek(tile.offset)
    samples = np.frombuffer(image.fp.read(6 * image.width * image.height), ">u2")
    levels = (samples * (HIGHEST_LEVEL / highest)).round().clip(0, HIGHEST_LEVEL)
    return np.asarray(levels, np.uint16).reshape(image.height, image.width, 3)
