"""Whether the model depends more on a look of the whole picture than the baseline's did."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cfx_runtime.auditing.findings import adjustment_words
from cfx_runtime.auditing.findings.local_looks import LEAST_APART
from cfx_runtime.auditing.findings.whole_picture import MOST_PAIRS
from cfx_runtime.auditing.gate.baseline import Baseline
from cfx_runtime.auditing.schema import Adjustment, Growth, Trial
from cfx_runtime.statistics import Tables

# A pair that the baseline did not test may have just missed its bar, so it must now be well past.
_CLEARLY_FURTHER = 0.1


@dataclass(frozen=True)
class Dependence:
    """One shift test against the baseline's, by Fisher's test of the images that turned."""

    adjustment: Adjustment
    before: Trial | None
    now: Trial
    p_value: float
    least_p_value: float

    def described(self, tests: int) -> Growth:
        return Growth(
            control=self.adjustment["control"],
            predicted=self.adjustment["predicted"],
            before=self.before,
            now=self.now,
            p_value=self.p_value * tests,
            sentence=adjustment_words.growth(self.adjustment, self.before, self.now),
        )


def dependences(baseline: Baseline, adjustments: Sequence[Adjustment]) -> Iterator[Dependence]:
    """Each audit shifts by the gap in its own training images.

    Where the baseline's had no such gap, the opposite change stands in for its test.
    """
    if baseline.adjustments is None:
        return
    earlier = {_key(x): x["shifted"] for x in baseline.adjustments}
    bar = LEAST_APART
    if len(earlier) >= MOST_PAIRS:
        bar = min(abs(x["auroc"] - 0.5) for x in baseline.adjustments)
    for adjustment in adjustments:
        before, now = earlier.get(_key(adjustment)), adjustment["shifted"]
        if now is None or adjustment["predicted"] not in baseline.scores:
            continue
        if before:
            tried, flipped = before["tried"], before["flipped"]
        elif _key(adjustment) in earlier or abs(adjustment["auroc"] - 0.5) < bar + _CLEARLY_FURTHER:
            continue
        else:
            tried, flipped = now["tried"], now["control"]
        margins = tried + now["tried"], flipped + now["flipped"], now["tried"], now["flipped"]
        table = Tables(*(np.array([[x]]) for x in margins))
        least = float(table.least_p_values()[0])
        yield Dependence(adjustment, before, now, table.p_value(0), least)


def _key(adjustment: Adjustment) -> tuple[str, str, bool]:
    return adjustment["control"], adjustment["predicted"], adjustment["amount"] > 0
