"""The metrics of answers in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_training.evaluation.intervals import Metrics, bootstrap, mean, median, share


def concept_metrics(
    results: Sequence[Explanation], concepts: Sequence[str], truth: NDArray[Any] | None
) -> Metrics:
    """`truth` is [classes, concepts]. AUROC covers every search, as in the paper."""
    found = [result for result in results if result.status is Status.FOUND]
    metrics = {
        "flipped": share([result.status is Status.FOUND for result in results]),
        "concepts": median([len(result.concepts) for result in found]),
        "distance": median(np.array([result.distance for result in found])),
        "steps": median([result.steps for result in results]),
    }
    if truth is None:
        return metrics
    weights = weight_matrix(results, concepts)
    changes = np.nan_to_num(
        np.array([truth[r.target_index] - truth[r.source_index] for r in results])
    )
    areas = [
        auroc(w[change > 0], w[change < 0])
        for w, change in zip(weights, changes, strict=True)
        if change.min() < 0 < change.max()
    ]
    agreeing, judged = (weights * changes > 0).sum(1), (weights * changes != 0).sum(1)
    counts = np.stack([agreeing, judged], 1)[judged > 0]
    signs = bootstrap(lambda rows: rows[:, 0].sum() / rows[:, 1].sum(), counts)
    return metrics | {"AUROC": mean(areas), "signs right": signs}


def weight_matrix(results: Sequence[Explanation], concepts: Sequence[str]) -> NDArray[np.float64]:
    """[results, concepts]."""
    listed = (dict(result.concepts) for result in results)
    return np.array([[weights.get(name, 0.0) for name in concepts] for weights in listed])


def auroc(positive: NDArray[Any], negative: NDArray[Any]) -> float:
    """The chance that a positive outranks a negative. A tie counts as half."""
    return float((np.sign(positive[:, None] - negative).mean() + 1) / 2)
