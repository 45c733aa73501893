"""Seven controls of the whole picture, each with a measure that it moves by about its amount.

Amounts and measures are natural logarithms, so -0.04 is 4% less. A measure moves by less where
pixels clip at black or white, and `sharpness` cannot blur by more than about a pixel.
"""

import math
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from cfx_runtime.array_maths import Floats
from cfx_runtime.inputs.images import Pixels

# How a picture looks with less of each, and with more.
_WORDS = {
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "warmth": ("cooler", "warmer"),
    "tint": ("pinker", "greener"),
    "saturation": ("less saturated", "more saturated"),
    "sharpness": ("softer", "sharper"),
    "vignette": ("darker in the corners", "brighter in the corners"),
}
CONTROLS = tuple(_WORDS)
COLOUR_CONTROLS = ("warmth", "tint", "saturation")
# The logarithms of the gains on red, green and blue, for an amount of 1.
WARMTH, TINT = (1 / 2, 0.0, -1 / 2), (-1 / 3, 2 / 3, -1 / 3)
# A mean or a spread counts as at least this, so that a blank picture has measures.
FLOOR = 1e-6
# Middling detail is the finest detail of a picture that is this many times smaller.
MIDDLING_SCALE = 4
LEAST_RESPONSE = 0.2


def controls_for(channels: int) -> tuple[str, ...]:
    """A picture of one channel has no colour controls."""
    return tuple(name for name in CONTROLS if channels == 3 or name not in COLOUR_CONTROLS)


def in_words(control: str, amount: float) -> str:
    """Such as "4% pinker"."""
    percent = abs(math.expm1(amount)) * 100
    size = f"{percent:.0f}" if percent >= 1 else f"{max(percent, 0.1):.1f}"
    return f"{size}% {_WORDS[control][amount > 0]}"


def measure(pixels: Pixels) -> dict[str, float]:
    """Of one picture, [H, W, C] or [H, W], for each of its controls."""
    planes = planes_of(pixels)
    grey, means = planes.mean(0), planes.mean((1, 2))
    brightness = _log(grey.mean())
    outer, inner = ring_weights(*grey.shape)
    measures = {
        "brightness": brightness,
        "contrast": _log(grey.std()) - brightness,
        "sharpness": _log_size(_finest(grey)) - _log_size(_middling(grey)),
        "vignette": (_log(np.vdot(grey, outer)) - _log(np.vdot(grey, inner)))
        / ring_distance(*grey.shape),
    }
    if len(planes) == 3:
        red, green, blue = map(_log, means)
        measures["warmth"] = red - blue
        measures["tint"] = green - (red + blue) / 2
        measures["saturation"] = _log_size(_colour(planes, grey)) - brightness
    return {name: measures[name] for name in controls_for(len(planes))}


def adjusted(pixels: Pixels, amounts: Mapping[str, float], white: int | None = None) -> Pixels:
    """One picture with the controls moved by `amounts`, in its own shape and type.

    No pixel is brightened past `white`, which is for data that uses less than its type's range.
    """
    planes, highest = planes_of(pixels), np.iinfo(pixels.dtype).max
    unknown = set(amounts) - set(controls_for(len(planes)))
    if unknown:
        raise ValueError(f"a picture of {len(planes)} channels has no control {min(unknown)!r}")
    grey, changed = planes.mean(0), planes.copy()
    if "contrast" in amounts:
        changed += math.expm1(amounts["contrast"]) * (grey - grey.mean())
    if "saturation" in amounts:
        changed += math.expm1(amounts["saturation"]) * _colour(planes, grey)
    if "sharpness" in amounts:
        detail, response = detail_of(planes)
        changed += max(math.expm1(amounts["sharpness"]) / response, -1.0) * detail
    changed *= math.exp(amounts.get("brightness", 0.0))
    for name, log_gains in (("warmth", WARMTH), ("tint", TINT)):
        if name in amounts:
            changed *= np.exp(amounts[name] * np.array(log_gains, np.float32))[:, None, None]
    if "vignette" in amounts:
        changed *= np.exp(amounts["vignette"] * from_centre(*grey.shape))
    brightest = np.maximum(planes, (white or highest) / highest)
    levels = np.rint(changed.clip(0, brightest) * highest)
    return np.ascontiguousarray(levels.transpose(1, 2, 0), pixels.dtype).reshape(pixels.shape)


@lru_cache(8)
def from_centre(height: int, width: int) -> Floats:
    """The squared distance from the centre, where a corner's is 1, less its mean: [H, W]."""
    rows, columns = ((np.arange(size) + 0.5) * 2 / size - 1 for size in (height, width))
    squared = (rows[:, None] ** 2 + columns**2) / 2
    return np.asarray(squared - squared.mean(), np.float32)


@lru_cache(8)
def ring_weights(height: int, width: int) -> tuple[Floats, Floats]:
    """Those of a mean over the outer part of a picture, and of one over the inner part."""
    distance = from_centre(height, width)
    outer, inner = (np.maximum(side, 1e-9) for side in (distance, -distance))
    return outer / outer.sum(), inner / inner.sum()


def ring_distance(height: int, width: int) -> float:
    outer, inner = ring_weights(height, width)
    return max(float(np.vdot(outer - inner, from_centre(height, width))), FLOOR)


def middling_block(height: int, width: int) -> int:
    return min(MIDDLING_SCALE, height, width)


def planes_of(pixels: Pixels) -> Floats:
    """[C, H, W] in 0..1."""
    planes = np.ascontiguousarray(np.atleast_3d(pixels).transpose(2, 0, 1), np.float32)
    return planes / np.float32(np.iinfo(pixels.dtype).max)


def detail_of(planes: Floats) -> tuple[Floats, float]:
    """What a blur takes away, and how fast the measure of sharpness rises as that is added."""
    detail, rates = planes - _blurred(_blurred(planes)), []
    for band in (_finest, _middling):
        own, added = band(planes.mean(0)), band(detail.mean(0))
        rates.append(float((own * added).mean() / max((own * own).mean(), FLOOR**2)))
    return detail, max(rates[0] - rates[1], LEAST_RESPONSE)


def _colour(planes: Floats, grey: Floats) -> Floats:
    colour = planes - grey
    return np.asarray(colour - colour.mean((1, 2), keepdims=True))


def _blurred(planes: Floats) -> Floats:
    """By 1, 2, 1 along the last two axes, with the edges repeated."""
    wide = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + [(1, 1)] * 2, "edge")
    wide = wide[..., :-2, :] + wide[..., 2:, :] + 2 * wide[..., 1:-1, :]
    return np.divide(wide[..., :-2] + wide[..., 2:] + 2 * wide[..., 1:-1], 16, dtype=np.float32)


def _finest(grey: Floats) -> Floats:
    return grey - _blurred(grey)


def _middling(grey: Floats) -> Floats:
    block = middling_block(*grey.shape)
    rows, columns = (size // block for size in grey.shape)
    strips = grey[: rows * block, : columns * block].reshape(rows, block, -1).mean(1)
    return _finest(strips.reshape(rows, columns, block).mean(2))


def _log(value: float) -> float:
    return math.log(max(value, FLOOR))


def _log_size(values: Floats) -> float:
    """Of the root mean square."""
    return _log(math.sqrt((values * values).mean()))
