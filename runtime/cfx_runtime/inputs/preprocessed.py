"""`preprocessed`: whether the caller has resized and cropped an image already."""

from dataclasses import replace

import numpy as np

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import ImageSource, Pixels, as_array, read_levels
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
            return self.as_given(self.normalisation.pixels(array, self.shape, self.white_level))
        if array is not None and self.is_ready(array.shape, array.dtype):
            return self.as_given(array.reshape(self.shape))
        if array is not None and array.shape == (self.channels, self.height, self.width):
            source = array.transpose(1, 2, 0)
        pixels: Pixels
        if self.bits == 16:
            levels, warnings = read_levels(source, self.reading)
            pixels = self.in_own_colours(levels)
        else:
            image, warnings = self.opened(source)
            pixels = np.atleast_3d(np.asarray(image))
        if pixels.shape != self.shape:
            raise InputError(
                f"a preprocessed image has the model's size, {self.width}x{self.height}, not "
                f"{pixels.shape[1]}x{pixels.shape[0]}; leave preprocessed out to have it resized"
            )
        return self.as_given(pixels, warnings)


class Unstated(Preprocessing):
    """For a caller who has not said. It refuses an array that may have been cropped already."""

    @classmethod
    def of(cls, preprocessing: Preprocessing) -> Preprocessing:
        """Where nothing is cropped, there is no doubt and nothing to check."""
        crops = preprocessing.framed_shape[:2] != preprocessing.shape[:2]
        return cls(**vars(preprocessing)) if crops else preprocessing

    def read(self, source: ImageSource) -> tuple[Pixels, View]:
        if may_be_cropped(self, source):
            raise InputError(
                f"this array has the model's own size, {self.width}x{self.height}, so it may be "
                "resized and cropped already; set preprocessed to true if it is, or to false if it "
                "is a whole image"
            )
        return super().read(source)


def may_be_cropped(preprocessing: Preprocessing, image: object) -> bool:
    """Whether it is an array that has the model's size, and would yet lose its border."""
    size, shape = preprocessing.shape[:2], tuple(getattr(image, "shape", ()))
    return size in (shape[:2], shape[1:]) and preprocessing.framed_shape[:2] != size
