"""A page of each word beside the training images that show it most and least."""

import base64
import io
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path

import torch
from torch import Tensor

from cfx_runtime.inputs.images import ImageSource, Reading, open_image

_EACH_END, _SIDE = 4, 96
# Each picture is stored once, so this bounds the page's size and the time to make it.
_MOST_IMAGES = 1000
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>What each word means to this model</title>
<style>
body { max-width: 54rem; margin: 1.5rem auto; padding: 0 1rem; font: 1rem/1.45 sans-serif }
section { display: flex; flex-wrap: wrap; gap: 0 1.5rem; margin-top: 1rem; break-inside: avoid }
h2 { flex-basis: 100%; margin: 0; font-size: 1.1rem; overflow-wrap: anywhere }
figure { display: grid; flex: 1 1 18rem; grid: auto / repeat(4, 1fr); gap: 3px; margin: 0 }
figcaption { grid-column: 1 / -1; color: #666 }
svg { width: 100% }
</style>
<h1>What each word means to this model</h1>
"""
_ABOUT = (
    "<p>Each word stands beside the images in which the model's features show it most and least, "
    "among {count:,} training images. If you cannot see the word in the first and miss it in the "
    "second, do not trust an answer that uses it, and leave it out with <code>exclude</code>.</p>"
)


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
    ends = {
        "most": ranked[:, :_EACH_END].tolist(),
        "least": ranked[:, -_EACH_END:].flip(1).tolist(),
    }
    shown = sorted({row for end in ends.values() for each in end for row in each})
    parts = [_HEAD, _ABOUT.format(count=len(rows)), '<svg height="0" aria-hidden="true"><defs>']
    parts += [_definition(row, images[row], reading) for row in shown]
    parts.append("</defs></svg>")
    for index, word in enumerate(words):
        parts.append(f"<section><h2>{escape(word)}</h2>")
        for name, end in ends.items():
            pictures = "".join(_picture(row, images[row]) for row in end[index])
            parts.append(f"<figure><figcaption>{name}</figcaption>{pictures}</figure>")
        parts.append("</section>")
    return "\n".join(parts).encode(errors="backslashreplace")


def without_names(sheet: bytes) -> bytes:
    """For a bundle. In a run, each picture has its file's name as a title."""
    return re.sub(rb'(role="img"><title>)[^<]*', rb"\1a training image", sheet)


def _definition(row: int, source: ImageSource, reading: Reading) -> str:
    (picture := open_image(source, reading)).thumbnail((_SIDE, _SIDE))
    picture.save(file := io.BytesIO(), "JPEG", quality=70)
    address = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<image id="p{row}" width="1" height="1" href="{address}"/>'


def _picture(row: int, source: ImageSource) -> str:
    name = f"training image {row}"
    if isinstance(source, Path):
        name = f"{source.parent.name}/{source.name}"
    title = f"<title>{escape(name)}</title>"
    return f'<svg viewBox="0 0 1 1" role="img">{title}<use href="#p{row}"/></svg>'
