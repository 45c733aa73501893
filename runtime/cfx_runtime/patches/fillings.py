"""Put matched pixels in a hole, in the light of their new surroundings."""

from dataclasses import dataclass

import numpy as np

from cfx_runtime.array_maths import Floats, blurred
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area, Window

# In cells: how far a hole's surroundings reach, and how soft its edge is.
_NEAR, _EDGE = 3.0, 0.8
# In levels. A place that differs by much more than the rest shows something else, not other light.
_OUTLYING = 25.0
_LEAST_SHARE = 0.05
# In cells: how far a mark is followed beyond its hole.
_REACH = 8
# A mark goes on while the two pictures differ by a share of its clearest cell, and by some times
# what they do around it.
_LINKED, _ABOVE_NOISE = 0.3, 2.0
# A cell beside a mark changes too if it differs by this share of the clearest.
_RIM = 0.2
# The least evidence with which a mark is followed.
_BENEFIT_OF_DOUBT = 0.2


@dataclass(frozen=True)
class Filling:
    """Each pixel of `window` takes its `share` of `planes`. No `source` is the image itself.

    It `holds_a_sign` if it has a part of what gave its source the target's class. No pixel is
    brightened past `white`, since 16-bit data seldom uses the whole range of its type.
    """

    window: Window
    planes: Floats
    share: Floats
    source: str | None
    holds_a_sign: bool
    white: int

    def put_in(self, picture: Pixels) -> Pixels:
        edited = picture.copy()
        for channel, plane in enumerate(self.planes):
            place = edited[(*self.window, channel)]
            highest = np.maximum(place, self.white)
            place[:] = np.rint(place + self.share * (plane - place)).clip(0, highest)
        return edited


class Canvas:
    """A picture to be filled, as `planes` of pixels and of `cells`, in levels of 0..255."""

    def __init__(self, picture: Pixels, white: int) -> None:
        self._shape, self._white, self._gain = picture.shape[:2], white, np.float32(255 / white)
        self.cell, self.grid = areas.cell_size(picture.shape), planes.padded_grid_of(picture.shape)
        self.planes = planes.of(picture) * self._gain
        self.cells = planes.reduced(self.planes, self.cell)

    def difference(self, other: Floats) -> Floats:
        """In each cell, what the planes `other` lack to equal the picture."""
        return np.asarray(self.cells - planes.reduced(other, self.cell))

    def filling(
        self,
        other: Floats,
        light: Floats,
        share: Floats,
        region: Area,
        source: str | None,
        holds_a_sign: bool = False,
    ) -> Filling | None:
        """`light` is added to `other`. It and `share` are given for cells."""
        height, width = self._shape
        share = planes.enlarged(share, self.cell)[:height, :width].clip(0, 1) * region
        share[share < _LEAST_SHARE] = 0
        if not share.any():
            return None
        rows, columns = window = areas.window_around(share > 0)
        lit = other[:, rows, columns] + planes.enlarged(light, self.cell)[:, rows, columns]
        return Filling(window, lit / self._gain, share[window], source, holds_a_sign, self._white)


def nearness(hole: Area) -> Floats:
    """1 in and beside the hole, and falling to 0 away from it."""
    return np.asarray(np.minimum(1, 3 * blurred(hole.astype(np.float32), _NEAR)))


def feathered(hole: Area) -> Floats:
    return np.asarray((blurred(hole.astype(np.float32), _EDGE) * 1.6 - 0.3).clip(0, 1))


def light_of(difference: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """What other light explains of a difference: overall, and beyond that from place to place.

    Only cells with weight are asked, and their answer is carried smoothly into the rest.
    """
    rest = difference - planes.mean(difference, weights)
    weights = weights / (1 + np.square(rest).mean(0) / _OUTLYING**2) ** 2
    overall = planes.mean(difference, weights)
    return overall, planes.spread(difference - overall, weights)


def unlikeness(rest: Floats) -> Floats:
    """The size, in levels, of the difference that light does not explain."""
    return np.asarray(np.sqrt(np.square(blurred(rest, 0.7)).mean(0)))


def one_mark(hole: Area, evidence: Floats, unlike: Floats, noise: float) -> Floats:
    """The share of each cell that takes a small mark out, or puts one in, and nothing more.

    The mark is where the difference and the evidence are both strong, and all that is joined to it.
    """
    telling = unlike * np.sqrt(evidence) * hole
    clearest = float(unlike.flat[telling.argmax()])
    least = max(_LINKED * clearest, _ABOVE_NOISE * noise)
    benefit = _BENEFIT_OF_DOUBT * planes.fading_to_the_edge(hole.shape)
    strong = unlike * np.sqrt(np.maximum(evidence, benefit)) > least
    mark = areas.connected(telling > telling.max() / 2, strong & areas.grown(hole, _REACH))
    # Without its faint rim, a sharp mark would leave a ring behind.
    rim = areas.grown(mark, 1) & (unlike > max(_RIM * clearest, _ABOVE_NOISE * noise))
    # Enlarged and cut to 0..1, this is whole up to the cells' edges, and ends just beyond them.
    return np.where(rim | mark, np.float32(4), np.float32(-2))
