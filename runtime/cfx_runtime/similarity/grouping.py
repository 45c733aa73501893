"""Join duplicates into groups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats
from cfx_runtime.similarity import fingerprints, orientations
from cfx_runtime.similarity.fingerprints import FINGERPRINT, LEAST_OUTLINE, Fingerprints
from cfx_runtime.similarity.neighbours import Codes, Rows, as_codes, neighbours
from cfx_runtime.similarity.orientations import TURNED, UPRIGHT, Orientations

# The cosines below which no pair is tried: of their shades, and of their unoriented outlines.
_LEAST_SHADE, _LEAST_UNORIENTED = 0.9, 0.4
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
    tried = {ways: np.zeros(0, np.int64) for ways in (UPRIGHT, TURNED)}
    for codes, least, ways in pictures.searches():
        asking = new
        # Groups of copies pair off in each round. Those that still grow after these rounds gain
        # only `_TRIED` look-alikes a round, which could take a round for each few pictures.
        for _ in range(len(codes).bit_length()):
            before = groups.first.copy()
            near = neighbours(codes[asking], codes, _TRIED, (before[asking], before))
            which, rank = np.nonzero(near.similarities >= least)
            pairs = np.stack([asking[which], near.rows[which, rank]])
            keys, once = np.unique(pairs.min(0) * len(codes) + pairs.max(0), return_index=True)
            is_new = ~np.isin(keys, tried[ways], assume_unique=True)
            pairs = pairs[:, once[is_new]]
            tried[ways] = np.r_[tried[ways], keys[is_new]]
            joined = _join(groups, *pictures.duplicates(pairs, codes, before, ways))
            asking = np.intersect1d(new, joined)
            if not len(asking):
                break
    return Groups(groups.first, groups.strength[groups.first])


class _Pictures:
    """Two arrays as one, since either may be too large to copy."""

    def __init__(self, old: Fingerprints, new: Fingerprints) -> None:
        self._old, self._new = old, new
        self._outlines = self._codes(lambda rows: fingerprints.outlines(self._taken(rows)))

    def searches(self) -> Iterator[tuple[Codes, float, range]]:
        """Each way to look for duplicates: its codes, their least cosine, and the orientations."""
        shades = self._codes(lambda rows: fingerprints.shades(self._taken(rows)))
        yield shades, _LEAST_SHADE, UPRIGHT
        yield self._outlines, LEAST_OUTLINE, UPRIGHT
        unoriented = self._codes(lambda rows: orientations.unoriented(self._outlines[rows]))
        yield unoriented, _LEAST_UNORIENTED, TURNED

    def duplicates(
        self, pairs: Rows, codes: Codes, first: Rows, ways: range
    ) -> tuple[Rows, Floats]:
        """Those of the pairs [2, N] that are, in one of these orientations, and their strengths."""
        turns, fits = self._best_fits(pairs, ways)
        alike = fits >= LEAST_OUTLINE
        pairs = pairs[:, alike]
        strengths = self._compared(fingerprints.allowed_strengths, pairs, turns[alike])
        passes = strengths.max(1) >= 1
        pairs, strengths = pairs[:, passes], strengths[passes]
        asking, which = np.unique(pairs[0], return_inverse=True)
        near = neighbours(codes[asking], codes, _UNRELATED_RANK, (first[asking], first))
        unrelated = np.stack([asking, near.rows[:, -1]])
        of_unrelated = self._strengths(unrelated, ways)
        if ways != UPRIGHT:  # What all the pictures share is clearest upright.
            of_unrelated = np.maximum(of_unrelated, self._strengths(unrelated, UPRIGHT))
        of_unrelated[np.isinf(near.similarities[:, -1])] = 0
        best = fingerprints.beyond_unrelated(strengths, of_unrelated[which])
        return pairs[:, best >= 1], best[best >= 1]

    def _codes(self, view: Callable[[Rows], Floats]) -> Codes:
        rows = np.arange(len(self._old) + len(self._new))
        return _in_chunks(lambda some: as_codes(view(some)), rows)

    def _best_fits(self, pairs: Rows, ways: range) -> tuple[Orientations, Floats]:
        """The orientation in which each pair's outlines are most alike, and their cosine."""
        codes = self._outlines
        fits = _in_chunks(lambda a, b: orientations.fits(codes[a], codes[b], ways), *pairs)
        return np.take(ways, fits.argmax(1)), fits.max(1)

    def _strengths(self, pairs: Rows, ways: range) -> Floats:
        return self._compared(fingerprints.strengths, pairs, self._best_fits(pairs, ways)[0])

    def _compared(
        self, test: Callable[[Fingerprints, Fingerprints], Floats], pairs: Rows, turns: Orientations
    ) -> Floats:
        def of_some(first: Rows, second: Rows, turns: Orientations) -> Floats:
            return test(self._taken(first), orientations.oriented(self._taken(second), turns))

        return _in_chunks(of_some, *pairs, turns)

    def _taken(self, rows: Rows) -> Fingerprints:
        found, is_old = np.empty(len(rows), FINGERPRINT), rows < len(self._old)
        found[is_old] = self._old[rows[is_old]]
        found[~is_old] = self._new[rows[~is_old] - len(self._old)]
        return found


def _in_chunks(function: Callable[..., NDArray[Any]], *columns: NDArray[Any]) -> NDArray[Any]:
    starts = range(0, max(1, len(columns[0])), _AT_A_TIME)
    return np.concatenate([function(*(x[i : i + _AT_A_TIME] for x in columns)) for i in starts])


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
