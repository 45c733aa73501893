"""Whether a change to the pixels turns more images than its controls do, beyond chance."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cfx_runtime.auditing.schema import Trial
from cfx_runtime.statistics import Counts, tests_that_count

Key = TypeVar("Key")

# The chance that any of an audit's tests of one kind passes, where no change beats its controls.
FALSE_ALARMS = 0.02
FEWEST_MENDED = 3


@dataclass(frozen=True)
class Turned:
    """`counts` is [units, 1 + controls]: the images that the change turned, and each control.

    A unit is what varies on its own. One crop in several images is one unit, or a single odd crop
    would prove its whole pattern.
    """

    tried: int
    counts: Counts

    def p_values(self) -> tuple[float, float]:
        """Exact, if in each unit any column could have been the change. And the least possible."""
        chances = np.ones(1)
        for row in self.counts:
            chances = np.convolve(chances, np.bincount(row) / len(row))
        return float(chances[self.counts[:, 0].sum() :].sum()), float(chances[-1])


def judged(tests: Mapping[Key, Turned | None]) -> dict[Key, Trial]:
    """Those that were run, with each p-value corrected for the others."""
    run = {key: (x, *x.p_values()) for key, x in tests.items() if x}
    factor = tests_that_count([least for *_, least in run.values()], FALSE_ALARMS)
    return {
        key: Trial(
            tried=x.tried,
            flipped=int(x.counts[:, 0].sum()),
            control=math.ceil(x.counts[:, 1:].sum(0).mean()),
            p_value=min(1.0, p_value * factor),
        )
        for key, (x, p_value, _) in run.items()
    }


def beats_its_control(trial: Trial | None) -> bool:
    return trial is not None and trial["p_value"] <= FALSE_ALARMS


def mends(erased: Trial | None) -> bool:
    return erased is not None and beats_its_control(erased) and erased["flipped"] >= FEWEST_MENDED
