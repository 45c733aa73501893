"""Draw the image as the user gave it, with what the model saw and what changed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cfx_runtime.inputs.images import ImageSource, Pixels, Reading, open_image
from cfx_runtime.inputs.regions import read_region
from cfx_runtime.inputs.views import Box

_CHANGED, _ALLOWED = (255, 170, 0), (0, 200, 120)
_SHADE = (12, 22, 52)
_FADED, _DARKEST = 0.65, 0.6
_FAINT_PEAK, _NEAR_THE_PEAK = 0.35, 0.85
_OUTLINE = 2


class WholePicture:
    """Its longer side is `side`. What lies outside `box` is faded."""

    def __init__(self, source: ImageSource, box: Box | None, side: int, reading: Reading) -> None:
        self._reading = reading
        image = open_image(source, reading).convert("RGB")
        scale = side / max(image.size)
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        left, top, right, bottom = (round(edge * scale) for edge in box or (0, 0, *image.size))
        self._corner, self._size = (left, top), (max(1, right - left), max(1, bottom - top))
        whole = _scaled(image, size)
        self._picture = Image.blend(whole, Image.new("RGB", size, "white"), _FADED)
        self._picture.paste(whole.crop((left, top, right, bottom)), self._corner)

    def showing(self, pixels: Pixels) -> Image.Image:
        """With a picture of the model's size in the place of what the model saw."""
        picture = self._picture.copy()
        picture.paste(_scaled(Image.fromarray(pixels), self._size), self._corner)
        return picture

    def lit(self, concept_map: NDArray[np.float32]) -> Image.Image:
        """Dark where the map is 0. Its peak keeps its light and is outlined, unless it is faint."""
        light = concept_map / max(float(concept_map.max()), _FAINT_PEAK)
        shade = Image.fromarray((255 * _DARKEST * (1 - light**2)).astype(np.uint8))
        picture = self._picture.copy()
        picture.paste(_SHADE, self._corner, shade.resize(self._size, Image.Resampling.BILINEAR))
        _draw_around(picture, light > _NEAR_THE_PEAK, self._corner, self._size, _CHANGED)
        return picture

    def outlined(
        self, mask: NDArray[Any] | None = None, regions: Iterable[Any] = ()
    ) -> Image.Image:
        """`mask` is of the model's size, and `regions` are as the caller gave them."""
        picture = self._picture.copy()
        for region in regions:
            # The line lies inside the region, and that of the mask outside what changed.
            outside = ~read_region("region", region, self._reading)
            _draw_around(picture, outside, (0, 0), picture.size, _ALLOWED)
        if mask is not None:
            _draw_around(picture, mask > 0, self._corner, self._size, _CHANGED)
        return picture


def _scaled(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    grows = size[0] > image.width
    return image.resize(size, Image.Resampling.NEAREST if grows else Image.Resampling.LANCZOS)


def _draw_around(
    picture: Image.Image,
    area: NDArray[np.bool_],
    corner: tuple[int, int],
    size: tuple[int, int],
    colour: tuple[int, int, int],
) -> None:
    placed = Image.new("L", picture.size)
    placed.paste(Image.fromarray(area).convert("L").resize(size, Image.Resampling.BOX), corner)
    grown = placed.filter(ImageFilter.MaxFilter(2 * _OUTLINE + 1))
    picture.paste(
        colour, None, Image.fromarray((np.asarray(grown) > 0) & (np.asarray(placed) == 0))
    )
