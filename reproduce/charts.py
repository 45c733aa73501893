"""The line charts of the results page."""

import io
from collections.abc import Mapping

from matplotlib.figure import Figure
from PIL import Image

Series = list[tuple[float, float]]

_MOST_MARKERS = 15


def line_chart(curves: Mapping[str, Series], x: str, y: str, log_x: bool = False) -> Image.Image:
    figure = Figure(figsize=(7.6, 3.5), dpi=100, layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        marker = "o" if len(points) <= _MOST_MARKERS else None
        axes.plot(*zip(*points, strict=True), marker=marker, label=name)
    axes.set(xlabel=x, xscale="log" if log_x else "linear", ylim=(0, None))
    axes.set_title(y, loc="left", fontsize="medium")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(file := io.BytesIO(), format="png")
    return Image.open(file).convert("RGB")
