"""Hold a device's predictions against those that the export stored in the bundle."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.interface import Driver
from cfx_runtime.errors import DeviceError
from cfx_runtime.inputs.images import without_grey_axis

TOLERANCE, ROUNDED_TOLERANCE = 2e-3, 5e-2


def predict_reference(bundle: Bundle, driver: Driver, graphs: Sequence[str] = ()) -> NDArray[Any]:
    """One image at a time, which opens only the smallest bucket, and exposes a stale buffer."""
    manifest, graphs, rows = bundle.manifest, graphs or bundle.manifest.predict, []
    for picture in without_grey_axis(bundle.array(manifest.reference["pixels"])):
        pixels = manifest.preprocessing.apply(picture)
        rows.append(driver.forward(graphs, {"pixels": pixels[None]}, "probabilities"))
    return np.concatenate(rows)


def check_probabilities(bundle: Bundle, probabilities: NDArray[Any], device: str) -> None:
    """`probabilities` are those of the reference images."""
    manifest = bundle.manifest
    error = np.abs(probabilities - bundle.array(manifest.reference["probabilities"])).max()
    tolerance = TOLERANCE if manifest.precision == "float32" else ROUNDED_TOLERANCE
    if not error <= tolerance:
        raise DeviceError(
            f"on {device}, probabilities are off by {error:.3g} from the bundle's reference, "
            f"where {tolerance} is allowed"
        )
