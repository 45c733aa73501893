"""Which images show which concepts, counted within groups of the same true class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.auditing.statistics import Counts, Tables
from cfx_runtime.auditing.tally import Tally

Chosen = NDArray[np.bool_]

# Sets of labels that are rarer than this are compared as one group.
_FEWEST_IN_A_SET_OF_LABELS = 5


class Evidence:
    """Of C concepts, an image has mark c if it shows c, and C + c if it has at least a trace."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self.width = tally, len(tally.method.concepts)
        self._truth, self._marks = np.asarray(tally.truth_of), np.asarray(tally.marks)
        self._strengths, self._counts = np.asarray(tally.strengths), np.asarray(tally.mark_counts)
        self._starts = self._counts.cumsum() - self._counts
        self.group = self._truth
        if tally.manifest.multi_label:
            is_rare = np.bincount(self._truth)[self._truth] < _FEWEST_IN_A_SET_OF_LABELS
            self.group = np.where(is_rare, len(tally.truths), self._truth)

    def could_be_pulled(self, outcome: int) -> Chosen:
        lacks = np.array([not self._tally.has(truth, outcome) for truth in self._tally.truths])
        return np.asarray(lacks[self._truth])

    def pulled(self, outcome: int) -> Chosen:
        chosen = np.zeros(len(self._truth), bool)
        chosen[[*self._tally.pulled[outcome]]] = True
        return chosen

    def strength(self, mark: int) -> NDArray[Any]:
        """For each image, or 0 where it lacks the mark."""
        entries = np.flatnonzero((self._marks == mark) | (self._marks == mark % self.width))
        strength = np.zeros(len(self._truth), np.float32)
        strength[np.searchsorted(self._starts, entries, "right") - 1] = self._strengths[entries]
        return strength

    def prominence(self, concept: int, outcome: int, wrong: Chosen) -> float:
        """Its strength summed over those errors, doubled where the answer asks for less of it."""
        name, strength = self._tally.method.concepts[concept], self.strength(self.width + concept)
        return sum(
            float(strength[image]) * (1 + (dict(row["concepts"]).get(name, 0) < 0))
            for image, row in self._tally.pulled[outcome].items()
            if wrong[image]
        )

    def counts(self, among: Chosen) -> Counts:
        """The number of images with each mark."""
        return self._by_group(among, np.zeros(len(among), np.int64), 1)[1].ravel()

    def tables(self, outcome: int, among: Chosen) -> Tables:
        """Only the groups that have such an error bear on the test."""
        wrong = self.pulled(outcome) & among
        groups = np.unique(self.group[wrong])
        among, place = among & np.isin(self.group, groups), np.searchsorted(groups, self.group)
        images, marked = self._by_group(among, place, len(groups))
        errors, both = self._by_group(wrong, place, len(groups))
        return Tables(images, errors, marked, both)

    def _by_group(self, chosen: Chosen, place: NDArray[Any], groups: int) -> tuple[Counts, Counts]:
        marked = np.zeros((groups, 2, self.width), np.int64)
        rows = place[chosen].astype(np.int32).repeat(self._counts[chosen])
        np.add.at(
            marked.reshape(groups, 2 * self.width),
            (rows, self._marks[chosen.repeat(self._counts)]),
            1,
        )
        marked[:, 1] += marked[:, 0]
        images = np.bincount(place[chosen], minlength=groups)
        return images[:, None], marked.reshape(groups, 2 * self.width)
