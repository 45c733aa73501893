"""ICC profiles written from the specification, and Adobe RGB worked out by hand."""

import io
import struct

import numpy as np
from PIL import Image

# The primaries' XYZ under D50, as rows.
_ADOBE = np.array([[0.6097, 0.3111, 0.0195], [0.2053, 0.6257, 0.0609], [0.1492, 0.0632, 0.7446]])
_SRGB = np.array([[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]])
_WHITE = (0.9642, 1, 0.8249)
_GAMMA = 563 / 256


def _fixed(values):
    return (np.array(values) * 65536).round().astype(">i4").tobytes()


def _curve(gamma):
    return b"curv" + struct.pack(">4xIH2x", 1, round(gamma * 256))


def _profile(kind, tags):
    """`kind` is the device's class, its colour space and the connection space."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + _fixed(_WHITE), **tags}
    table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, end, len(content))
        end += len(content)
    header = struct.pack(">I4xI12s12x4s28x12s48x", end, 0x02100000, kind, b"acsp", _fixed(_WHITE))
    return header + table + b"".join(tags.values())


def _rgb_profile(primaries):
    names = (b"r", b"g", b"b")
    tags = {n + b"XYZ": b"XYZ \0\0\0\0" + _fixed(x) for n, x in zip(names, primaries, strict=True)}
    return _profile(b"mntrRGB XYZ ", tags | {name + b"TRC": _curve(_GAMMA) for name in names})


def _grey_inks():
    """A press on which any ink prints black: a table of two points an axis, from CMYK to Lab."""
    ramp, corners = bytes(range(256)), bytes([255, 128, 128] + [0, 128, 128] * 15)
    start = b"mft1" + struct.pack(">4x3Bx", 4, 3, 2) + _fixed(np.eye(3))
    return _profile(b"prtrCMYKLab ", {b"A2B0": start + ramp * 4 + corners + ramp * 3})


ADOBE_RGB, NEARLY_SRGB = _rgb_profile(_ADOBE), _rgb_profile(_SRGB)
LINEAR_GREY, GREY_INKS = _profile(b"mntrGRAYXYZ ", {b"kTRC": _curve(1)}), _grey_inks()


def srgb_levels(light):
    light = light.clip(0, 1)
    return 255 * np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)


def from_adobe(pixels):
    return srgb_levels((pixels / 255) ** _GAMMA @ _ADOBE @ np.linalg.inv(_SRGB))


def tagged(pixels, profile=ADOBE_RGB, orientation=1, format="PNG", **options):
    """A file's bytes."""
    (exif := Image.Exif())[0x0112] = orientation
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file := io.BytesIO(), format, icc_profile=profile, exif=exif, **options)
    return file.getvalue()
