"""Errors that may be the label's, and not the model's."""

import math

import numpy as np

from cfx_runtime.answers.status import Status
from cfx_runtime.auditing.tally import Row, Tally

# Models differ in how sure they get, so the bar is what three in four right answers reach.
_SHARE_LESS_SURE, _LOWEST_BAR, _HIGHEST_BAR = 0.25, 0.7, 0.9


def suspect_labels(tally: Tally) -> list[Row]:
    """Sure errors that are farther from their label than the median unsure one. Farthest first.

    Those of a finding come last, since it is their likelier cause.
    """
    sure = _HIGHEST_BAR
    if tally.confidence_when_right and not tally.manifest.multi_label:
        sure = float(np.quantile(tally.confidence_when_right, _SHARE_LESS_SURE))
        sure = min(max(sure, _LOWEST_BAR), _HIGHEST_BAR)
    rated = [row for row in tally.errors if row["probability"] is not None]
    near_misses = [_distance(row) for row in rated if row["probability"] < sure]
    usual = sorted(near_misses)[len(near_misses) // 2] if near_misses else 0
    suspects = [row for row in rated if row["probability"] >= sure and _distance(row) >= usual]
    return sorted(
        suspects, key=lambda x: (bool(x["finding"]), -_distance(x), -x["probability"], x["file"])
    )


def _distance(row: Row) -> float:
    is_known = row["status"] == Status.FOUND and row["distance"] is not None
    return float(row["distance"]) if is_known else math.inf
