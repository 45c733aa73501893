"""Estimates with 95% confidence intervals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cfx_runtime.markdown_tables import Cell, cell_text
from cfx_runtime.statistics import wilson_interval

_RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return "{} [{}, {}]".format(*map(cell_text, (self.value, self.low, self.high)))


# `None` stands for a figure with no samples, such as the distance where nothing was found.
Metrics = dict[str, Estimate | None]


def share(outcomes: ArrayLike) -> Estimate | None:
    count = np.size(outcomes)
    if not count:
        return None
    p = float(np.asarray(outcomes).mean())
    return Estimate(p, *wilson_interval(p, count))


def mean(values: ArrayLike) -> Estimate | None:
    return bootstrap(np.mean, values)


def median(values: ArrayLike) -> Estimate | None:
    return bootstrap(np.median, values)


def bootstrap(statistic: Callable[[Any], Any], values: ArrayLike) -> Estimate | None:
    """The percentile interval, from resampling the rows of `values`."""
    rows, random = np.asarray(values, np.float64), np.random.default_rng(0)
    if not len(rows):
        return None
    draws = [statistic(rows[random.integers(len(rows), size=len(rows))]) for _ in range(_RESAMPLES)]
    return Estimate(float(statistic(rows)), *np.percentile(draws, [2.5, 97.5]).tolist())


def as_cells(metrics: Mapping[str, Estimate | None]) -> dict[str, Cell]:
    return {name: str(estimate) if estimate else None for name, estimate in metrics.items()}
