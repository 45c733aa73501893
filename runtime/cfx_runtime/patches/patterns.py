"""What the model looks at: the peaks of its evidence, and the patterns that they fall into."""

import io
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.declarations import PATCH
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.views import Box
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Floats
from cfx_runtime.patches.bank import Bank
from cfx_runtime.patches.evidence import Attribution, Classifier
from cfx_runtime.patches.windows import around_the_peak, box_of


class Peak(NamedTuple):
    """Where a picture's strongest evidence lies, and a unit vector of what the model sees there."""

    box: Box
    description: Floats


class Sighting(NamedTuple):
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


def unit(vectors: NDArray[Any]) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-30), np.float32)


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
            named = dict(arrays)
        own = [named.pop(each.name) for each in fields(cls)[1:]]
        return cls(Bank(**named), *own)

    @classmethod
    def of(cls, bundle: Bundle) -> "Patterns | None":
        method = bundle.manifest.methods.get(PATCH)
        return cls.read(bundle.files[method.patterns]) if method and method.patterns else None

    def file(self) -> bytes:
        arrays: dict[str, Any] = {
            each.name: getattr(holder, each.name)
            for holder, own in ((self.crops, fields(Bank)), (self, fields(self)[1:]))
            for each in own
        }
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    def sighting(self, classifier: Classifier, picture: Pixels, outcome: int) -> Sighting | None:
        if not len(parts := np.flatnonzero(self.outcomes[self.owners] == outcome)):
            return None
        attribution = classifier.attribute(picture, outcome, with_features=True)[1]
        if not (peak := peak_of(attribution, picture.shape)):
            return None
        cosines = np.einsum("pd,d->p", self.centres[parts], peak.description)
        part = parts[cosines.argmax()]
        is_near = cosines.max() >= self.bars[part]
        return Sighting(int(self.owners[part]), peak.box) if is_near else None

    def crops_of(self, pattern: int) -> list[Crop]:
        """A random sample of its members."""
        crops = []
        for index in self.crops.uses[self.crops.uses[:, 0] == pattern, 1].tolist():
            pixels, control = np.split(self.crops.picture(index), 2)
            box = tuple(self.boxes[index].tolist())
            crops.append(Crop(str(self.crops.sources[index]), box, pixels, control))
        return crops
