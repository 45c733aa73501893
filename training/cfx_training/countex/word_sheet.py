"""A page of each word beside the training images that show it most and least."""

import base64
import io
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import torch
from torch import Tensor

from cfx_runtime.inputs.images import ImageSource, Reading, open_image

_EACH_END, _SIDE = 4, 96
# Each picture is stored once, so this bounds the page's size and the time to make it.
_MOST_IMAGES = 1000


@torch.no_grad()
def word_sheet(
    words: Sequence[str],
    projected: Tensor,
    strengths: tuple[Tensor, Tensor],
    images: Sequence[ImageSource],
    reading: Reading,
) -> bytes:
    """`strengths` are the weight and bias that take a row of `projected` to each word's."""
    rows = torch.linspace(0, len(images) - 1, min(len(images), _MOST_IMAGES)).round().long()
    ranked = rows[(projected[rows] @ strengths[0] + strengths[1]).argsort(0, descending=True)].T
    ends = [{"most": each[:_EACH_END], "least": each[::-1][:_EACH_END]} for each in ranked.tolist()]
    shown = sorted({row for each in ends for row in each["most"] + each["least"]})
    template = jinja2.Template(
        files(__package__).joinpath("word_sheet.html").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    sheet: str = template.render(
        count=len(rows),
        words=zip(words, ends, strict=True),
        pictures={row: _data_url(images[row], reading) for row in shown},
        names={row: _name(row, images[row]) for row in shown},
    )
    return sheet.encode(errors="backslashreplace")


def without_names(sheet: bytes) -> bytes:
    """For a bundle. In a run, each picture has its file's name as a title."""
    return re.sub(rb'(role="img"><title>)[^<]*', rb"\1a training image", sheet)


def _data_url(source: ImageSource, reading: Reading) -> str:
    picture, file = open_image(source, reading), io.BytesIO()
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(file, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _name(row: int, source: ImageSource) -> str:
    if isinstance(source, Path):
        return f"{source.parent.name}/{source.name}"
    return f"training image {row}"
