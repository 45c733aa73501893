"""Draw explanations. Each function gives one strip, and `stacked` joins strips into a figure."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from cfx_runtime.answers.explanation import Explanation, Status, steps_in_words
from cfx_runtime.inputs.images import Pixels

_PANEL, _GAP, _LINE = 168, 14, 19
_WIDTH = 4 * _PANEL + 5 * _GAP
INK, FAINT = (30, 30, 30), (105, 105, 105)
_MORE, _LESS = (202, 58, 44), (38, 104, 188)
_MOST_BARS = 16


def picture_strip(
    title: str,
    result: Explanation,
    pictures: Sequence[Pixels],
    probabilities: NDArray[np.float32],
) -> Image.Image:
    """`pictures` and `probabilities` are the original's, the reconstruction's and the answer's."""
    strip, draw = _blank(title, result, _PANEL + 3 * _LINE)
    answer = "counterfactual" if result.status is Status.FOUND else str(result.status)
    panels = dict(zip(("original", "reconstruction", answer), pictures, strict=True))
    classes = {result.source_index: result.source, result.target_index: result.target}
    captions = [
        [f"{row[index]:.3f} for {name}" for index, name in classes.items()] for row in probabilities
    ]
    start = "original" if result.status is Status.ALREADY_TARGET else "reconstruction"
    panels["difference"] = _difference(pictures[2], panels[start])
    captions.append([f"from the {start}", "red brighter, blue darker"])
    for column, (name, pixels) in enumerate(panels.items()):
        left, top = _GAP + column * (_PANEL + _GAP), _GAP + _LINE + 4
        strip.paste(_panel(pixels), (left, top))
        for line, text in enumerate([name, *captions[column]]):
            place = (left, top + _PANEL + 3 + line * _LINE)
            write(draw, place, text, _PANEL, FAINT if line else INK)
    return strip


def concept_strip(title: str, result: Explanation, original: Pixels) -> Image.Image:
    """The image, beside a bar for each of the largest concepts."""
    bars = sorted(result.concepts[:_MOST_BARS], key=lambda pair: -pair[1])
    strip, draw = _blank(title, result, max(_PANEL, (len(bars) + 1) * (_LINE + 3)))
    top = _GAP + _LINE + 4
    strip.paste(_panel(original), (_GAP, top))
    half = (_WIDTH - _PANEL - 3 * _GAP) // 2
    axis = _WIDTH - _GAP - half
    write(draw, (axis - 6, top), "less", half, _LESS, "ra")
    write(draw, (axis + 6, top), "more", half, _MORE)
    for row, (name, weight) in enumerate(bars, 1):
        y = top + row * (_LINE + 3)
        end = axis + weight / abs(result.concepts[0][1]) * half
        colour, side, anchor = (_MORE, -6, "ra") if weight > 0 else (_LESS, 6, "la")
        draw.rectangle((min(axis, end), y, max(axis, end), y + _LINE - 2), colour)
        write(draw, (axis + side, y), f"{weight:+.2g}  {name}", half - 6, INK, anchor)
    draw.line((axis, top, axis, top + (len(bars) + 1) * (_LINE + 3)), FAINT)
    return strip


def stacked(strips: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.concatenate([np.asarray(strip) for strip in strips]))


def _blank(title: str, result: Explanation, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    height += (1 + len(result.warnings)) * _LINE + 2 * _GAP
    strip = Image.new("RGB", (_WIDTH, height), "white")
    draw = ImageDraw.Draw(strip)
    outcome = f"{result.status}, {steps_in_words(result.steps)}"
    heading = f"{result.source} to {result.target}: {outcome} ({title})"
    write(draw, (_GAP, _GAP), heading, _WIDTH - 2 * _GAP, INK)
    for line, warning in enumerate(result.warnings, 1):
        write(draw, (_GAP, strip.height - line * _LINE), warning, _WIDTH - 2 * _GAP, _MORE)
    return strip, draw


def write(
    draw: ImageDraw.ImageDraw,
    place: tuple[int, int],
    text: str,
    width: int,
    colour: tuple[int, int, int],
    anchor: str = "la",
) -> None:
    font = ImageFont.load_default(14)
    text = " ".join(text.split())[:200]
    while draw.textlength(text, font) > width:
        text = text.removesuffix("...")[:-1] + "..."
    draw.text(place, text, colour, font, anchor)


def _panel(pixels: Pixels) -> Image.Image:
    image = Image.fromarray(pixels).convert("RGB")
    scale = _PANEL / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS)


def _difference(after: Pixels, before: Pixels) -> Pixels:
    """Strength shows the channel that changed most, so a change of hue alone is seen too."""
    change = np.atleast_3d((after.astype(np.float32) - before) / 255)
    colour = np.where(change.sum(axis=2, keepdims=True) > 0, _MORE, _LESS)
    strength = np.abs(change).max(axis=2, keepdims=True)
    shaded: Pixels = (245 + (colour - 245) * strength).round().astype(np.uint8)
    return shaded
