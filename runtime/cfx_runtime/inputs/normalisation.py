"""Take the float tensor that a model is given back to the pixels that it was made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Pixels

# A resize in floats overshoots a little at edges. More than rounding would cost is a mistake.
_MEAN_LEVELS_CLIPPED = 0.25


@dataclass(frozen=True)
class Normalisation:
    """The model takes (pixels / 255 × scale − mean) / std, with both in its order of channels."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    scale: float = 1.0
    bgr: bool = False
    channels_last: bool = False

    def pixels(self, tensor: NDArray[Any], shape: tuple[int, int, int]) -> Pixels:
        """The nearest 8-bit picture of `shape`, which is (height, width, channels)."""
        height, width, channels = shape
        wanted = shape if self.channels_last else (channels, height, width)
        if tensor.shape not in (wanted, (1, *wanted)) and (*tensor.shape, 1) != shape:
            raise InputError(f"the model takes floats of shape {wanted}, not {tensor.shape}")
        if not np.isfinite(tensor).all():
            raise InputError("the image holds NaN or infinity")
        tensor = tensor.reshape(wanted)
        tensor = tensor if self.channels_last else tensor.transpose(1, 2, 0)
        levels = (tensor * np.array(self.std) + self.mean) * (255 / self.scale)
        clipped = levels.clip(0, 255)
        if np.abs(levels - clipped).mean() > _MEAN_LEVELS_CLIPPED:
            raise InputError(
                f"under the model's mean {self.mean} and std {self.std}, these floats stand for "
                f"pixels from {levels.min():.0f} to {levels.max():.0f}, not 0 to 255; pass what "
                "the model itself is given, or uint8 pixels"
            )
        pixels: Pixels = clipped[..., :: -1 if self.bgr else 1].round().astype(np.uint8, "C")
        return pixels
