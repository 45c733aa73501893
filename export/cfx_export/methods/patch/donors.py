"""Choose the pictures that a bundle keeps, from those of its run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.limits import MAX_PATCH_BYTES
from cfx_runtime.patches import areas
from cfx_runtime.patches.bank import ADDED, DONORS, Bank, telling_place
from cfx_runtime.patches.model_calls import Classifier
from cfx_runtime.patches.patterns import Peak, peak_of
from cfx_runtime.progress import progress

# For the archive's own headers.
_SPARE_BYTES = 4096


@dataclass(frozen=True)
class Candidate:
    """A picture of the sample. `strength` is what its peak adds to the outcome's log-odds."""

    outcome: int
    picture: int
    evidence: NDArray[np.uint8]
    strength: float
    peak: Peak | None = None


def survey(sample: Bank, classifier: Classifier, classes: int) -> dict[int, list[Candidate]]:
    by_outcome: dict[int, list[Candidate]] = {}
    for outcome, picture in progress(sample.uses.tolist(), "finding the evidence"):
        candidate = _candidate(sample, classifier, outcome, picture, is_absence=outcome >= classes)
        by_outcome.setdefault(outcome, []).append(candidate)
    return by_outcome


def choose_donors(sample: Bank, by_outcome: Mapping[int, Sequence[Candidate]], taken: int) -> Bank:
    """Of each outcome, the pictures with the strongest peaks, to add, and then random ones."""
    queues = []
    for candidates in by_outcome.values():
        strongest = sorted(candidates, key=lambda each: -each.strength)[:ADDED]
        queues.append([*{x.picture: x for x in (*strongest, *candidates)}.values()][:DONORS])
    return _within_the_limit(sample, [x for turn in zip_longest(*queues) for x in turn if x], taken)


def _candidate(
    sample: Bank, classifier: Classifier, outcome: int, picture: int, is_absence: bool
) -> Candidate:
    pixels = sample.picture(picture)
    grid = areas.grid_of(pixels.shape)
    if is_absence:  # The absence of a label is nothing that could be added.
        return Candidate(outcome, picture, np.zeros(grid, np.uint8), 0)
    attribution = classifier.attribute(pixels, outcome, with_features=True)[1]
    evidence = attribution.evidence(grid)
    strength = attribution.strength(telling_place(evidence))
    levels = (evidence * 255).round().astype(np.uint8)
    return Candidate(outcome, picture, levels, strength, peak_of(attribution, pixels.shape))


def _within_the_limit(sample: Bank, candidates: Sequence[Candidate], taken: int = 0) -> Bank:
    """The outcomes take turns, so each has a picture before any has two.

    `taken` is the size of the bundle's other pictures.
    """
    index_of, kept, size = dict[int, int](), [], _SPARE_BYTES + taken
    for each in candidates:
        size += each.evidence.nbytes + 2 * sample.uses.itemsize + sample.strengths.itemsize
        if each.picture not in index_of:
            size += (
                len(sample.encoded(each.picture)) + sample.sources.itemsize + sample.ends.itemsize
            )
        if size > MAX_PATCH_BYTES:
            break
        index_of.setdefault(each.picture, len(index_of))
        kept.append(each)
    return Bank.of(
        [sample.sources[picture] for picture in index_of],
        [*map(sample.encoded, index_of)],
        [(each.outcome, index_of[each.picture]) for each in kept],
        [each.evidence for each in kept],
        [each.strength for each in kept],
    )
