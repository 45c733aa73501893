"""One request's images, targets and options, read apart from any batch."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.fields import MOST_NAMED
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.interface import Tensors
from cfx_runtime.errors import Error
from cfx_runtime.inputs.batches import read_each
from cfx_runtime.inputs.formats import declared_size
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.preprocessed import Unstated
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.targets import Target
from cfx_runtime.inputs.views import View
from cfx_runtime.search.options import Options, Request
from cfx_runtime.server.admission import MAX_MAP_BYTES, MAX_REQUEST_PIXELS, check_limit, hung_up

# Pixels or encoded files, and never text, which the library takes for a path.
Images = Sequence[bytes | NDArray[Any]] | NDArray[Any]


class Row(NamedTuple):
    """An image at the model's size. `tensors` are its own, if options differ between images."""

    pixels: Pixels
    view: View
    target: int
    tensors: Tensors
    options: Options


@dataclass(frozen=True)
class Question:
    """`bundle` is the one that reads these images: with `preprocessed`, it does not resize.

    `are_whole` is whether the caller set `preprocessed` to false.
    """

    images: Images
    targets: Sequence[Target]
    request: Request
    bundle: Bundle
    as_png: bool
    are_whole: bool = False

    @property
    def preprocessing(self) -> Preprocessing:
        return self.bundle.manifest.preprocessing

    @property
    def size(self) -> int:
        """The values in its images, at the model's size."""
        return len(self.images) * math.prod(self.preprocessing.shape)

    def bytes_to_hold(self) -> int:
        """The decoded images, their borders and the answers, with as many maps as there can be."""
        one_map = 4 * self.preprocessing.height * self.preprocessing.width
        maps = self.request.maps * MOST_NAMED * one_map
        if maps:
            check_limit("images with maps", len(self.images), max(1, MAX_MAP_BYTES // maps))
        return 3 * self.size * self.preprocessing.bits // 8 + maps * len(self.images)

    def needs_no_decoding(self) -> bool:
        has_masks = not self.request.each.keys().isdisjoint(self.request.method.mask_inputs)
        return not has_masks and are_ready(self.images, self.preprocessing)

    def pixels_to_decode(self) -> int:
        masks = (self.request.each.get(name, ()) for name in self.request.method.mask_inputs)
        sizes = [_size(x) for x in itertools.chain(self.images, *masks) if x is not None]
        declared = sum(map(math.prod, sizes))
        if len(self.images) > 1:
            check_limit("pixels in a request", declared, MAX_REQUEST_PIXELS)
        # A thin strip is enlarged until its shorter side fits.
        side = self.preprocessing.resize if isinstance(self.preprocessing.resize, int) else 0
        return declared + sum(side * side * max(size) // max(1, min(size)) for size in sizes)

    def rows(self, is_over: Callable[[], bool]) -> tuple[dict[int, Row], dict[int, Error]]:
        """The usable rows and the errors of the rest, by position. Raises if none is usable."""
        errors: dict[int, Error] = {}
        request, reader = self.request, self.preprocessing
        if reader.resize and not self.are_whole:
            reader = Unstated.of(reader)
        targets = read_each(self.targets, self.bundle.manifest.class_index.resolve, errors)

        def row(index: int) -> Row:
            if is_over():
                raise hung_up()
            pixels, view = reader.read(self.images[index])
            tensors, own = request.own_row(index, view) if request.each else ({}, {})
            return Row(pixels, view, targets[index], tensors, request.stated | own)

        rows = read_each(range(len(self.images)), row, errors)
        if not rows:
            raise errors[0]
        return rows, errors


def are_ready(images: Images, preprocessing: Preprocessing) -> bool:
    if isinstance(images, np.ndarray):
        return preprocessing.is_ready(images.shape[1:], images.dtype)
    return all(
        isinstance(x, np.ndarray) and preprocessing.is_ready(x.shape, x.dtype) for x in images
    )


def _size(picture: bytes | NDArray[Any]) -> tuple[int, ...]:
    return declared_size(picture) if isinstance(picture, bytes) else (*sorted(picture.shape)[-2:],)
