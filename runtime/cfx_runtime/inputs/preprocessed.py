"""Images that the caller has resized and cropped already: `preprocessed=True`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import ImageSource, Pixels, as_array
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.views import View


class Preprocessed(Preprocessing):
    """Takes only pictures of the model's size, or the floats that the model itself takes."""

    @classmethod
    def after(cls, preprocessing: Preprocessing) -> "Preprocessed":
        return cls(**vars(replace(preprocessing, resize=None)))

    def read(self, source: ImageSource) -> tuple[Pixels, View]:
        array = as_array(source)
        if array is not None and array.dtype.kind == "f":
            if self.normalisation is None:
                raise InputError(
                    "this bundle does not record its model's normalisation, so it takes only "
                    "uint8; for floats, train and export it with this release"
                )
            return self.as_given(self.normalisation.pixels(array, self.shape))
        if array is not None and self.is_ready(array.shape, array.dtype):
            return self.as_given(array.reshape(self.shape))
        if array is not None and array.shape == (self.channels, self.height, self.width):
            source = array.transpose(1, 2, 0)
        image, warnings = self.opened(source)
        if image.size != (self.width, self.height):
            raise InputError(
                f"a preprocessed image has the model's size, {self.width}x{self.height}, not "
                f"{image.width}x{image.height}; leave preprocessed out to have it resized"
            )
        return self.as_given(np.asarray(image).reshape(self.shape), warnings)


def cropped_again(preprocessing: Preprocessing, images: Iterable[Any]) -> list[int]:
    """The positions of arrays that have the model's size, and would yet lose their border."""
    size = preprocessing.shape[:2]
    if preprocessing.framed_shape[:2] == size:
        return []
    shapes = (tuple(getattr(image, "shape", ())) for image in images)
    return [index for index, shape in enumerate(shapes) if size in (shape[:2], shape[1:])]
