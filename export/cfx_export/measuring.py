"""Figures that a bundle records about itself, from its run's held-out inputs."""

import numpy as np

from cfx_export.search.plans import BundlePlan
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.manifest import Manifest
from cfx_runtime.explainer import Explainer


def share_found(explainer: Explainer, plan: BundlePlan, manifest: Manifest) -> dict[str, float]:
    """Search from each held-out input to a random other class or label, with the default method."""
    inputs, classes = plan.held_out.numpy(), len(explainer.classes)
    inputs = inputs if plan.embed else manifest.preprocessing.framed(inputs)
    explain = explainer.explain_features if plan.embed else explainer.explain_batch
    sources = np.array([result.source_index for result in explain(inputs, max_steps=0)])
    shifts = np.random.default_rng(0).integers(
        0 if manifest.multi_label else 1, classes, len(sources)
    )
    results = explain(inputs, (sources + shifts) % classes)
    return {
        "found": float(np.mean([result.status is Status.FOUND for result in results])),
        "median_steps": float(np.median([result.steps for result in results])),
    }
