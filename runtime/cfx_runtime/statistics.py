"""Exact tests on counts, and the bar that many of them must pass together."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

Counts = NDArray[np.int64]

_Z = 1.96


class Rate(TypedDict):
    count: int
    of: int
    rate: float
    interval: list[float]


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Of 95%. Unlike the normal one, it stays honest at 0 and at 1."""
    weight = _Z**2 / count
    centre, spread = share + weight / 2, math.sqrt(weight * (share * (1 - share) + weight / 4))
    low, high = (centre - spread) / (1 + weight), (centre + spread) / (1 + weight)
    return max(0, min(share, low)), min(1, max(share, high))


def rate(count: int, total: int) -> Rate:
    share = count / total
    return {
        "count": count,
        "of": total,
        "rate": share,
        "interval": [*wilson_interval(share, total)],
    }


@dataclass(frozen=True)
class Tables:
    """A two-by-two table for each of S groups of images and each of C indicators.

    `images` and `wrong` are [S, 1]; `showing` and `both` are [S, C]. If one has no bearing on
    errors, `both` is hypergeometric in each group, however much the groups differ from each other.
    """

    images: Counts
    wrong: Counts
    showing: Counts
    both: Counts

    def p_value(self, indicator: int) -> float:
        """The chance of as many errors with it or more: Fisher's test, summed over the groups."""
        chances, showing = np.ones(1), self.showing[:, indicator]
        for group in np.flatnonzero(showing * self.wrong[:, 0]):
            margins = int(self.images[group, 0]), int(self.wrong[group, 0]), int(showing[group])
            chances = np.convolve(chances, _hypergeometric(*margins))
        return min(1.0, float(chances[self.both[:, indicator].sum() :].sum()))

    def least_p_values(self) -> NDArray[np.float64]:
        """The smallest that each indicator could get, with these margins."""
        most = np.minimum(self.wrong, self.showing)
        least: NDArray[np.float64] = np.exp(
            _log_hypergeometric(most, self.images, self.wrong, self.showing).sum(0)
        )
        return least

    def z_scores(self) -> NDArray[np.float64]:
        """Mantel and Haenszel's approximation of `p_value`, for all indicators at once."""
        share = self.showing / self.images
        spread = self.wrong * (self.images - self.wrong) / np.maximum(self.images - 1, 1)
        excess = (self.both - self.wrong * share).sum(0)
        scores: NDArray[np.float64] = excess / np.sqrt((spread * share * (1 - share)).sum(0) + 1e-9)
        return scores

    def raise_errors_by(self, factor: float) -> NDArray[np.bool_]:
        """Whether each risk ratio within groups (Mantel and Haenszel's) reaches `factor`."""
        with_it = (self.both * (self.images - self.showing) / self.images).sum(0)
        without = ((self.wrong - self.both) * self.showing / self.images).sum(0)
        reached: NDArray[np.bool_] = with_it >= factor * without
        return reached


def sign_test(worse: int, better: int) -> tuple[float, float]:
    """McNemar's one-sided p-value for images that changed sides, and the least it could be."""
    changed = worse + better
    chances = _log_choose(changed, np.arange(worse, changed + 1)) - changed * math.log(2)
    return min(1.0, float(np.exp(chances).sum())), 0.5**changed


def tarones_k(least_p_values: ArrayLike, false_alarms: float) -> int:
    """Tarone's K: a p-value passes at `false_alarms` / K.

    It is Bonferroni's correction, without the tests whose counts are too small ever to pass.
    """
    least = np.sort(np.asarray(least_p_values, np.float64))
    counts = np.arange(1, len(least) + 2)
    able = np.searchsorted(least, false_alarms / counts, "right")
    return int(counts[able <= counts][0])


@lru_cache(1024)
def _hypergeometric(images: int, wrong: int, showing: int) -> Any:
    """The chance of each overlap. Small groups often have the same margins."""
    return np.exp(_log_hypergeometric(np.arange(min(wrong, showing) + 1), images, wrong, showing))


def _log_hypergeometric(both: Any, images: Any, wrong: Any, showing: Any) -> Any:
    ways = _log_choose(showing, both) + _log_choose(images - showing, wrong - both)
    return ways - _log_choose(images, wrong)


def _log_choose(total: Any, chosen: Any) -> Any:
    logs = _log_factorials(int(np.max(total, initial=0)).bit_length())
    within = np.minimum(chosen, total)
    return np.where(chosen > total, -np.inf, logs[total] - logs[within] - logs[total - within])


@cache
def _log_factorials(bits: int) -> NDArray[np.float64]:
    return np.array([math.lgamma(number + 1) for number in range(1 << bits)])
