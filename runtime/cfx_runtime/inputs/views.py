"""Which part of a given image the model saw."""

from functools import lru_cache
from typing import NamedTuple

from cfx_runtime.inputs.images import Pixels
from cfx_runtime.warning_codes import Warnings

# Left, top, right, bottom, as Pillow's `crop` takes them.
Box = tuple[int, int, int, int]
ExactBox = tuple[float, float, float, float]


class View(NamedTuple):
    """The upright image of `size` (width, height) was resized to `scaled`, and cut to `crop`.

    `box` is that crop in the given image's pixels. Both reach past the image where it was padded.
    `frame` is the crop with the border that `Preprocessing.framed` adds, but in the image's own
    pixels; it is `None` if there is no crop. `part` is all that was resized, if it was cut first.
    `warnings` are about the image or its file.
    """

    size: tuple[int, int]
    scaled: tuple[int, int]
    crop: Box
    box: Box
    frame: Pixels | None = None
    part: ExactBox | None = None
    warnings: Warnings = ()

    @property
    def unpadded(self) -> tuple[slice, slice]:
        """The rows and columns of the model's input that show the image."""
        (left, top, _, _), (width, height) = self.crop, self.scaled
        return slice(max(0, -top), height - top), slice(max(0, -left), width - left)

    def warning_of(self, warnings: Warnings) -> "View":
        return self._replace(warnings=warnings) if warnings else self


@lru_cache(16)
def whole_view(width: int, height: int) -> View:
    size, box = (width, height), (0, 0, width, height)
    return View(size, size, box, box)


def cropped_view(
    size: tuple[int, int],
    scaled: tuple[int, int],
    crop: Box,
    part: ExactBox | None,
) -> View:
    x, y, x_end, y_end = part or (0, 0, *size)
    axes = [(x, x_end - x, scaled[0]), (y, y_end - y, scaled[1])]
    left, top, right, bottom = (
        round(start + edge * old / new)
        for edge, (start, old, new) in zip(crop, axes * 2, strict=True)
    )
    return View(size, scaled, crop, (left, top, right, bottom), part=part)
