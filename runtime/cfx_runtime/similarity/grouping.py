"""Join duplicates into groups."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats
from cfx_runtime.similarity import fingerprints, orientations
from cfx_runtime.similarity.fingerprints import FINGERPRINT, Fingerprints
from cfx_runtime.similarity.neighbours import Codes, Rows, as_codes, neighbours


class _Search(NamedTuple):
    """A way to look for a picture's duplicates. None is tried below the cosine `least`."""

    view: Callable[[Fingerprints], Floats]
    least: float
    turned: bool = False


_SEARCHES = (
    _Search(fingerprints.shades, 0.9),
    _Search(fingerprints.outlines, fingerprints.LEAST_OUTLINE),
    _Search(orientations.unoriented_outlines, 0.4, turned=True),
)
_TRIED = 3
# Outside its group, a picture's neighbour of this rank is taken to be no duplicate of it.
_UNRELATED_RANK = 32
_AT_A_TIME = 256


@dataclass(frozen=True)
class Groups:
    """For each picture, the first row of its group, and the strength of the weakest pair that
    holds the group together. That is inf for a picture alone."""

    first: Rows
    strength: Floats


def group(prints: Fingerprints, earlier: tuple[Fingerprints, Groups] | None = None) -> Groups:
    """A chain of duplicates is one group. The rows of `earlier` come first, and keep their groups.

    Each picture tries its most alike ones outside its group, and again if it joined two groups.
    """
    old, known = earlier or (prints[:0], Groups(np.arange(0), np.zeros(0, np.float32)))
    if not len(prints):
        return known
    new, pictures = len(old) + np.arange(len(prints)), _Pictures(old, prints)
    groups = Groups(np.r_[known.first, new], np.r_[known.strength, np.full(len(new), np.inf, "f")])
    tried = {turned: np.zeros(0, np.int64) for turned in (False, True)}
    for view, least, turned in _SEARCHES:
        codes, asking = pictures.codes(view), new
        # Groups of copies pair off in each round. Those that still grow after these rounds gain
        # only `_TRIED` look-alikes a round, which could take a round for each few pictures.
        for _ in range(len(codes).bit_length()):
            before = groups.first.copy()
            near = neighbours(codes[asking], codes, _TRIED, (before[asking], before))
            which, rank = np.nonzero(near.similarities >= least)
            pairs = np.stack([asking[which], near.rows[which, rank]])
            keys, once = np.unique(pairs.min(0) * len(codes) + pairs.max(0), return_index=True)
            is_new = ~np.isin(keys, tried[turned], assume_unique=True)
            pairs = pairs[:, once[is_new]]
            tried[turned] = np.r_[tried[turned], keys[is_new]]
            joined = _join(groups, *pictures.duplicates(pairs, codes, before, turned))
            asking = np.intersect1d(new, joined)
            if not len(asking):
                break
    return Groups(groups.first, groups.strength[groups.first])


class _Pictures:
    """Two arrays as one, since either may be too large to copy."""

    def __init__(self, old: Fingerprints, new: Fingerprints) -> None:
        self._old, self._new = old, new

    def codes(self, view: Callable[[Fingerprints], Floats]) -> Codes:
        rows = np.arange(len(self._old) + len(self._new))
        return self._each(lambda prints: as_codes(view(prints)), rows)

    def duplicates(
        self, pairs: Rows, codes: Codes, first: Rows, turned: bool
    ) -> tuple[Rows, Floats]:
        """Those of the pairs [2, N] that are, upright or else `turned`, and their strengths."""

        def compared(test: Callable[..., NDArray[Any]], *rows: Rows) -> NDArray[Any]:
            if turned:
                return self._each(lambda a, b: test(a, orientations.turned_to_fit(a, b)), *rows)
            return self._each(test, *rows)

        strengths = compared(fingerprints.allowed_strengths, *pairs)
        passes = strengths.max(1) >= 1
        pairs, strengths = pairs[:, passes], strengths[passes]
        asking, which = np.unique(pairs[0], return_inverse=True)
        near = neighbours(codes[asking], codes, _UNRELATED_RANK, (first[asking], first))
        of_unrelated = compared(fingerprints.strengths, asking, near.rows[:, -1])
        if turned:  # What all the pictures share is clearest upright.
            upright = self._each(fingerprints.strengths, asking, near.rows[:, -1])
            of_unrelated = np.maximum(of_unrelated, upright)
        of_unrelated[np.isinf(near.similarities[:, -1])] = 0
        best = fingerprints.beyond_unrelated(strengths, of_unrelated[which])
        return pairs[:, best >= 1], best[best >= 1]

    def _each(self, function: Callable[..., NDArray[Any]], *rows: Rows) -> NDArray[Any]:
        starts = range(0, max(1, len(rows[0])), _AT_A_TIME)
        return np.concatenate(
            [function(*(self._taken(x[i : i + _AT_A_TIME]) for x in rows)) for i in starts]
        )

    def _taken(self, rows: Rows) -> Fingerprints:
        found, is_old = np.empty(len(rows), FINGERPRINT), rows < len(self._old)
        found[is_old] = self._old[rows[is_old]]
        found[~is_old] = self._new[rows[~is_old] - len(self._old)]
        return found


def _join(groups: Groups, pairs: Rows, strengths: Floats) -> Rows:
    """The strongest pairs first. Returns those that joined two groups.

    Only a group's first row has its strength afterwards.
    """
    first, weakest, joined = groups.first, groups.strength, np.zeros(len(strengths), bool)

    def root(row: int) -> int:
        while first[row] != row:
            first[row] = first[first[row]]
            row = int(first[row])
        return row

    for pair in np.argsort(-strengths, kind="stable"):
        a, b = sorted(map(root, pairs[:, pair]))
        if a != b:
            first[b], weakest[a] = a, min(weakest[a], weakest[b], strengths[pair])
            joined[pair] = True
    while (first != first[first]).any():
        first[:] = first[first]
    return pairs[:, joined]
