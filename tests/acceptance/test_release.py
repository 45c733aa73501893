"""Bundles of the last release give the answers that its own runtime gave."""

import re

import numpy as np
import pytest

import cfx_runtime as cfx
from tests.explainers import DRIVERS, open_with, other_classes, same_answers
from tests.release import ROOT, check_out, explaining
from tests.shapes import shapes

FIXTURES = ROOT / "tests" / "fixtures" / "v1"


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(
    ("bundle", "options"),
    [
        ("artifacts/mnist", {}),
        ("artifacts/mnist", {"confidence": 0.1, "max_steps": 3}),
        ("artifacts/mnist", {"step_rule": "adam", "distance_weight": 0.1, "max_steps": 60}),
        (FIXTURES / "clarity-bundle", {"radius": 1}),
        (FIXTURES / "countex-bundle", {"exclude": ["red", "wide"], "radius": 2}),
        (FIXTURES / "countex-bundle", {"step_rule": "sgd", "learning_rate": 0.01}),
    ],
)
def test_the_answers_are_the_releases(test_digits, tmp_path, driver, bundle, options):
    images = test_digits[0][:300] if isinstance(bundle, str) else shapes(60)[0]
    images = np.concatenate([images, 255 - images[:10]])
    explainer = open_with(driver, bundle := check_out(tmp_path) / bundle)
    targets = other_classes(np.zeros(len(images), int), len(explainer.classes))
    with explaining(tmp_path, bundle) as release:
        fields = release("explain_batch", [(images, targets)], **options)[1]
    theirs = [cfx.Explanation(**each) for each in fields]
    ours = explainer.explain_batch(images, targets, **options)
    assert same_answers(ours, theirs).all()
    figures = [re.findall(r"[\d.]+", str(each.warnings)) for each in (*ours, *theirs)]
    assert figures[: len(ours)] == figures[len(ours) :]  # The warnings' words have changed.
