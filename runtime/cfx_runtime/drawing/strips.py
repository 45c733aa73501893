"""The layout of figures. `strip` lays out one answer, and `stacked` joins strips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cfx_runtime.drawing.fonts import wrapped, write
from cfx_runtime.inputs.images import Pixels

PANEL_SIDE = 224
_COLUMNS, _GAP, _LINE, _BAR = 4, 14, 19, 22
_WIDTH = _COLUMNS * (PANEL_SIDE + _GAP) + _GAP
_INSIDE = _WIDTH - 2 * _GAP
INK, FAINT = (30, 30, 30), (105, 105, 105)
_MORE, _LESS = (202, 58, 44), (38, 104, 188)
# A difference is stretched to its strongest pixel, unless that is too weak to matter.
_LEAST_FULL_CHANGE = 48
# The greys of the picture that lies under a difference.
_PAPER, _PALE_INK = 245, 195
_FRAME = 3


class Panel(NamedTuple):
    """A picture that fits a square of `PANEL_SIDE`, above its name and its caption's lines."""

    picture: Image.Image
    name: str
    caption: Sequence[str]
    is_failure: bool = False


def strip(
    title: str,
    sentence: str,
    panels: Sequence[Panel],
    bars: Sequence[tuple[str, float]],
    notes: Sequence[str],
    small_print: Sequence[str],
    warnings: Sequence[str],
) -> Image.Image:
    """From top to bottom. The bars, one for each name and weight, go beside a single panel."""
    parts = [_text([title], FAINT), _text([sentence], INK), _blank(6)]
    if bars and len(panels) == 1:
        left, right = _panels(panels), _bars(bars, _GAP + PANEL_SIDE + _GAP)
        both = _blank(max(left.height, right.height))
        parts.append(both)
        both.paste(right)
        both.paste(left.crop((0, 0, _GAP + PANEL_SIDE, left.height)))
    else:
        parts += [_panels(panels[n : n + _COLUMNS]) for n in range(0, len(panels), _COLUMNS)]
        parts += [_bars(bars, _GAP)] if bars else []
    parts += [_text(notes, INK), _text(small_print, FAINT), _text(warnings, _MORE)]
    return stacked([_blank(_GAP), *(part for part in parts if part.height), _blank(_GAP)])


def stacked(strips: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.concatenate([np.asarray(strip) for strip in strips]))


def difference(after: Pixels, before: Pixels, white: int = 255) -> Pixels:
    """Red where it got brighter and blue where darker, over `before` in pale grey.

    Strength shows the channel that changed most, so a change of hue alone is seen too.
    """
    grey = (np.atleast_3d(before).mean(axis=2, keepdims=True) / white).clip(0, 1)
    ink = grey if np.median(grey) < 0.5 else 1 - grey  # The background becomes paper.
    under = _PAPER + (_PALE_INK - _PAPER) * ink
    change = np.atleast_3d(after.astype(np.float32) - before)
    colour = np.where(change.sum(axis=2, keepdims=True) > 0, _MORE, _LESS)
    strength = np.abs(change).max(axis=2, keepdims=True)
    strength /= max(strength.max(), _LEAST_FULL_CHANGE * white / 255)
    shaded: Pixels = (under + (colour - under) * strength).round().astype(np.uint8)
    return shaded


def _blank(height: int) -> Image.Image:
    return Image.new("RGB", (_WIDTH, height), "white")


def _text(paragraphs: Sequence[str], colour: tuple[int, int, int]) -> Image.Image:
    lines = [line for text in paragraphs for line in wrapped(text, _INSIDE)]
    part = _blank(len(lines) * _LINE)
    for row, line in enumerate(lines):
        write(ImageDraw.Draw(part), (_GAP, row * _LINE), line, _INSIDE, colour)
    return part


def _panels(panels: Sequence[Panel]) -> Image.Image:
    height = max(panel.picture.height for panel in panels)
    captions = [
        [x for text in panel.caption for x in wrapped(text, PANEL_SIDE)] for panel in panels
    ]
    part = _blank(height + (1 + max(map(len, captions))) * _LINE + 10)
    for column, (panel, caption) in enumerate(zip(panels, captions, strict=True)):
        left = _GAP + column * (PANEL_SIDE + _GAP)
        part.paste(panel.picture, (left, 0))
        draw = ImageDraw.Draw(part)
        if panel.is_failure:
            frame = left, 0, left + panel.picture.width - 1, panel.picture.height - 1
            draw.rectangle(frame, outline=_MORE, width=_FRAME)
        write(draw, (left, height + 3), panel.name, PANEL_SIDE, _MORE if panel.is_failure else INK)
        for row, text in enumerate(caption, 1):
            write(draw, (left, height + 3 + row * _LINE), text, PANEL_SIDE, FAINT)
    return part


def _bars(bars: Sequence[tuple[str, float]], left: int) -> Image.Image:
    part = _blank((len(bars) + 1) * _BAR + 7)
    draw = ImageDraw.Draw(part)
    half = (_WIDTH - _GAP - left) // 2
    axis, longest = left + half, max(abs(weight) for _, weight in bars)
    write(draw, (axis - 6, 0), "less", half, _LESS, "ra")
    write(draw, (axis + 6, 0), "more", half, _MORE)
    for row, (name, weight) in enumerate(bars, 1):
        y, end = row * _BAR, axis + weight / longest * half
        colour, side, anchor = (_MORE, -6, "ra") if weight > 0 else (_LESS, 6, "la")
        draw.rectangle((min(axis, end), y, max(axis, end), y + _LINE - 2), colour)
        write(draw, (axis + side, y), f"{weight:+#.2g} {name}", half - 6, INK, anchor)
    draw.line((axis, 0, axis, (len(bars) + 1) * _BAR), FAINT)
    return part
