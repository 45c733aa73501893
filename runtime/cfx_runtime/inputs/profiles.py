"""Embedded ICC colour profiles."""

import functools
import io
import itertools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageCms

from cfx_runtime.warning_codes import PROFILE_IGNORED, PROFILE_UNUSABLE, Warnings

Handling = Literal["apply", "ignore"]

# Mean changes, in levels of 255. Makers' versions of sRGB stay under the first, a plain gamma of
# 2.2 under the second.
_NEGLIGIBLE, _FAR = 0.5, 3.5
_MODES = {"GRAY": "L", "RGB ": "RGB", "CMYK": "CMYK"}


class _Profile(NamedTuple):
    mode: str
    to_srgb: Callable[[Image.Image], Image.Image]
    change: float


def in_srgb(
    image: Image.Image, content: bytes, handling: Handling | None
) -> tuple[Image.Image, Warnings]:
    """An image in mode L, RGB or CMYK after its profile is handled, and any warning."""
    if handling == "ignore":
        return image, ()
    profile = _parsed(content)
    if profile is None or (
        profile.mode != image.mode and (profile.mode, image.mode) != ("RGB", "L")
    ):
        return image, (PROFILE_UNUSABLE,) * (handling == "apply")
    if handling is None or profile.change < _NEGLIGIBLE:
        return image, (PROFILE_IGNORED,) * (profile.change > _FAR)
    converted = profile.to_srgb(image.convert(profile.mode))
    return converted.convert("L") if image.mode == "L" else converted, ()


def is_not_srgb(content: bytes | None) -> bool:
    """Whether applying it would change an image."""
    profile = _parsed(content) if content else None
    return profile is not None and profile.change >= _NEGLIGIBLE


@functools.lru_cache(8)
def _parsed(content: bytes) -> _Profile | None:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        mode = _MODES[profile.profile.xcolor_space]
        # LittleCMS's shortcut for grey is several levels off, and a table serves instead.
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(profile, srgb, mode, "RGB", flags=flags)
    except (OSError, KeyError, TypeError, ValueError, ImageCms.PyCMSError):
        return None
    colours = _every_colour(mode)
    shown = transform.apply(colours)
    change = float(np.abs(np.asarray(shown, int) - np.asarray(colours.convert("RGB"))).mean())
    if mode == "L":
        table = shown.convert("L").tobytes()
        return _Profile(mode, lambda image: image.point(table), change)
    return _Profile(mode, transform.apply, change)


def _every_colour(mode: str) -> Image.Image:
    levels = range(0, 256, 1 if mode == "L" else 51)
    values = bytes(itertools.chain(*itertools.product(levels, repeat=len(mode))))
    return Image.frombytes(mode, (len(values) // len(mode), 1), values)
