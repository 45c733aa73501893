"""Figures that a bundle records about itself, from its run's held-out inputs."""

import numpy as np

from cfx_export.search.plans import BundlePlan
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import ADJUST, PATCH
from cfx_runtime.bundle.manifest import Manifest
from cfx_runtime.explainer import Explainer
from cfx_runtime.progress import progress

# A search of a picture costs dozens of predictions. This is 16 photographs of 224 pixels.
_MOST_VALUES, _FEWEST_PICTURES = 16 * 224 * 224 * 3, 16
_REPORTS = 8


def share_found(explainer: Explainer, plan: BundlePlan, manifest: Manifest) -> dict[str, float]:
    """Search from held-out inputs to a random other class or label, with the default method."""
    if manifest.default_method in (PATCH, ADJUST):  # Their run holds no image out.
        return {}
    inputs, classes = plan.held_out.numpy(), len(explainer.classes)
    if not plan.embed:  # Training shuffled them.
        count = max(_FEWEST_PICTURES, _MOST_VALUES // inputs[0].size)
        inputs = manifest.preprocessing.framed(inputs[:count])
    explain = explainer.explain_features if plan.embed else explainer.explain_batch
    shifts = np.random.default_rng(0).integers(1 - manifest.multi_label, classes, len(inputs))
    results = []
    for rows in progress(
        np.array_split(np.arange(len(inputs)), min(_REPORTS, len(inputs))), "searching"
    ):
        sources = [result.source_index for result in explain(inputs[rows], max_steps=0)]
        results += explain(inputs[rows], (np.array(sources) + shifts[rows]) % classes)
    return {
        "searches": len(results),
        "found": float(np.mean([result.status is Status.FOUND for result in results])),
        "median_steps": float(np.median([result.steps for result in results])),
    }
