"""Each tool's pictures in a row, under the originals."""

from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw

from cfx_runtime.drawing.fonts import write
from cfx_runtime.drawing.strips import FAINT, INK
from cfx_runtime.inputs.images import Pixels

_GAP, _MARGIN, _LINE = 8, 130, 22

Captioned = tuple[Pixels, str]


def sheet(rows: Mapping[str, Sequence[Captioned]], side: int) -> Image.Image:
    width = _MARGIN + max(map(len, rows.values())) * (side + _GAP)
    page = Image.new("RGB", (width, _GAP + len(rows) * (side + _LINE)), "white")
    draw = ImageDraw.Draw(page)
    for row, (title, cells) in enumerate(rows.items()):
        top = _GAP + row * (side + _LINE)
        write(draw, (_GAP, top + side // 2), title, _MARGIN - _GAP, INK, "lm")
        for column, (pixels, caption) in enumerate(cells):
            left = _MARGIN + column * (side + _GAP)
            picture = Image.fromarray(pixels.squeeze())
            page.paste(picture.resize((side, side), Image.Resampling.NEAREST), (left, top))
            write(draw, (left, top + side), caption, side, FAINT)
    return page
