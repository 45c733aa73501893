"""A grid of pictures, with a title for each row and column."""

from collections.abc import Mapping, Sequence

from PIL import Image, ImageDraw

from cfx_runtime.answers.status import Status
from cfx_runtime.drawing.fonts import write
from cfx_runtime.drawing.strips import FAINT, INK
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.search.options import Options

_CELL, _GAP, _MARGIN, _LINE = 112, 8, 120, 20


def method_grid(
    explainer: Explainer,
    methods: Sequence[str],
    examples: Mapping[str, tuple[Pixels, str]],
    tuned: Mapping[str, Options],
) -> Image.Image:
    """A row for each image and target. A failed search shows its status under its best attempt."""
    titles, height = ["original", "reconstruction", *methods], _CELL + _LINE
    size = _MARGIN + len(titles) * (_CELL + _GAP), _LINE + _GAP + len(examples) * height
    grid = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(grid)
    for row, (name, (image, target)) in enumerate(examples.items()):
        top = _LINE + _GAP + row * height
        write(draw, (_GAP, top + _CELL // 2), name, _MARGIN - _GAP, INK, "lm")
        results = [explainer.explain(image, target, **tuned.get(m, {"method": m})) for m in methods]
        cells = [(image, ""), (explainer.reconstruct([image])[0], "")]
        for result in results:
            assert result.image is not None
            cells.append((result.image, "" if result.status is Status.FOUND else result.status))
        for column, (pixels, caption) in enumerate(cells):
            left = _MARGIN + column * (_CELL + _GAP)
            picture = Image.fromarray(pixels.squeeze())
            grid.paste(picture.resize((_CELL, _CELL), Image.Resampling.NEAREST), (left, top))
            write(draw, (left, top + _CELL), caption, _CELL, FAINT)
    for column, title in enumerate(titles):
        write(draw, (_MARGIN + column * (_CELL + _GAP), _GAP // 2), title, _CELL + _GAP, INK)
    return grid
