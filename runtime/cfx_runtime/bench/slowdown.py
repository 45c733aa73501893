"""Compare a bundle with an older one, so that neither noise nor quick failure passes for speed."""

import math
import time
from dataclasses import dataclass, replace

import numpy as np

from cfx_runtime.answers.status import Status
from cfx_runtime.bench.workloads import Setup, Workload
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.explainer import open_explainer
from cfx_runtime.timing import timed

_FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Comparison:
    """Times are for each answer found, and `None` where a bundle found none."""

    setup: Setup
    old_ms: float | None
    new_ms: float | None
    old_found: float
    new_found: float
    slowdown: float | None

    def failures(self, max_slowdown: float, min_found: float) -> list[str]:
        problems = []
        if self.new_ms is None or self.new_found < min_found:
            problems.append(f"found {self.new_found:.3f}, and needs {min_found:g}")
        if self.slowdown is not None and self.slowdown > max_slowdown:
            problems.append(f"takes {self.slowdown:.2f} times as long, past {max_slowdown:g}")
        return [f"{self.setup.method} at batch {self.setup.batch} {text}" for text in problems]


def compare(
    old: Bundle, new: Bundle, setup: Setup, workload: Workload, seconds: float
) -> Comparison:
    """The two take turns on each batch. A batch counts with its fastest time over the rounds."""
    explainers = [open_explainer(bundle, setup.device, setup.threads) for bundle in (old, new)]
    batches = workload.batches(setup.batch)
    fastest, found = np.full((2, len(batches)), math.inf), np.zeros((2, len(batches)))
    rounds, end = 0, time.monotonic() + seconds
    while rounds < _FEWEST_ROUNDS or time.monotonic() < end:
        for index, batch in enumerate(batches):
            for side in (0, 1) if (rounds + index) % 2 else (1, 0):
                results, milliseconds = timed(batch.explained, explainers[side], setup)
                fastest[side, index] = min(fastest[side, index], milliseconds)
                found[side, index] = sum(result.status is Status.FOUND for result in results)
        rounds += 1
    totals = zip(fastest.sum(1).tolist(), found.sum(1).tolist(), strict=True)
    old_ms, new_ms = (total / answers if answers else None for total, answers in totals)
    old_found, new_found = (found.mean(1) / setup.batch).tolist()
    slowdown = new_ms / old_ms if new_ms and old_ms else None
    setup = replace(setup, device=explainers[1].device)
    return Comparison(setup, old_ms, new_ms, old_found, new_found, slowdown)
