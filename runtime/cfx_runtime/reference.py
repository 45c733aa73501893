"""The inputs and outputs that travel with a bundle, to vouch for the machine that runs it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Status
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.errors import DeviceError
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs.images import Pixels

_PROBABILITY_TOLERANCE = {"float32": 2e-3, "float16": 5e-2}
_DISTANCE_TOLERANCE = 0.1


def reference_outputs(explainer: Explainer, pixels: Pixels) -> dict[str, NDArray[Any]]:
    """The probabilities, and for each method whether its search succeeds and how far it goes."""
    outputs = {"probabilities": explainer.predict(pixels)}
    for method in explainer.methods:
        results = explainer.explain_batch(pixels, method=method)
        rows = [(result.status is Status.FOUND, result.distance) for result in results]
        outputs[method] = np.array(rows, np.float32)
    return outputs


def check_reference(bundle: Bundle, explainer: Explainer) -> None:
    expected = {key: bundle.array(name) for key, name in bundle.manifest.reference.items()}
    actual = reference_outputs(explainer, expected["pixels"])
    error = np.abs(actual["probabilities"] - expected["probabilities"]).max()
    if not error <= _PROBABILITY_TOLERANCE[bundle.manifest.producer["precision"]]:
        raise DeviceError(f"on {explainer.device}, probabilities are off by {error:.3g}")
    for method in explainer.methods:
        agree = np.isclose(actual[method], expected[method], rtol=_DISTANCE_TOLERANCE).all(axis=1)
        # Rounding may send a single search down another path.
        if (~agree).sum() > 1:
            raise DeviceError(
                f"on {explainer.device}, {(~agree).sum()} of {len(agree)} reference answers of "
                f"{method} differ"
            )
