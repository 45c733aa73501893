"""Errors that may be the label's, and not the model's."""

import math

import numpy as np

from cfx_runtime.answers.status import Status
from cfx_runtime.auditing.tally import Row, Tally

# A model that is never this sure is held to what it gives three in four of its right answers.
_SURE, _SHARE_LESS_SURE = 0.9, 0.25


def suspect_labels(tally: Tally) -> list[Row]:
    """Sure errors that are farther from their label than the median unsure one. Farthest first."""
    sure = _SURE
    if tally.confidence_when_right and not tally.manifest.multi_label:
        sure = min(sure, float(np.quantile(tally.confidence_when_right, _SHARE_LESS_SURE)))
    rated = [row for row in tally.errors if row["probability"] is not None]
    near_misses = [_distance(row) for row in rated if row["probability"] < sure]
    usual = sorted(near_misses)[len(near_misses) // 2] if near_misses else 0
    suspects = [row for row in rated if row["probability"] >= sure and _distance(row) >= usual]
    return sorted(suspects, key=lambda row: (-_distance(row), -row["probability"], row["file"]))


def _distance(row: Row) -> float:
    is_known = row["status"] == Status.FOUND and row["distance"] is not None
    return float(row["distance"]) if is_known else math.inf
