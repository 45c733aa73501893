"""Errors that may be the label's, and not the model's."""

import math

import numpy as np

from cfx_runtime.answers.status import Status
from cfx_runtime.auditing.records import Mistake, Suspect
from cfx_runtime.auditing.tally import Tally

# Models differ in how sure they get, so the bar is what three in four right answers reach.
_SHARE_LESS_SURE, _LOWEST_BAR, _HIGHEST_BAR = 0.25, 0.7, 0.9


def suspect_labels(tally: Tally) -> list[Suspect]:
    """Sure errors that are farther from their label than the median unsure one. Farthest first.

    Those of a finding come last, since it is their likelier cause.
    """
    sure = _HIGHEST_BAR
    if tally.confidence_when_right and not tally.manifest.multi_label:
        sure = float(np.quantile(tally.confidence_when_right, _SHARE_LESS_SURE))
        sure = min(max(sure, _LOWEST_BAR), _HIGHEST_BAR)
    rated = [(row, p) for row in tally.errors if (p := row["probability"]) is not None]
    near_misses = [_distance(row) for row, p in rated if p < sure]
    usual = sorted(near_misses)[len(near_misses) // 2] if near_misses else 0
    rated.sort(key=lambda x: (bool(x[0]["finding"]), -_distance(x[0]), -x[1], x[0]["file"]))
    return [
        Suspect(
            file=x["file"],
            label=x["label"],
            predicted=x["predicted"],
            probability=p,
            finding=x["finding"],
        )
        for x, p in rated
        if p >= sure and _distance(x) >= usual
    ]


def _distance(row: Mistake) -> float:
    distance = row["distance"] if row["status"] == Status.FOUND else None
    return math.inf if distance is None else distance
