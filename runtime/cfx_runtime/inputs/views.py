"""Which part of a given image the model saw."""

from functools import lru_cache
from typing import NamedTuple

from cfx_runtime.inputs.images import Pixels
from cfx_runtime.warning_codes import Warnings

# Left, top, right, bottom, as Pillow's `crop` takes them.
Box = tuple[int, int, int, int]


class View(NamedTuple):
    """The upright image of `size` (width, height) was resized to `scaled`, and cut to `crop`.

    `box` is that crop in the given image's pixels. `frame` is the crop with the border that
    `Preprocessing.framed` adds, but in the image's own pixels; it is `None` if there is no crop.
    `warnings` are about the image or its file.
    """

    size: tuple[int, int]
    scaled: tuple[int, int]
    crop: Box
    box: Box
    frame: Pixels | None = None
    warnings: Warnings = ()

    def warning_of(self, warnings: Warnings) -> "View":
        return self._replace(warnings=warnings) if warnings else self


@lru_cache(16)
def whole_view(width: int, height: int) -> View:
    size, box = (width, height), (0, 0, width, height)
    return View(size, size, box, box)


def cropped_view(
    size: tuple[int, int], scaled: tuple[int, int], crop: Box, frame: Pixels | None
) -> View:
    left, top, right, bottom = (
        round(edge * old / new) for edge, old, new in zip(crop, size * 2, scaled * 2, strict=True)
    )
    return View(size, scaled, crop, (left, top, right, bottom), frame)
