"""What an audit needs of an image's pixels besides its answer, taken while they are at hand.

The audit's own pass and a job of `cfx ray` both use `TraitReader`, so a new trait needs only that.
"""

import io
from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import PATCH
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.interface import Driver
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches.attribution import Classifier
from cfx_runtime.patches.patterns import Patterns
from cfx_runtime.similarity.digests import DIGEST, digest
from cfx_runtime.similarity.fingerprints import fingerprint, upgraded
from cfx_runtime.similarity.index import INDEX_FILE, SUMMARY, Projection
from cfx_runtime.similarity.neighbours import Codes

# By name. An image may lack a trait, but those that have it agree in its shape and type.
Traits = dict[str, NDArray[Any]]
LABEL_PROBABILITY_TRAIT = "label's probability"
FINGERPRINT_TRAIT, DIGEST_TRAIT, CODE_TRAIT = "fingerprint", "digest", "code"
# A pattern and its box. They are numbered from 0, since each label that is on may have one.
SIGHTING_TRAIT = "sighting {}"


class TraitReader:
    def __init__(self, bundle: Bundle, driver: Driver) -> None:
        self._bundle, self._driver = bundle, driver
        index = bundle.files.get(INDEX_FILE)
        self._projection = Projection.read(index) if index else None
        self.patterns = Patterns.of(bundle)

    def of(self, pixels: Pixels, answer: Explanation) -> Traits:
        """`answer` is toward the image's label, so `already_target` where the model is right."""
        traits: Traits = {FINGERPRINT_TRAIT: fingerprint(pixels)}
        traits[DIGEST_TRAIT] = np.array(digest(pixels), DIGEST)
        if self._projection and answer.status is not Status.ALREADY_TARGET:
            graph = self._bundle.manifest.methods[PATCH].finish
            names, label = (SUMMARY, "probabilities"), answer.target_index
            outputs = self._driver.forward_all([graph], {"pixels": pixels[None]}, names)
            summary, probabilities = (outputs[name] for name in names)
            if label is not None and not self._bundle.manifest.multi_label:
                traits[LABEL_PROBABILITY_TRAIT] = np.array(probabilities[0, label])
            traits[CODE_TRAIT] = self._projection(summary[0])
        return traits | self._sightings(pixels, answer)

    def code(self, pixels: Pixels) -> Codes | None:
        """How the model sees a picture, if the bundle can tell."""
        if not self._projection:
            return None
        graph = self._bundle.manifest.methods[PATCH].finish
        outputs = self._driver.forward_all([graph], {"pixels": pixels[None]}, (SUMMARY,))
        return self._projection(outputs[SUMMARY][0])

    def _sightings(self, pixels: Pixels, answer: Explanation) -> Traits:
        if not self.patterns or answer.source_index is None:
            return {}
        manifest, outcomes = self._bundle.manifest, [answer.source_index]
        classifier = Classifier(manifest, manifest.methods[PATCH], self._driver)
        if manifest.multi_label:
            outcomes = np.flatnonzero(classifier.predict(pixels).leads > 0).tolist()
        seen = filter(None, (self.patterns.sighting(classifier, pixels, x) for x in outcomes))
        return {
            SIGHTING_TRAIT.format(n): np.array([x.pattern, *x.box], np.int32)
            for n, x in enumerate(seen)
        }


def packed(traits: Traits) -> bytes:
    arrays: dict[str, Any] = traits
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def unpacked(content: bytes) -> Traits:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        traits = dict(arrays)
    return traits | {FINGERPRINT_TRAIT: upgraded(traits[FINGERPRINT_TRAIT])}


class TraitTable:
    """The traits of many images, in no more memory than their bytes."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[NDArray[Any], array[int], bytearray]] = {}

    def add(self, image: int, traits: Traits) -> None:
        for name, value in traits.items():
            _, images, content = self._columns.setdefault(name, (value, array("i"), bytearray()))
            images.append(image)
            content.extend(value.tobytes())

    def column(self, name: str) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """The numbers of the images that have the trait, and a row for each."""
        like, images, content = self._columns.get(name, (np.zeros(()), array("i"), bytearray()))
        rows = np.frombuffer(content, like.dtype).reshape(len(images), *like.shape)
        return np.array(images, np.intp), rows
