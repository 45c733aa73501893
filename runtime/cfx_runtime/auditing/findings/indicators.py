"""Which images show which concepts, counted within groups that have the same labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.statistics import Counts, Tables

Chosen = NDArray[np.bool_]


class Indicators:
    """Of C concepts, an image has indicator c if it shows c, and C + c if it has even a trace.

    Each set of labels is a group, however rare. In a pool of them, a label that makes images hard
    would lend its own looks a false association.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally, self.width = tally, len(tally.method.concepts)
        self.group, self._all = np.asarray(tally.truth_of), np.asarray(tally.indicators)
        self._strengths = np.asarray(tally.strengths)
        self._counts = np.asarray(tally.indicator_counts)
        self._distinct = np.ones(len(self.group), bool)
        self._distinct[[*tally.repeats]] = False
        self._starts = self._counts.cumsum() - self._counts

    def at_risk(self, outcome: int) -> Chosen:
        """The images for which it would be wrong."""
        lacks = np.array([not self._tally.has(truth, outcome) for truth in self._tally.truths])
        return np.asarray(lacks[self.group])

    def errors_as(self, outcome: int) -> Chosen:
        chosen = np.zeros(len(self.group), bool)
        chosen[[*self._tally.errors_as[outcome]]] = True
        return chosen

    def strength(self, indicator: int) -> NDArray[Any]:
        """For each image, or 0 where it lacks the indicator."""
        entries = np.flatnonzero((self._all == indicator) | (self._all == indicator % self.width))
        strength = np.zeros(len(self.group), np.float32)
        strength[np.searchsorted(self._starts, entries, "right") - 1] = self._strengths[entries]
        return strength

    def prominence(self, concept: int, outcome: int, wrong: Chosen) -> float:
        """Its strength summed over those errors, doubled where the answer asks for less of it."""
        name, strength = self._tally.method.concepts[concept], self.strength(self.width + concept)
        return sum(
            float(strength[image]) * (1 + (dict(row["concepts"]).get(name, 0) < 0))
            for image, row in self._tally.errors_as[outcome].items()
            if wrong[image]
        )

    def counts(self, among: Chosen) -> Counts:
        """The number of images with each indicator."""
        return self._by_group(among, np.zeros(len(among), np.int64), 1)[1].ravel()

    def tables(self, outcome: int, among: Chosen) -> Tables:
        """Only the groups with both such errors and other images bear on the test."""
        among = among & self._distinct
        wrong, sets = self.errors_as(outcome) & among, len(self._tally.truths)
        some, others = (np.bincount(self.group[x], minlength=sets) for x in (wrong, among & ~wrong))
        bears = (some > 0) & (others > 0)
        among, place, groups = (
            among & bears[self.group],
            bears.cumsum()[self.group] - 1,
            bears.sum(),
        )
        images, showing = self._by_group(among, place, groups)
        errors, both = self._by_group(wrong & among, place, groups)
        return Tables(images, errors, showing, both)

    def _by_group(self, chosen: Chosen, place: NDArray[Any], groups: int) -> tuple[Counts, Counts]:
        showing = np.zeros((groups, 2, self.width), np.int64)
        rows = place[chosen].astype(np.int32).repeat(self._counts[chosen])
        columns = self._all[chosen.repeat(self._counts)]
        np.add.at(showing.reshape(groups, 2 * self.width), (rows, columns), 1)
        showing[:, 1] += showing[:, 0]
        images = np.bincount(place[chosen], minlength=groups)
        return images[:, None], showing.reshape(groups, 2 * self.width)
