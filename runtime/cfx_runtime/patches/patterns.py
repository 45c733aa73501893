"""What the model looks at: the peaks of its evidence, and the patterns that they fall into."""

import io
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats, unit
from cfx_runtime.bundle.declarations import PATCH
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.views import Box
from cfx_runtime.patches import areas
from cfx_runtime.patches.attribution import Attribution
from cfx_runtime.patches.bank import Bank
from cfx_runtime.patches.model_calls import Classifier
from cfx_runtime.patches.windows import around_the_peak, box_of, elsewhere, window_of

# From a source id to that training picture, if it is at hand.
PictureOf = Callable[[str], Pixels | None]


class Peak(NamedTuple):
    """Where a picture's strongest evidence lies, and a unit vector of what the model sees there."""

    box: Box
    description: Floats


class PatternMatch(NamedTuple):
    """A picture's peak is of this pattern."""

    pattern: int
    box: Box


class Crop(NamedTuple):
    """A training picture's peak, from `box`, and another window of that picture."""

    source: str
    box: Box
    pixels: Pixels
    control: Pixels


def peak_of(attribution: Attribution, shape: tuple[int, ...]) -> Peak | None:
    """Each map's mean over the peak, less its mean over the picture, which is the background."""
    evidence = attribution.evidence(areas.grid_of(shape))
    if not (attribution.features and evidence.any()):
        return None
    cells, parts = around_the_peak(evidence), []
    for features in attribution.features:
        weights = areas.resized(evidence * cells, features.shape[1:])
        contrast = weights / max(weights.sum(), 1e-30) - 1 / weights.size
        parts.append(unit(np.nan_to_num(np.einsum("cyx,yx->c", features, contrast))))
    return Peak(box_of(cells, shape), unit(np.concatenate(parts)))


def crop_above_control(picture: Pixels, box: Box, random: np.random.Generator) -> Pixels:
    windows = box, *elsewhere(box, picture.shape, 1, random)
    return np.concatenate([picture[window_of(each)] for each in windows])


@dataclass(frozen=True, eq=False)
class Patterns:
    """Pattern p belongs to `outcomes[p]`, and holds `shares[p]` of that outcome's sampled pictures.

    It is made of the parts whose `owners` entry is p. A peak is in the part of the nearest of the
    `centres`, if their cosine reaches the part's entry of `bars`.

    The `uses` of `crops` are a pattern and a picture: a peak from `boxes`, with its control below.
    """

    crops: Bank
    boxes: NDArray[np.int64]
    outcomes: NDArray[np.int64]
    shares: Floats
    owners: NDArray[np.int64]
    centres: NDArray[np.float16]
    bars: Floats

    @classmethod
    def read(cls, file: bytes) -> "Patterns":
        with np.load(io.BytesIO(file), allow_pickle=False) as arrays:
            return cls(Bank.of_arrays(arrays), *(arrays[each.name] for each in fields(cls)[1:]))

    @classmethod
    def of(cls, bundle: Bundle) -> "Patterns | None":
        method = bundle.manifest.methods.get(PATCH)
        return cls.read(bundle.files[method.patterns]) if method and method.patterns else None

    def file(self) -> bytes:
        own = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        file = io.BytesIO()
        np.savez(file, **self.crops.arrays(), **own)
        return file.getvalue()

    def match(self, classifier: Classifier, picture: Pixels, outcome: int) -> PatternMatch | None:
        if not len(parts := np.flatnonzero(self.outcomes[self.owners] == outcome)):
            return None
        attribution = classifier.attribute(picture, outcome, with_features=True)[1]
        if not (peak := peak_of(attribution, picture.shape)):
            return None
        cosines = np.einsum("pd,d->p", self.centres[parts], peak.description)
        part = parts[cosines.argmax()]
        is_near = cosines.max() >= self.bars[part]
        return PatternMatch(int(self.owners[part]), peak.box) if is_near else None

    def crops_of(self, pattern: int, training_picture: PictureOf | None = None) -> list[Crop]:
        """A random sample of its members.

        A bundle without pictures knows only their boxes. Then they are cut again from those that
        `training_picture` finds.
        """
        crops, random = [], np.random.default_rng(pattern)
        for index in self.crops.uses[self.crops.uses[:, 0] == pattern, 1].tolist():
            source, box = str(self.crops.sources[index]), tuple(self.boxes[index].tolist())
            if self.crops.has_pictures:
                pair = self.crops.picture(index)
            else:
                picture = training_picture(source) if training_picture else None
                if picture is None:
                    continue
                pair = crop_above_control(picture, box, random)
            pixels, control = np.split(pair, 2)
            crops.append(Crop(source, box, pixels, control))
        return crops
