"""The Clarity paper tunes each baseline's λ, and a fair comparison must too."""

from collections.abc import Sequence

from cfx_runtime.answers.status import Status
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.search.options import Options
from cfx_training.evaluation.subjects import other_targets

_DISTANCE_WEIGHTS = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4)
_IMAGES = 20


def tuned_options(
    explainer: Explainer, methods: Sequence[str], training_images: Pixels, limits: Options
) -> dict[str, Options]:
    """For each method, the largest λ at which no trial runs to the step limit, else the least.

    A larger one balances the cross-entropy short of the goal, and the search runs to its limit.
    """
    images = training_images[:_IMAGES]
    sources = explainer.predict(images).argmax(1).tolist()
    targets = other_targets(sources, range(len(explainer.classes)), seed=0)

    def tuned(method: str) -> Options:
        for weight in _DISTANCE_WEIGHTS:
            options: Options = {**limits, "method": method, "distance_weight": weight}
            trials = (explainer.explain(*c, **options) for c in zip(images, targets, strict=True))
            if all(trial.status is not Status.STEP_LIMIT for trial in trials):
                break
        return options

    return {method: tuned(method) for method in methods}
