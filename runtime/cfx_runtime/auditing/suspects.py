"""Labels that may be wrong."""

from collections.abc import Mapping

import numpy as np

from cfx_runtime.auditing.records import Mistake, Suspect
from cfx_runtime.auditing.tally import Tally
from cfx_runtime.auditing.training_images import TrainingImages

# Models differ in how sure they get, so the bar is what three in four right answers reach.
_SHARE_LESS_SURE, _LOWEST_BAR, _HIGHEST_BAR = 0.25, 0.7, 0.9
# Of the nearest training images, the share that may have the label: of a sure error, and of any.
_FEW, _HARDLY_ANY = 0.4, 0.2


def suspect_labels(
    tally: Tally, contradicted: Mapping[int, str], training: TrainingImages | None
) -> list[Suspect]:
    """Labels that the model, the nearest training images or a duplicate speak against.

    `contradicted` has the label of an image's duplicates, where that is another. The likeliest
    come first, and the errors of a finding last, since it is their likelier cause.
    """
    sure, truths, suspects = _bar(tally), [*tally.truths], []
    for outcome, errors in tally.errors_as.items():
        for image, row in errors.items():
            votes = training.votes(image) if training else []
            backing = sum(_backs(tally, x, truths[tally.truth_of[image]], outcome) for x in votes)
            is_sure = (row["probability"] or 0) >= sure
            is_alone = backing <= (_FEW if is_sure else _HARDLY_ANY) * len(votes)
            if image in contradicted or (is_alone if votes else is_sure):
                neighbours = [backing, len(votes)] if votes else None
                suspects.append(_of_error(row, neighbours, contradicted.get(image)))
    suspects.sort(key=lambda x: (bool(x["finding"]), -_odds(x), x["file"], x["predicted"]))
    wrong = {image for errors in tally.errors_as.values() for image in errors}
    for image in sorted(contradicted.keys() - wrong, key=tally.files.__getitem__):
        label = tally.label_of(truths[tally.truth_of[image]])
        suspects.append(
            Suspect(
                file=tally.files[image],
                label=label,
                predicted=label,
                probability=None,
                finding=None,
                neighbours=None,
                duplicate_label=contradicted[image],
            )
        )
    return suspects


def _bar(tally: Tally) -> float:
    if not tally.confidence_when_right or tally.manifest.multi_label:
        return _HIGHEST_BAR
    usual = float(np.quantile(tally.confidence_when_right, _SHARE_LESS_SURE))
    return min(max(usual, _LOWEST_BAR), _HIGHEST_BAR)


def _backs(tally: Tally, vote: tuple[int, ...], truth: tuple[int, ...], outcome: int) -> bool:
    """Of several labels, only the one that the model gets wrong is in question."""
    return not tally.has(vote, outcome) if tally.manifest.multi_label else vote == truth


def _of_error(row: Mistake, neighbours: list[int] | None, duplicate_label: str | None) -> Suspect:
    return Suspect(
        file=row["file"],
        label=row["label"],
        predicted=row["predicted"],
        probability=row["probability"],
        finding=row["finding"],
        neighbours=neighbours,
        duplicate_label=duplicate_label,
    )


def _odds(suspect: Suspect) -> float:
    """The model's odds against the label, times the neighbours', times ten for a duplicate's."""
    chance = min(suspect["probability"] or 0.5, 1 - 1e-5)
    backing, votes = suspect["neighbours"] or (0, 0)
    odds = chance / (1 - chance) * (votes - backing + 1) / (backing + 1)
    return odds * (10 if suspect["duplicate_label"] else 1)
