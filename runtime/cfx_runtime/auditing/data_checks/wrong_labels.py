"""Labels that may be wrong."""

from collections.abc import Iterator, Mapping

import numpy as np

from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.collecting.training_images import TrainingImages
from cfx_runtime.auditing.schema import Suspect
from cfx_runtime.image_summaries import LABEL_PROBABILITY_TRAIT

_LEAST_ODDS, _ODDS_OF_A_DUPLICATE = 5, 10
# Models differ in how sure they get, so the bar is what three in four right answers reach.
_SHARE_LESS_SURE, _LOWEST_BAR, _HIGHEST_BAR = 0.25, 0.7, 0.9


def suspect_labels(
    tally: Tally, contradicted: Mapping[int, str], training: TrainingImages | None
) -> list[Suspect]:
    """The likeliest first. A finding is a likelier cause, so its errors follow the other errors.

    `contradicted` has the label of an image's duplicates, where that is another.
    """
    errors = sorted(
        _errors(tally, contradicted, training),
        key=lambda x: (bool(x[1]["finding"]), -x[0], x[1]["file"], x[1]["predicted"]),
    )
    wrong = {image for rows in tally.errors_as.values() for image in rows}
    right = sorted(contradicted.keys() - wrong, key=tally.files.__getitem__)
    labels = [*map(tally.label_of, tally.truths)]
    return [suspect for _, suspect in errors] + [
        Suspect(
            file=tally.files[image],
            label=labels[tally.truth_of[image]],
            predicted=labels[tally.truth_of[image]],
            probability=None,
            finding=None,
            neighbours=None,
            duplicate_label=contradicted[image],
        )
        for image in right
    ]


def _errors(
    tally: Tally, contradicted: Mapping[int, str], training: TrainingImages | None
) -> Iterator[tuple[float, Suspect]]:
    """With the odds against each label: the model's, times the neighbours', times a duplicate's."""
    images, probabilities = tally.traits.column(LABEL_PROBABILITY_TRAIT)
    of_labels = dict(zip(images.tolist(), probabilities.tolist(), strict=True))
    truths, sure = [*tally.truths], _bar(tally)
    by_odds = training is not None and training.has_neighbours
    for outcome, rows in tally.errors_as.items():
        for image, row in rows.items():
            truth, probability = truths[tally.truth_of[image]], row["probability"] or 0
            votes = training.votes(image) if training else []
            backing = sum(_backs(tally, vote, truth, outcome) for vote in votes)
            odds = probability / (of_labels.get(image, 1 - probability) + 1e-30)
            odds *= (len(votes) - backing + 1) / (backing + 1)
            if image in contradicted or (odds >= _LEAST_ODDS if by_odds else probability >= sure):
                suspect = Suspect(
                    file=row["file"],
                    label=row["label"],
                    predicted=row["predicted"],
                    probability=row["probability"],
                    finding=row["finding"],
                    neighbours=[backing, len(votes)] if votes else None,
                    duplicate_label=contradicted.get(image),
                )
                yield odds * (_ODDS_OF_A_DUPLICATE if image in contradicted else 1), suspect


def _bar(tally: Tally) -> float:
    if not tally.confidence_when_right or tally.manifest.multi_label:
        return _HIGHEST_BAR
    usual = float(np.quantile(tally.confidence_when_right, _SHARE_LESS_SURE))
    return min(max(usual, _LOWEST_BAR), _HIGHEST_BAR)


def _backs(tally: Tally, vote: tuple[int, ...], truth: tuple[int, ...], outcome: int) -> bool:
    """Of several labels, only the one that the model gets wrong is in question."""
    return not tally.has(vote, outcome) if tally.manifest.multi_label else vote == truth
