"""What a kind of answer may ask of the explainer that gave it."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.inputs.batches import Batch
from cfx_runtime.inputs.images import Pixels


class Classifier(Protocol):
    def predict(self, images: Batch) -> NDArray[np.float32]: ...

    def reconstruct(self, images: Batch) -> Pixels: ...
