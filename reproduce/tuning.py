"""The Clarity paper tunes each baseline's λ, and a fair comparison must too."""

from collections.abc import Sequence

from cfx_runtime.explainer import Explainer
from cfx_runtime.images import Pixels
from cfx_runtime.results import Status
from cfx_training.evaluation.subjects import other_targets

_DISTANCE_WEIGHTS = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4)
_IMAGES = 20


def distance_weights(
    explainer: Explainer, methods: Sequence[str], training_images: Pixels
) -> dict[str, float]:
    """For each method, the largest λ that lets every trial reach its confidence, else the least.

    A larger one balances the cross-entropy short of the goal, and the search runs to its limit.
    """
    images = training_images[:_IMAGES]
    sources = explainer.predict(images).argmax(1).tolist()
    targets = other_targets(sources, range(len(explainer.classes)), seed=0)

    def suits(method: str, weight: float) -> bool:
        return all(
            explainer.explain(*case, method=method, distance_weight=weight).status
            is not Status.STEP_LIMIT
            for case in zip(images, targets, strict=True)
        )

    *larger, least = _DISTANCE_WEIGHTS
    return {method: next((w for w in larger if suits(method, w)), least) for method in methods}
