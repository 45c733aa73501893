"""The metrics of answers in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_training.evaluation.intervals import Estimate, Metrics, bootstrap, mean, median, share


def concept_metrics(
    results: Sequence[Explanation],
    concepts: Sequence[str],
    truth: NDArray[Any] | None,
    labels: Sequence[int] = (),
) -> Metrics:
    """`truth` is [classes, concepts], and `labels` are the images' true classes.

    AUROC covers every search, as in the paper.
    """
    found = [result for result in results if result.status is Status.FOUND]
    metrics = {
        "flipped": share([result.status is Status.FOUND for result in results]),
        "concepts": median([len(result.concepts) for result in found]),
        "distance": median(np.array([result.distance for result in found])),
        "ungrounded": share([bool(result.ungrounded) for result in results]),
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
    metrics["AUROC"] = mean(areas)
    if not len(labels):
        return metrics
    # "More" is a claim about the target, and "less" one about the image's own class.
    targets = np.array([result.target_index for result in results])
    listed_as = np.where(weights > 0, truth[targets], truth[[*labels]])
    listed = (weights != 0).sum(1)
    return metrics | {
        "denied": _pooled_share(((weights != 0) & (listed_as == 0)).sum(1), listed),
        "not in the table": _pooled_share(((weights != 0) & np.isnan(listed_as)).sum(1), listed),
    }


def _pooled_share(parts: NDArray[Any], wholes: NDArray[Any]) -> Estimate | None:
    counts = np.stack([parts, wholes], 1)[wholes > 0]
    return bootstrap(lambda rows: rows[:, 0].sum() / rows[:, 1].sum(), counts)


def weight_matrix(results: Sequence[Explanation], concepts: Sequence[str]) -> NDArray[np.float64]:
    """[results, concepts]."""
    listed = (dict(result.concepts) for result in results)
    return np.array([[weights.get(name, 0.0) for name in concepts] for weights in listed])


def auroc(positive: NDArray[Any], negative: NDArray[Any]) -> float:
    """The chance that a positive outranks a negative. A tie counts as half."""
    return float((np.sign(positive[:, None] - negative).mean() + 1) / 2)
