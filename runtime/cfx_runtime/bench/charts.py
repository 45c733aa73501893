"""The log-log chart of `cfx bench --plot`. It uses Pillow, so the runtime needs no more."""

import itertools
import math
from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw

from cfx_runtime.drawing.fonts import write
from cfx_runtime.drawing.strips import FAINT, INK

Series = list[tuple[float, float]]

_LEFT, _TOP, _RIGHT, _BOTTOM, _LEGEND, _LINE = 70, 40, 490, 290, 270, 20
_GRID = (225, 225, 225)
_COLOURS = ((38, 104, 188), (202, 58, 44), (40, 140, 80), (222, 142, 0), (130, 80, 170), FAINT)


def _decades(values: Sequence[float]) -> list[float]:
    """The powers of ten that enclose the values."""
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    return [10.0**power for power in range(low, max(high, low + 1) + 1)]


def _share(value: float, ticks: Sequence[float]) -> float:
    return math.log(value / ticks[0]) / math.log(ticks[-1] / ticks[0])


def line_chart(series: Mapping[str, Series], x_title: str, y_title: str) -> Image.Image:
    xs, ys = zip(*itertools.chain(*series.values()), strict=True)
    x_ticks, y_ticks = _decades(xs), _decades(ys)
    height = max(_BOTTOM + 3 * _LINE, _TOP + len(series) * _LINE)
    chart = Image.new("RGB", (_RIGHT + _LEGEND, height), "white")
    draw = ImageDraw.Draw(chart)

    def place(point: tuple[float, float]) -> tuple[int, int]:
        across, up = _share(point[0], x_ticks), _share(point[1], y_ticks)
        return round(_LEFT + across * (_RIGHT - _LEFT)), round(_BOTTOM - up * (_BOTTOM - _TOP))

    for tick in x_ticks:
        left, _ = place((tick, y_ticks[0]))
        draw.line((left, _TOP, left, _BOTTOM), _GRID)
        write(draw, (left, _BOTTOM + 4), f"{tick:,.7g}", _LEFT, FAINT, "ma")
    for tick in y_ticks:
        _, top = place((x_ticks[0], tick))
        draw.line((_LEFT, top, _RIGHT, top), _GRID)
        write(draw, (_LEFT - 6, top), f"{tick:,.7g}", _LEFT, FAINT, "rm")
    write(draw, (_LEFT, _TOP - _LINE - 8), y_title, chart.width - _LEFT, INK)
    write(draw, ((_LEFT + _RIGHT) // 2, _BOTTOM + _LINE + 4), x_title, _RIGHT, INK, "ma")
    for row, (name, points) in enumerate(series.items()):
        colour, corners = _COLOURS[row % len(_COLOURS)], [*map(place, points)]
        draw.line(corners, colour, 2)
        if len(corners) < 16:
            for centre in corners:
                draw.circle(centre, 3, colour)
        write(draw, (_RIGHT + 24, _TOP + row * _LINE), name, _LEGEND - 28, colour)
    return chart
