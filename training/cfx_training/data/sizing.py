"""Choose a size and colour that suit a data set."""

import contextlib
import statistics
from dataclasses import replace

import numpy as np

from cfx_runtime.errors import Error, InputError
from cfx_runtime.inputs.images import open_image
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.data.data_sets import Split

SMALLEST_SIDE, LARGEST_SIDE = 8, 128
_SAMPLE = 500


def preprocessing_for(
    split: Split, size: int | None = None, limit: int = LARGEST_SIDE
) -> Preprocessing:
    """The median size of the images, scaled to `size` on its longer side or down to the limit."""
    if size is not None and not SMALLEST_SIDE <= size <= LARGEST_SIDE:
        raise InputError(f"size must be from {SMALLEST_SIDE} to {LARGEST_SIDE}, not {size}")
    sizes, coloured = [], False
    for source in split.images[:: max(1, len(split) // _SAMPLE)]:
        with contextlib.suppress(Error):  # Reading the whole split reports it.
            image = open_image(source)
            sizes.append(image.size)
            coloured = coloured or bool(np.ptp(np.atleast_3d(np.asarray(image)), axis=2).any())
    if not sizes:
        raise InputError("none of the training images can be read")
    width, height = map(statistics.median_low, zip(*sizes, strict=True))
    scale = (size or min(limit, max(width, height))) / max(width, height)
    height, width = (max(SMALLEST_SIDE, round(side * scale)) for side in (height, width))
    return Preprocessing(height, width, 3 if coloured else 1)


def for_own_model(preprocessing: Preprocessing) -> Preprocessing:
    """A model that cfx trains has no pipeline to match, so it sees a file as a viewer does."""
    return replace(
        preprocessing,
        colour_profiles=preprocessing.colour_profiles or "apply",
        exif=preprocessing.exif or "apply",
        transparency=preprocessing.transparency or "white",
    )
