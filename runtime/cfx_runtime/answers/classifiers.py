"""What a kind of answer may ask of the explainer that gave it."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.inputs.batches import Batch
from cfx_runtime.inputs.images import ImageSource, Pixels


class Classifier(Protocol):
    @property
    def classes(self) -> list[str]: ...

    def predict(self, images: Batch) -> NDArray[np.float32]: ...

    def reconstruct(self, images: Batch) -> Pixels: ...

    def locate(self, image: ImageSource, concepts: Iterable[str]) -> NDArray[np.float32]: ...


def probability_of(
    name: str | None, index: int | None, row: NDArray[np.float32], classifier: Classifier
) -> float:
    """Of a result's source or target, in a row from `predict`. It may be a label's `no X`."""
    assert index is not None
    return float(row[index] if name == classifier.classes[index] else 1 - row[index])
