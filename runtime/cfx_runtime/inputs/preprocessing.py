"""Resize, pad and crop an image as its model expects."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.aspects import Aspect, Rounding, Size, centre_part, contained, margin
from cfx_runtime.inputs.blanks import blank_warnings
from cfx_runtime.inputs.depths import HIGHEST_LEVEL, Levels, eight_bits, in_grey
from cfx_runtime.inputs.images import (
    ImageSource,
    Pixels,
    Reading,
    Transparency,
    check_size,
    read_image,
    read_levels,
)
from cfx_runtime.inputs.normalisation import Normalisation
from cfx_runtime.inputs.profiles import Handling
from cfx_runtime.inputs.resizing import Interpolation, Resizer, resized, resized_part
from cfx_runtime.inputs.views import ExactBox, View, cropped_view, whole_view
from cfx_runtime.warning_codes import Warnings


@dataclass(frozen=True)
class Preprocessing:
    """Resize, then crop the centre to `height` by `width`. The graphs do the normalising.

    `resize` is the length of the shorter side, a (height, width) pair, or `None` for the final
    size. An image is stretched to either of the last two, unless its `aspect` is kept by cropping
    it first or by padding it after. `rounding` settles where the centre of an odd length lies.

    `normalisation` is `None` where the run did not record it. `colour_profiles`, `exif`,
    `transparency` and `white_level` make up its `Reading`; their defaults are those of the formats
    that lack them. The model takes pixels of so many `bits`.
    """

    height: int
    width: int
    channels: Literal[1, 3]
    resize: int | tuple[int, int] | None = None
    interpolation: Interpolation = "bicubic"
    antialias: bool = True
    # Runs know their CLIP by a digest of this class's repr, so that has to stay as it is.
    resizer: Resizer = field(default="pillow", repr=False)
    normalisation: Normalisation | None = field(default=None, repr=False)
    colour_profiles: Handling | None = field(default=None, repr=False)
    exif: Handling | None = field(default="apply", repr=False)
    aspect: Aspect | None = field(default=None, repr=False)
    pad_colour: tuple[int, int, int] | None = field(default=None, repr=False)
    rounding: Rounding | None = field(default=None, repr=False)
    transparency: Transparency | None = field(default="white", repr=False)
    bits: Literal[8, 16] = field(default=8, repr=False)
    white_level: int | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if min(self.height, self.width) < 1:
            raise InputError(f"the input size {self.height}x{self.width} is not positive")
        if self.bits == 16 and not 255 <= (self.white_level or 0) <= HIGHEST_LEVEL:
            raise InputError(f"16 bits need a white_level from 255 to {HIGHEST_LEVEL}")
        height, width = self._frame_size
        if height < self.height or width < self.width:
            raise InputError(f"resize {self.resize} is below the crop {self.height}x{self.width}")
        if self.resizer == "opencv":
            if self.antialias and self.interpolation not in ("nearest", "area"):
                raise InputError(
                    f"OpenCV's {self.interpolation} resize never antialiases; leave antialias out, "
                    'and for INTER_AREA set interpolation = "area"'
                )
        elif self.interpolation == "lanczos" and not self.antialias:
            raise InputError(
                f"{self.resizer}'s lanczos resize always antialiases; leave antialias out, and for "
                'INTER_LANCZOS4 set resizer = "opencv"'
            )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def reading(self) -> Reading:
        return Reading(self.colour_profiles, self.exif, self.transparency, self.white_level)

    @property
    def dtype(self) -> type[np.uint8 | np.uint16]:
        return np.uint8 if self.bits == 8 else np.uint16

    @property
    def white(self) -> int:
        """The top of the range that the data uses. In 16 bits, a marker may lie above it."""
        return self.white_level if self.white_level and self.bits == 16 else 255

    @property
    def arithmetic(self) -> str:
        """What changes the pixels of a picture that has been read, and is not in the repr."""
        settings = self.resizer, self.aspect, self.pad_colour, self.rounding, self.white_level
        return " ".join(str(each) for each in settings if each)

    def apply(self, source: ImageSource) -> Pixels:
        """Return [height, width, channels] pixels."""
        return self.read(source)[0]

    def read(self, source: ImageSource) -> tuple[Pixels, View]:
        if isinstance(source, np.ndarray) and self.is_ready(source.shape, source.dtype):
            return self.as_given(source.reshape(self.shape))
        if isinstance(source, np.ndarray) and self._is_flattened(source.shape):
            raise InputError(f"shape {source.shape} looks flattened; the model takes {self.shape}")
        if self.bits == 16:
            levels, warnings = read_levels(source, self.reading)
            size = levels.shape[1], levels.shape[0]
            if self.resize is None and size == (self.width, self.height):
                return self.as_given(self.in_own_colours(levels), warnings)
            frame, view = self._deep_frame(levels)
        else:
            given, warnings = self.opened(source)
            if self.resize is None and given.size == (self.width, self.height):
                return self.as_given(np.asarray(given).reshape(self.shape), warnings)
            frame, view = self._frame(given, self._pad_colour(given.mode))
        pixels = np.ascontiguousarray(self.unframed(frame))
        shown = eight_bits(pixels[view.unpadded], self.white)
        view = view._replace(frame=frame) if self.resize else view
        return pixels, view.warning_of(warnings + blank_warnings(shown))

    def opened(self, source: ImageSource) -> tuple[Image.Image, Warnings]:
        """In 8 bits and the model's colours, at its own size."""
        image, warnings = read_image(source, self.reading)
        mode = "L" if self.channels == 1 else "RGB"
        return image if image.mode == mode else image.convert(mode), warnings

    def in_own_colours(self, levels: Levels) -> Levels:
        if self.channels == 1:
            return in_grey(levels)
        return levels.repeat(self.channels // levels.shape[2], 2)

    def as_given(self, pixels: Pixels, warnings: Warnings = ()) -> tuple[Pixels, View]:
        view = whole_view(self.width, self.height)
        shown = pixels if self.bits == 8 else eight_bits(pixels, self.white)
        return pixels, view.warning_of(warnings + blank_warnings(shown))

    @property
    def borders(self) -> list[tuple[int, int]]:
        """The rows above and below the crop, and the columns before and after it, in a frame."""
        height, width = self._frame_size
        spare = height - self.height, width - self.width
        top, left = (margin(length, self.rounding) for length in spare)
        return [(top, spare[0] - top), (left, spare[1] - left)]

    @property
    def framed_shape(self) -> tuple[int, ...]:
        """That of an answer's picture: with its border, and without an axis for grey."""
        height, width = self._frame_size
        return (height, width, self.channels)[: 2 + (self.channels > 1)]

    def framed(self, pictures: Pixels) -> Pixels:
        """Add back the border that the crop takes, so that `apply` gives these pictures exactly."""
        if self.resize is None:
            return pictures
        return np.pad(pictures, [(0, 0), *self.borders, (0, 0)], mode="edge")

    def unframed(self, picture: NDArray[Any]) -> NDArray[Any]:
        """A view of one framed picture or mask, without its border."""
        (top, _), (left, _) = self.borders
        return picture[top : top + self.height, left : left + self.width]

    def is_ready(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
        """Whether an array of this kind can go to the model as it is."""
        fits = shape == self.shape or (*shape, 1) == self.shape
        return fits and self.resize is None and dtype == np.uint8 and self.bits == 8

    @property
    def _frame_size(self) -> tuple[int, int]:
        resize = self.shape[:2] if self.resize is None else self.resize
        return (resize, resize) if isinstance(resize, int) else resize

    def _is_flattened(self, shape: tuple[int, ...]) -> bool:
        return math.prod(shape) == math.prod(self.shape) == max(shape, default=0)

    def _frame(self, given: Image.Image, padding: Any) -> tuple[NDArray[Any], View]:
        """The model's input with its border, [height, width, bands]."""
        image, part = self._resized(given)
        left, top = self._corner(image.size)
        (above, below), (before, after) = self.borders
        crop = left, top, left + self.width, top + self.height
        around = left - before, top - above, crop[2] + after, crop[3] + below
        if self.aspect == "pad":
            frame = Image.new(image.mode, self._frame_size[::-1], padding)
            frame.paste(image, (-around[0], -around[1]))
        else:
            frame = image.crop(around)
        return np.atleast_3d(np.asarray(frame)), cropped_view(given.size, image.size, crop, part)

    def _deep_frame(self, levels: Levels) -> tuple[Levels, View]:
        """Pillow has no colour of 16 bits, so each band goes alone, in floats."""
        if self.channels == 1 or self.aspect == "pad":
            levels = self.in_own_colours(levels)
        paddings = np.resize(self._pad_colour("L" if self.channels == 1 else "RGB"), 3)
        frames = []
        for band, padding in zip(np.moveaxis(levels, 2, 0), paddings, strict=False):
            image = Image.fromarray(band.astype(np.float32))
            frame, view = self._frame(image, float(padding) * self.white / 255)
            frames.append(frame)
        rounded = np.dstack(frames).round().clip(0, HIGHEST_LEVEL).astype(np.uint16)
        return self.in_own_colours(rounded), view

    def _pad_colour(self, mode: str) -> Any:
        if self.pad_colour is None:
            return 0
        return Image.new("RGB", (1, 1), self.pad_colour).convert(mode).getpixel((0, 0))

    def _resized(self, image: Image.Image) -> tuple[Image.Image, ExactBox | None]:
        """And the part of the image that it shows, if that was cut out first."""
        height, width = self._frame_size
        size, part = (width, height), None
        if isinstance(self.resize, int):
            shorter = min(image.size)
            size = (self.resize * image.width // shorter, self.resize * image.height // shorter)
            check_size(*size)
        elif self.aspect == "pad":
            size = contained(image.size, size)
        elif self.aspect == "crop":
            part = centre_part(image.size, size, self.rounding)
            if self.rounding is None:
                return resized_part(image, part, size, self.interpolation), part
            image = image.crop(part)
        return resized(image, size, self.resizer, self.interpolation, self.antialias), part

    def _corner(self, size: Size) -> tuple[int, int]:
        """Where the model's input begins in the resized image: before it, if it is padded."""
        rounding, (width, height) = self.rounding, size
        if self.aspect != "pad":
            return margin(width - self.width, rounding), margin(height - self.height, rounding)
        (top, _), (left, _) = self.borders
        down, across = self._frame_size
        return left - margin(across - width, rounding), top - margin(down - height, rounding)
