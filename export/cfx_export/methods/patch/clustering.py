"""Group one outcome's peaks into patterns, by the cosines of their descriptions."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats, unit
from cfx_training.k_means import k_means

Rows = NDArray[np.intp]

# Fewer could never beat their controls beyond chance.
FEWEST_MEMBERS = 6
_PARTS, _STARTS, _ROUNDS = 8, 4, 20
# Of the cosine that a part's median member has with the others.
_NEAR_ENOUGH = 0.7
# Of how alike two parts are within themselves: how alike they must be to each other.
_ONE_THING = 0.8


@dataclass(frozen=True)
class Part:
    """A new peak belongs to it if its cosine with `centre` reaches `bar`."""

    members: Rows
    centre: Floats
    bar: float


def patterns_among(descriptions: Floats) -> list[list[Part]]:
    """The largest first. K-means cuts a common cue into several parts, which are joined again."""
    count = min(_PARTS, len(descriptions) // FEWEST_MEMBERS)
    if not count:
        return []
    nearest = _best_grouping(descriptions, count)
    found = (_part(descriptions, np.flatnonzero(nearest == x)) for x in range(count))
    patterns, cosines = [[part] for part in found if part], descriptions @ descriptions.T
    while len(patterns) > 1:
        similarity, first, second = max(
            (_similarity(cosines, members_of(patterns[a]), members_of(patterns[b])), a, b)
            for a, b in combinations(range(len(patterns)), 2)
        )
        if similarity < _ONE_THING:
            break
        patterns[first] += patterns.pop(second)
    large = [each for each in patterns if len(members_of(each)) >= FEWEST_MEMBERS]
    return sorted(large, key=lambda each: -len(members_of(each)))


def members_of(pattern: list[Part]) -> Rows:
    return np.sort(np.concatenate([part.members for part in pattern]))


def _best_grouping(descriptions: Floats, count: int) -> Rows:
    """Each one's group, in the tightest result of k-means from a few starts."""
    random, points, results = np.random.default_rng(0), torch.tensor(descriptions), []
    for _ in range(_STARTS):
        centres, nearest = k_means(points, points[_far_apart(descriptions, count, random)], _ROUNDS)
        results.append((float((points * centres[nearest]).sum()), nearest))
    return max(results, key=lambda result: result[0])[1].numpy()


def _far_apart(points: Floats, count: int, random: np.random.Generator) -> list[int]:
    """The rows from which k-means++ starts."""
    rows = [int(random.integers(len(points)))]
    while len(rows) < count:
        far = (1 - (points @ points[rows].T).max(1).astype(float)) ** 2 + 1e-12
        rows.append(int(random.choice(len(points), p=far / far.sum())))
    return rows


def _part(descriptions: Floats, rows: Rows) -> Part | None:
    """Each member is set against the centre of the others, as a new peak would be."""
    if len(rows) < 2:
        return None
    own = descriptions[rows]
    cosines = (own * unit(own.sum(0) - own)).sum(1)
    bar = _NEAR_ENOUGH * float(np.median(cosines))
    if bar <= 0 or (cosines >= bar).sum() < 2:
        return None
    return Part(rows[cosines >= bar], unit(own[cosines >= bar].sum(0)), bar)


def _similarity(cosines: Floats, first: Rows, second: Rows) -> float:
    """The mean cosine between two groups, over that within the tighter. Halves of one give 1."""
    within = max(cosines[np.ix_(x, x)][np.triu_indices(len(x), 1)].mean() for x in (first, second))
    return float(cosines[np.ix_(first, second)].mean() / max(within, 1e-6))
