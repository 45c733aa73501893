"""The layout of figures. Each function gives one strip, and `stacked` joins strips."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from cfx_runtime.drawing.fonts import write
from cfx_runtime.inputs.images import Pixels

_WIDTH, _GAP, _LINE = 742, 14, 19
_LETTERS_IN_A_LINE = 100
INK, FAINT = (30, 30, 30), (105, 105, 105)
_MORE, _LESS = (202, 58, 44), (38, 104, 188)


def panel_side(count: int = 4) -> int:
    return (_WIDTH - _GAP) // count - _GAP


def panel_strip(
    heading: str,
    warnings: Sequence[str],
    panels: Mapping[str, Image.Image],
    captions: Sequence[Sequence[str]],
) -> Image.Image:
    """Pictures of `panel_side`, each above its name and the lines of its caption."""
    side, height = panel_side(len(panels)), max(panel.height for panel in panels.values())
    strip, draw = _blank(heading, warnings, height + (1 + max(map(len, captions))) * _LINE)
    for column, (name, panel) in enumerate(panels.items()):
        left, top = _GAP + column * (side + _GAP), _GAP + _LINE + 4
        strip.paste(panel, (left, top))
        for line, text in enumerate([name, *captions[column]]):
            place = (left, top + height + 3 + line * _LINE)
            write(draw, place, text, side, FAINT if line else INK)
    return strip


def bar_strip(
    heading: str,
    warnings: Sequence[str],
    panels: Mapping[str, Image.Image],
    sentence: str,
    bars: Sequence[tuple[str, float]],
) -> Image.Image:
    """Pictures above their captions, beside a sentence and a bar for each name and weight."""
    lines = textwrap.wrap(sentence, _LETTERS_IN_A_LINE * 3 // 4)
    pictures = sum(panel.height + _LINE + 6 for panel in panels.values())
    height = max(pictures, (len(lines) + len(bars) + 1) * (_LINE + 3))
    (strip, draw), top = _blank(heading, warnings, height), _GAP + _LINE + 4
    y = top
    for caption, panel in panels.items():
        strip.paste(panel, (_GAP, y))
        write(draw, (_GAP, y + panel.height + 3), caption, panel_side(), _LESS)
        y += panel.height + _LINE + 6
    half = (_WIDTH - panel_side() - 3 * _GAP) // 2
    axis = _WIDTH - _GAP - half
    for line in lines:
        write(draw, (axis - half, top), line, 2 * half, INK)
        top += _LINE + 3
    write(draw, (axis - 6, top), "less", half, _LESS, "ra")
    write(draw, (axis + 6, top), "more", half, _MORE)
    for row, (name, weight) in enumerate(bars, 1):
        y = top + row * (_LINE + 3)
        end = axis + weight / max(abs(other) for _, other in bars) * half
        colour, side, anchor = (_MORE, -6, "ra") if weight > 0 else (_LESS, 6, "la")
        draw.rectangle((min(axis, end), y, max(axis, end), y + _LINE - 2), colour)
        write(draw, (axis + side, y), f"{weight:+.2g}  {name}", half - 6, INK, anchor)
    draw.line((axis, top, axis, top + (len(bars) + 1) * (_LINE + 3)), FAINT)
    return strip


def stacked(strips: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.concatenate([np.asarray(strip) for strip in strips]))


def _blank(
    heading: str, warnings: Sequence[str], height: int
) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    lines = [line for warning in warnings for line in textwrap.wrap(warning, _LETTERS_IN_A_LINE)]
    height += (1 + len(lines)) * _LINE + 2 * _GAP
    strip = Image.new("RGB", (_WIDTH, height), "white")
    draw = ImageDraw.Draw(strip)
    write(draw, (_GAP, _GAP), heading, _WIDTH - 2 * _GAP, INK)
    for up, line in enumerate(reversed(lines), 1):
        write(draw, (_GAP, strip.height - up * _LINE), line, _WIDTH - 2 * _GAP, _MORE)
    return strip, draw


def difference(after: Pixels, before: Pixels) -> Pixels:
    """Strength shows the channel that changed most, so a change of hue alone is seen too."""
    change = np.atleast_3d((after.astype(np.float32) - before) / 255)
    colour = np.where(change.sum(axis=2, keepdims=True) > 0, _MORE, _LESS)
    strength = np.abs(change).max(axis=2, keepdims=True)
    shaded: Pixels = (245 + (colour - 245) * strength).round().astype(np.uint8)
    return shaded
