"""Take the float tensor that a model is given back to the pixels that it was made from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.blanks import BRIGHTEST_BLACK
from cfx_runtime.inputs.depths import HIGHEST_LEVEL, check_fits_eight_bits, deepened
from cfx_runtime.inputs.images import Pixels

# A resize in floats overshoots a little at edges. More than rounding would cost is a mistake.
_MEAN_SHARE_CLIPPED = 0.001
# In levels: how far float16 may move a whole one.
_FLOAT_ERROR = 0.2


@dataclass(frozen=True)
class Normalisation:
    """The model takes (pixels / 255 × scale − mean) / std, with both in its order of channels.

    In 16 bits, 65,535 stands for 255.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    scale: float = 1.0
    bgr: bool = False
    channels_last: bool = False

    def pixels(
        self, tensor: NDArray[Any], shape: tuple[int, int, int], white: int | None = None
    ) -> Pixels:
        """The nearest picture of `shape`, which is (height, width, channels).

        It has 16 bits if `white`, the top of their data's range, is given.
        """
        height, width, channels = shape
        wanted = shape if self.channels_last else (channels, height, width)
        if tensor.shape not in (wanted, (1, *wanted)) and (*tensor.shape, 1) != shape:
            raise InputError(f"the model takes floats of shape {wanted}, not {tensor.shape}")
        if not np.isfinite(tensor).all():
            raise InputError("the image holds NaN or infinity")
        tensor = tensor.reshape(wanted)
        tensor = tensor if self.channels_last else tensor.transpose(1, 2, 0)
        bits = 16 if white else 8
        highest = 2**bits - 1
        levels = (tensor * np.array(self.std) + self.mean) * (highest / self.scale)
        clipped = levels.clip(0, highest)
        if np.abs(levels - clipped).mean() > _MEAN_SHARE_CLIPPED * (white or highest):
            raise InputError(
                f"under the model's mean {self.mean} and std {self.std}, these floats stand for "
                f"pixels from {levels.min():.0f} to {levels.max():.0f}, not 0 to {highest}; pass "
                f"what the model itself is given, or uint{bits} pixels"
            )
        may_be_deep = self.scale > 255 or clipped.max() <= BRIGHTEST_BLACK
        if bits == 8 and may_be_deep and np.abs(clipped - clipped.round()).max() > _FLOAT_ERROR:
            check_fits_eight_bits(deepened(clipped, HIGHEST_LEVEL))
        ordered = clipped[..., :: -1 if self.bgr else 1]
        pixels: Pixels = ordered.round().astype(f"uint{bits}", "C")
        return pixels
