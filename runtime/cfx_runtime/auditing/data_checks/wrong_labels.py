"""Labels that may be wrong."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.schema import Mistake, Suspect
from cfx_runtime.auditing.wording import percent
from cfx_runtime.image_descriptors import LABEL_PROBABILITY_KEY

# Models differ in how sure they get, so the bar is what three in four right answers reach.
_SHARE_LESS_SURE, _LOWEST_BAR, _HIGHEST_BAR = 0.25, 0.7, 0.9


class Suspects(NamedTuple):
    """`explained` counts the sure errors that are left out, since a finding accounts for them."""

    listed: list[Suspect]
    explained: int


def suspect_labels(
    tally: Tally, contradicted: Mapping[int, str], explained: Collection[tuple[int, int]] = ()
) -> Suspects:
    """Errors that a duplicate contradicts, then sure errors by their loss, then right answers
    that a duplicate contradicts.

    `contradicted` has the label of an image's duplicates, where that is another. `explained` has
    the outcome and the image of each error that a finding accounts for.
    """
    images, probabilities = tally.descriptors.column(LABEL_PROBABILITY_KEY)
    of_labels = dict(zip(images.tolist(), probabilities.tolist(), strict=True))
    bar, ranked, left_out = _bar(tally), [], 0
    for outcome, rows in tally.errors_as.items():
        for image, row in rows.items():
            rival, probability = contradicted.get(image), row["probability"] or 0
            if rival is None and probability < bar:
                continue
            if rival is None and (outcome, image) in explained:
                left_out += 1
                continue
            of_label = of_labels.get(image, 1 - probability)
            rank = rival is None, of_label, row["file"], row["predicted"]
            ranked.append((rank, _of_an_error(row, rival)))
    ranked.sort(key=lambda each: each[0])
    wrong = tally.wrong_images()
    labels = [*map(tally.label_of, tally.truths)]
    right = [
        _of_a_right_answer(tally.files[image], labels[tally.truth_of[image]], contradicted[image])
        for image in sorted(contradicted.keys() - wrong, key=tally.files.__getitem__)
    ]
    return Suspects([suspect for _, suspect in ranked] + right, left_out)


def _of_an_error(row: Mistake, rival: str | None) -> Suspect:
    if rival is None:
        reason = (
            f"The model predicts {row['predicted']} ({percent(row['probability'] or 0)}), and no "
            "finding says why: the label is wrong, or the image is hard for the model."
        )
    else:
        reason = f"A duplicate is labelled {rival}, and the model predicts {row['predicted']}."
    return Suspect(
        file=row["file"],
        label=row["label"],
        predicted=row["predicted"],
        probability=row["probability"],
        finding=row["finding"],
        duplicate_label=rival,
        reason=reason,
    )


def _of_a_right_answer(file: str, label: str, rival: str) -> Suspect:
    return Suspect(
        file=file,
        label=label,
        predicted=label,
        probability=None,
        finding=None,
        duplicate_label=rival,
        reason=f"A duplicate is labelled {rival}, though the model agrees with this label.",
    )


def _bar(tally: Tally) -> float:
    if not tally.confidence_when_right or tally.manifest.multi_label:
        return _HIGHEST_BAR
    usual = float(np.quantile(tally.confidence_when_right, _SHARE_LESS_SURE))
    return min(max(usual, _LOWEST_BAR), _HIGHEST_BAR)
