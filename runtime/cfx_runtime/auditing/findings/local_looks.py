"""Tell a look of the whole picture from a small thing that only moves its measure.

One bright spot raises a plain picture's contrast, and lowering the contrast then hides the spot.
The model would seem to rely on contrast, where it relies on the spot.
"""

from functools import cache
from itertools import islice

import numpy as np

from cfx_runtime.adjustments.controls import measure
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings.pixel_tests import HOSTS, Prover
from cfx_runtime.inputs.images import Pixels

# These measure a spread. A small thing hardly moves a mean.
_SPREADS = ("contrast", "saturation", "sharpness")
# How far from a half the AUROC of a class's images must be.
LEAST_APART = 0.15
_TILES_A_SIDE = 3
_FEWEST_IMAGES, _LEAST_SHARE_OF_THE_GAP = 5, 0.25


class LocalLooks:
    def __init__(self, tally: Tally, prover: Prover) -> None:
        self._tally, self._prover = tally, prover
        self._order = sorted(range(len(tally.files)), key=prover.seed)
        self._measures = cache(self._measured)

    def is_local(self, control: str, outcome: int) -> bool:
        """Whether the audited images of the outcome are apart, but their typical tile is not."""
        if control not in _SPREADS:
            return False
        own, rest = (np.array(self._sample(control, outcome, has)) for has in (True, False))
        if min(len(own), len(rest)) < _FEWEST_IMAGES:
            return False
        auroc = (own[:, :1] > rest[:, 0]).mean()
        whole, by_tile = own.mean(0) - rest.mean(0)
        is_apart = abs(auroc - 0.5) >= LEAST_APART
        return bool(is_apart and abs(by_tile) < _LEAST_SHARE_OF_THE_GAP * abs(whole))

    def _sample(self, control: str, outcome: int, has: bool) -> list[list[float]]:
        tally = self._tally
        fits = [tally.has(truth, outcome) == has for truth in tally.truths]
        images = self._prover.readable(x for x in self._order if fits[tally.truth_of[x]])
        return [self._measures(image)[control] for image, _ in islice(images, HOSTS)]

    def _measured(self, image: int) -> dict[str, list[float]]:
        """For each control, the measure of the whole picture and the median of its tiles."""
        pixels = self._prover.read(image)
        assert pixels is not None
        tiles = [*map(measure, _tiles(pixels))]
        return {
            control: [whole, float(np.median([tile[control] for tile in tiles]))]
            for control, whole in measure(pixels).items()
        }


def _tiles(pixels: Pixels) -> list[Pixels]:
    bands = np.array_split(pixels, _TILES_A_SIDE)
    return [x for band in bands for x in np.array_split(band, _TILES_A_SIDE, 1) if x.size]
