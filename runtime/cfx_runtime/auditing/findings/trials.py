"""Whether a change to the pixels turns more images than its controls do, beyond chance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.auditing.schema import Shift, Trial
from cfx_runtime.statistics import Counts, sign_test, tarones_k

Key = TypeVar("Key")

# The chance that any of an audit's tests of one kind passes, where no change beats its controls.
FALSE_ALARMS = 0.02
FEWEST_MENDED = 3
# In log-odds. Any window of a class's evidence beats a random one by a little.
_LEAST_PUSH = 1.0


@dataclass(frozen=True)
class Turned:
    """`counts` is [units, 1 + controls]: the images that the change turned, and each control.

    A unit is what varies on its own. One crop in several images is one unit, or a single odd crop
    would prove its whole pattern. `rises` has the same shape: each unit's mean rise in log-odds.
    """

    tried: int
    counts: Counts
    rises: NDArray[np.float64] | None = None

    def p_values(self) -> tuple[float, float]:
        """Exact, if in each unit any column could have been the change. And the least possible."""
        chances = np.ones(1)
        for row in self.counts:
            chances = np.convolve(chances, np.bincount(row) / len(row))
        return float(chances[self.counts[:, 0].sum() :].sum()), float(chances[-1])


def judged(tests: Mapping[Key, Turned | None]) -> dict[Key, Trial]:
    """Those that were run, with each p-value corrected for the others."""
    run = {key: (x, *x.p_values()) for key, x in tests.items() if x}
    factor = tarones_k([least for *_, least in run.values()], FALSE_ALARMS)
    trials = {
        key: Trial(
            tried=x.tried,
            flipped=int(x.counts[:, 0].sum()),
            control=math.ceil(x.counts[:, 1:].sum(0).mean()),
            p_value=min(1.0, p_value * factor),
        )
        for key, (x, p_value, _) in run.items()
    }
    rises = {key: x.rises for key, x in tests.items() if x and x.rises is not None}
    for key, shift in _shifts(rises).items():
        trials[key]["log_odds"] = shift
    return trials


def _shifts(rises: Mapping[Key, NDArray[np.float64]]) -> dict[Key, Shift]:
    signs = {
        key: sign_test(int((x[:, 0] > x[:, 1]).sum()), int((x[:, 0] < x[:, 1]).sum()))
        for key, x in rises.items()
    }
    factor = tarones_k([least for _, least in signs.values()], FALSE_ALARMS)
    return {
        key: Shift(
            change=round(float(x[:, 0].mean()), 2),
            control=round(float(x[:, 1].mean()), 2),
            p_value=min(1.0, signs[key][0] * factor),
        )
        for key, x in rises.items()
    }


def margin(trial: Trial | None) -> int:
    return trial["flipped"] - trial["control"] if trial else 0


def pushes(trial: Trial | None) -> bool:
    """Whether it clearly raises the class's log-odds, which a sure model's answers can hide."""
    shift = trial.get("log_odds") if trial else None
    if shift is None or shift["p_value"] > FALSE_ALARMS:
        return False
    return shift["change"] - max(shift["control"], 0) >= _LEAST_PUSH


def beats_its_control(trial: Trial | None) -> bool:
    return trial is not None and trial["p_value"] <= FALSE_ALARMS


def mends(erased: Trial | None) -> bool:
    return erased is not None and beats_its_control(erased) and erased["flipped"] >= FEWEST_MENDED
