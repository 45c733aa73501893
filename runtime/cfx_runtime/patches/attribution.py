"""Where in a picture the reasons for an outcome lie."""

from dataclasses import dataclass

import numpy as np

from cfx_runtime.array_maths import Floats, blurred
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Area

# In cells of the fine map.
_BLUR = 0.8
# The last map of a transformer may have no gradient, and must not hide the other.
_LEAST_COARSE = 0.02


@dataclass(frozen=True)
class Attribution:
    """What each place adds to an outcome's log-odds, on a fine grid and on a coarse one.

    `features` are two of the model's own maps, [channels, rows, columns], if they were asked for.
    """

    fine: Floats
    coarse: Floats
    features: tuple[Floats, ...] = ()

    def __neg__(self) -> "Attribution":
        return Attribution(-self.fine, -self.coarse)

    def evidence(self, shape: tuple[int, ...]) -> Floats:
        """What speaks for the outcome, in 0..1, on a grid of this height and width."""
        coarse = scaled(areas.resized(_finite(self.coarse), shape).clip(0))
        return scaled(self._smooth(shape).clip(0) * np.sqrt(coarse + _LEAST_COARSE))

    def strength(self, place: Area) -> float:
        """What these cells add together."""
        return float(self._smooth(place.shape)[place].sum()) * self.fine.size / place.size

    def _smooth(self, shape: tuple[int, ...]) -> Floats:
        blur = _BLUR * max(1, max(self.fine.shape) / 32)
        return areas.resized(blurred(_finite(self.fine), blur), shape)


def scaled(plane: Floats) -> Floats:
    """So that its peak is 1, unless it is all 0."""
    return np.asarray(plane / max(plane.max(), 1e-30), np.float32)


def _finite(plane: Floats) -> Floats:
    """A gradient that is NaN or has overflowed says nothing of its place."""
    return np.nan_to_num(plane, posinf=0, neginf=0)
