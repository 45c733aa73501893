"""Draw the image as the user gave it, with what the model saw and what changed."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cfx_runtime.inputs.images import ImageSource, Pixels, Reading, as_image, open_image
from cfx_runtime.inputs.views import Box

Colour = tuple[int, int, int]

CHANGED, ADDED, ALLOWED = (255, 170, 0), (200, 60, 255), (0, 200, 120)
GREYED = (128, 128, 128)
_SHADE = (12, 22, 52)
_TINT = 0.4
_FADED, _DARKEST = 0.65, 0.6
_FAINT_PEAK, _NEAR_THE_PEAK = 0.35, 0.85
# An outline is 2 pixels wide, or wider in a picture that a page will shrink.
_OUTLINE, _PIXELS_FOR_EACH = 2, 112


class Outline(NamedTuple):
    """A line around an area of the model's input. A tint has its colour too, or else `tint`."""

    area: NDArray[np.bool_]
    colour: Colour
    tint: Colour | None = None


class WholePicture:
    """Its longer side is `side`. What lies outside `box` is faded.

    `unstretched` is the size that the picture had, if it has been resized since.
    """

    def __init__(
        self,
        source: ImageSource,
        box: Box | None,
        side: int,
        reading: Reading,
        unstretched: tuple[int, int] | None = None,
    ) -> None:
        image = open_image(source, reading).convert("RGB")
        self._white = reading.white_level
        width, height = unstretched or image.size
        scale = side / max(width, height)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        left, top, right, bottom = (round(edge * scale) for edge in box or (0, 0, width, height))
        self.is_cropped = max(left, top, size[0] - right, size[1] - bottom) > 0
        self._corner, self._size = (left, top), (max(1, right - left), max(1, bottom - top))
        whole = _scaled(image, size)
        self._picture = Image.blend(whole, Image.new("RGB", size, "white"), _FADED)
        self._picture.paste(whole.crop((left, top, right, bottom)), self._corner)

    def plain(self) -> Image.Image:
        return self._picture.copy()

    def showing(self, pixels: Pixels) -> Image.Image:
        """With a picture of the model's size in the place of what the model saw."""
        picture = self._picture.copy()
        picture.paste(_scaled(as_image(pixels, self._white), self._size), self._corner)
        return picture

    def lit(self, concept_map: NDArray[np.float32]) -> Image.Image:
        """Dark where the map is 0. Its peak keeps its light and is outlined, unless it is faint."""
        light = concept_map / max(float(concept_map.max()), _FAINT_PEAK)
        shade = Image.fromarray((255 * _DARKEST * (1 - light**2)).astype(np.uint8))
        picture = self._picture.copy()
        picture.paste(_SHADE, self._corner, shade.resize(self._size, Image.Resampling.BILINEAR))
        _draw_around(picture, self._placed(light > _NEAR_THE_PEAK), CHANGED)
        return picture

    def outlined(self, mask: NDArray[Any] | None) -> Image.Image:
        return self.marked([] if mask is None else [Outline(mask > 0, CHANGED)])

    def marked(self, outlines: Iterable[Outline]) -> Image.Image:
        """Lines alone, which hide nothing inside them."""
        picture = self._picture.copy()
        for outline in outlines:
            _draw_around(picture, self._placed(outline.area), outline.colour)
        return picture

    def tinted(self, outlines: Iterable[Outline]) -> Image.Image:
        """A line does not show which side of it is meant, once the area is half of the picture."""
        picture, areas = self._picture.copy(), [(self._placed(x.area), x) for x in outlines]
        for placed, outline in areas:
            strength = placed.point(lambda level: round(level * _TINT))
            picture.paste(outline.tint or outline.colour, None, strength)
        for placed, outline in areas:
            _draw_around(picture, placed, outline.colour)
        return picture

    def _placed(self, area: NDArray[np.bool_]) -> Image.Image:
        """An area of the model's input, as a mask of this picture."""
        scaled = Image.fromarray(area).convert("L").resize(self._size, Image.Resampling.BOX)
        placed = Image.new("L", self._picture.size)
        placed.paste(scaled, self._corner)
        return placed


def _scaled(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    grows = size[0] > image.width
    return image.resize(size, Image.Resampling.NEAREST if grows else Image.Resampling.LANCZOS)


def _draw_around(picture: Image.Image, placed: Image.Image, colour: Colour) -> None:
    width = max(_OUTLINE, max(picture.size) // _PIXELS_FOR_EACH)
    grown = placed.filter(ImageFilter.MaxFilter(2 * width + 1))
    picture.paste(
        colour, None, Image.fromarray((np.asarray(grown) > 0) & (np.asarray(placed) == 0))
    )
