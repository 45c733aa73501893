"""What an audit needs of an image's pixels besides its answer, taken while they are at hand.

An audit's own pass and a job of `cfx ray` both use `DescriptorReader`, so a new descriptor needs
only that. The keys are stored in the job's output.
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
from cfx_runtime.patches.model_calls import Classifier
from cfx_runtime.patches.patterns import Patterns
from cfx_runtime.similarity.digests import DIGEST, digest
from cfx_runtime.similarity.fingerprints import fingerprint, upgraded
from cfx_runtime.similarity.index import INDEX_FILE, SUMMARY, Projection
from cfx_runtime.similarity.neighbours import Codes

# By key. An image may lack a descriptor, but those that have it agree in its shape and type.
Descriptors = dict[str, NDArray[Any]]
LABEL_PROBABILITY_KEY = "label's probability"
FINGERPRINT_KEY, DIGEST_KEY, CODE_KEY = "fingerprint", "digest", "code"
# A pattern and its box. They are numbered from 0, since each label that is on may have one.
PATTERN_MATCH_KEY = "sighting {}"


class DescriptorReader:
    def __init__(self, bundle: Bundle, driver: Driver) -> None:
        self._bundle, self._driver = bundle, driver
        index = bundle.files.get(INDEX_FILE)
        self._projection = Projection.read(index) if index else None
        self.patterns = Patterns.of(bundle)

    def of(self, pixels: Pixels, answer: Explanation) -> Descriptors:
        """`answer` is toward the image's label, so `already_target` where the model is right."""
        descriptors: Descriptors = {FINGERPRINT_KEY: fingerprint(pixels)}
        descriptors[DIGEST_KEY] = np.array(digest(pixels), DIGEST)
        if self._projection and answer.status is not Status.ALREADY_TARGET:
            graph = self._bundle.manifest.methods[PATCH].finish
            names, label = (SUMMARY, "probabilities"), answer.target_index
            outputs = self._driver.forward_all([graph], {"pixels": pixels[None]}, names)
            summary, probabilities = (outputs[name] for name in names)
            if label is not None and not self._bundle.manifest.multi_label:
                descriptors[LABEL_PROBABILITY_KEY] = np.array(probabilities[0, label])
            descriptors[CODE_KEY] = self._projection(summary[0])
        return descriptors | self._matches(pixels, answer)

    def code(self, pixels: Pixels) -> Codes | None:
        """How the model sees a picture, if the bundle can tell."""
        if not self._projection:
            return None
        graph = self._bundle.manifest.methods[PATCH].finish
        outputs = self._driver.forward_all([graph], {"pixels": pixels[None]}, (SUMMARY,))
        return self._projection(outputs[SUMMARY][0])

    def _matches(self, pixels: Pixels, answer: Explanation) -> Descriptors:
        if not self.patterns or answer.source_index is None:
            return {}
        manifest, outcomes = self._bundle.manifest, [answer.source_index]
        classifier = Classifier(manifest, manifest.methods[PATCH], self._driver)
        if manifest.multi_label:
            outcomes = np.flatnonzero(classifier.predict(pixels).leads > 0).tolist()
        seen = filter(None, (self.patterns.match(classifier, pixels, x) for x in outcomes))
        return {
            PATTERN_MATCH_KEY.format(n): np.array([x.pattern, *x.box], np.int32)
            for n, x in enumerate(seen)
        }


def packed(descriptors: Descriptors) -> bytes:
    arrays: dict[str, Any] = descriptors
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def unpacked(content: bytes) -> Descriptors:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        descriptors = dict(arrays)
    return descriptors | {FINGERPRINT_KEY: upgraded(descriptors[FINGERPRINT_KEY])}


class DescriptorTable:
    """The descriptors of many images, in no more memory than their bytes."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[NDArray[Any], array[int], bytearray]] = {}

    def add(self, image: int, descriptors: Descriptors) -> None:
        for name, value in descriptors.items():
            _, images, content = self._columns.setdefault(name, (value, array("i"), bytearray()))
            images.append(image)
            content.extend(value.tobytes())

    def column(self, name: str) -> tuple[NDArray[np.intp], NDArray[Any]]:
        """The numbers of the images that have the descriptor, and a row for each."""
        like, images, content = self._columns.get(name, (np.zeros(()), array("i"), bytearray()))
        rows = np.frombuffer(content, like.dtype).reshape(len(images), *like.shape)
        return np.array(images, np.intp), rows
