"""Settle how a classifier's images are read, where its description alone does not."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.inputs.depths import HIGHEST_LEVEL, white_of
from cfx_runtime.inputs.images import ImageSource, Pixels, Reading, read_picture
from cfx_runtime.inputs.preprocessed import Preprocessed, may_be_cropped
from cfx_runtime.inputs.profiles import Handling
from cfx_training.data.data_sets import Data, Split
from cfx_training.user_model.classifier import Classifier, Normalised

log = logging.getLogger(__name__)

_SAMPLE = 32
# So that one overexposed scan does not darken how all the others are shown.
_SHARE_WITHIN_WHITE = 0.9
_ANY_DEPTH = Reading("ignore", "ignore", "drop", HIGHEST_LEVEL)
_WHITE_OF_14_BITS = 16383


def as_its_library_reads(classifier: Classifier, hub: str) -> Classifier:
    """All three load with Pillow's `convert("RGB")`. Only Hugging Face turns a picture first."""
    exif: Handling = "apply" if hub == "hf" else "ignore"
    preprocessing = replace(classifier.preprocessing, exif=exif, transparency="drop")
    return replace(classifier, preprocessing=preprocessing)


def with_whole_arrays(data: Data, classifier: Classifier) -> Data:
    """An array that is cropped already gets a border, which reading it then takes off again."""
    preprocessing, is_cropped = classifier.preprocessing, classifier.arrays_preprocessed
    if is_cropped is False:
        return data

    def whole(image: ImageSource) -> ImageSource:
        if not may_be_cropped(preprocessing, image):
            return image
        if is_cropped is None:
            raise InputError(
                f"the data's arrays have the model's own size, {preprocessing.width}x"
                f"{preprocessing.height}, so they may be resized and cropped already; in the "
                "model's TOML file, set preprocessed to true if they are, or to false if they are "
                "whole images, or else give the images as files"
            )
        pixels = Preprocessed.after(preprocessing).apply(image)
        framed: Pixels = preprocessing.framed(pixels[None])[0]
        return framed

    def of(split: Split) -> Split:
        return replace(split, images=[whole(image) for image in split.images])

    return replace(data, train=of(data.train), held_out=data.held_out and of(data.held_out))


def in_the_depth_of(images: Split, classifier: Classifier, fit_head: bool) -> Classifier:
    """It takes 16 bits if at least half of the images have them."""
    white = _white_level(images)
    if white is None:
        return classifier
    log.info(f"the images have 16 bits, with data from 0 to {white}")
    preprocessing = replace(classifier.preprocessing, bits=16, white_level=white)
    if fit_head:  # LittleCMS is reached through Pillow, and so in 8 bits only.
        profiles = preprocessing.colour_profiles or "ignore"
        preprocessing = replace(preprocessing, colour_profiles=profiles)
    network = classifier.network
    if _would_look_black(network, white):
        if not fit_head:
            raise InputError(
                f"the images hold levels from 0 to {white} in 16 bits, and nothing says what "
                "production divides them by; in the model's TOML file, set scale = 65535 and give "
                f"mean and std in the files' own levels: std = {white} if it divides by {white}, "
                "or std = 65535 if by that"
            )
        network = _stretched(network, HIGHEST_LEVEL / white)
    return replace(classifier, network=network, preprocessing=preprocessing)


def _white_level(images: Split) -> int | None:
    whites, shallow = [], 0
    for row in np.random.default_rng(0).permutation(len(images))[:_SAMPLE].tolist():
        with suppress(InputError, MissingFileError):  # Reading the whole split reports it.
            picture, _ = read_picture(images.images[row], _ANY_DEPTH)
            if isinstance(picture, np.ndarray):
                whites.append(white_of(picture))
            else:
                shallow += 1
    if len(whites) < max(shallow, 1):
        return None
    return int(np.quantile(whites, _SHARE_WITHIN_WHITE, method="higher"))


def _would_look_black(network: Normalised, white: int) -> bool:
    """Whether the description suits 8-bit pictures, and would leave this data nearly black."""
    scale, std = network.normalisation.scale, min(network.normalisation.std)
    if white > _WHITE_OF_14_BITS:
        return False
    # Under a scale of 1, a small std is itself what stretches the data.
    return scale == 255 or (scale == 1 and std > min(0.2, 2 * white / HIGHEST_LEVEL))


def _stretched(network: Normalised, gain: float) -> Normalised:
    """A fitted head has no pipeline to match, so the data may fill the model's range."""
    old = network.normalisation
    stretched = Normalised(
        network.model,
        old.mean,
        old.std,
        old.scale * gain,
        old.bgr,
        old.channels_last,
        network.output_key,
    )
    stretched.was_converted = network.was_converted
    return stretched
