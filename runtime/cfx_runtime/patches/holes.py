"""Choose what a step erases: the cells that speak against the target, and look unlike it."""

from dataclasses import dataclass

import numpy as np

from cfx_runtime.array_maths import Floats, blurred
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area
from cfx_runtime.patches.attribution import scaled
from cfx_runtime.patches.backdrops import backdrop
from cfx_runtime.patches.strangeness import strangeness

# A step is good enough if it gains this share of the log-odds that were missing.
_ENOUGH = 0.2
# In cells: how far a narrow hole reaches from its peak, and the margins of the two kinds of hole.
_NARROW_REACH, _NARROW_MARGIN, _WIDE_MARGIN = 10, 2, 1
# A wide hole takes the cells above this share of the best score. Each widening lowers it.
_LEVEL, _LOWER = 0.4, 0.7
# Of the picture: a wide hole's share, its growth with each missing unit of log-odds, its limit
# before and after widening, and what a widening multiplies it by.
_SHARE, _SHARE_FOR_A_UNIT, _USUAL_LIMIT, _LIMIT, _WIDER = 0.04, 0.015, 0.15, 0.3, 1.5
# Evidence counts for this much where the picture was changed already.
_AGAIN = 0.5
# Added to the strangeness, so that evidence alone can choose a cell.
_LEAST_STRANGENESS = 0.02
# A cell is left alone below this share of the strangeness of the picture's strangest fifth, unless
# it has this share of the peak's evidence.
_ORDINARY, _TELLING = 0.3, 0.5


@dataclass(frozen=True)
class Effort:
    """How boldly the next step erases.

    Steps are `narrow`, each taking one flaw, while that is good enough. Then they take all the
    damage at once, and grow wider while they gain little. `misses` counts failures in a row.
    """

    narrow: bool = True
    widenings: int = 0
    misses: int = 0

    def after(self, gain: float, missing: float, was_kept: bool) -> "Effort":
        is_enough = was_kept and gain > _ENOUGH * missing
        misses = 0 if was_kept else self.misses + 1
        if self.narrow or is_enough:
            return Effort(self.narrow and is_enough, 0, misses)
        # A first miss is more often a poor filling than a small hole.
        return Effort(False, self.widenings + 1 if was_kept else misses - 1, misses)


@dataclass(frozen=True)
class Hole:
    """`doubt` says how likely each cell of the picture is to be damaged, in 0..1."""

    cells: Area
    evidence: Floats
    doubt: Floats


class Damage:
    """What is known of a picture before it is changed. `evidence` is against the target."""

    def __init__(self, cells: Floats, evidence: Floats, target_windows: Floats | None) -> None:
        evidence = scaled(evidence)
        raw = strangeness(cells, evidence, target_windows)
        self._strangeness, broad = blurred(raw, 1.0), blurred(raw, 1.5)
        self._strangeness *= planes.fading_to_the_edge(evidence.shape)
        self._usual = float(np.quantile(self._strangeness, 0.75)) + 1e-3
        is_odd = (broad >= _ORDINARY * np.quantile(broad, 0.8)) | (evidence > _TELLING)
        self.backdrop = backdrop(cells, evidence)
        self.may_change = is_odd & ~self.backdrop

    def hole(self, evidence: Floats, done: Area, missing: float, effort: Effort) -> Hole | None:
        """`done` are the cells that were changed, and `missing` the log-odds still to gain."""
        evidence = scaled(evidence * np.where(done, np.float32(_AGAIN), np.float32(1)))
        strange = self._strangeness * ~done
        score = np.sqrt(evidence) * (strange + _LEAST_STRANGENESS) * self.may_change
        if not score.any():
            return None
        if effort.narrow:
            peak = areas.around_the_peak(evidence * self.may_change, _NARROW_REACH)
            cells = areas.grown(peak, _NARROW_MARGIN)
        else:
            cells = areas.grown(_strongest(score, missing, effort.widenings), _WIDE_MARGIN)
        cells &= self.may_change
        if effort.misses % 2:  # The seams between earlier fillings may be what is in the way.
            cells |= done
        doubt = np.maximum(strange / self._usual - 1, evidence / _TELLING).clip(0, 1)
        return Hole(cells, evidence, doubt)


def _strongest(score: Floats, missing: float, widenings: int) -> Area:
    usual = min(_USUAL_LIMIT, _SHARE + _SHARE_FOR_A_UNIT * max(0, missing))
    count = max(1, int(min(_LIMIT, usual * _WIDER**widenings) * score.size))
    least = max(_LEVEL * _LOWER**widenings * score.max(), np.sort(score, None)[-count])
    return np.asarray((score >= least) & (score > 0))
