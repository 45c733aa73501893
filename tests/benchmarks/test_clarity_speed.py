"""From uint8 array to `Explanation`, against the same weights in eager PyTorch."""

from pathlib import Path

import pytest

import cfx_export
import cfx_runtime as cfx
from cfx_training.clarity.stored import ClarityRun
from cfx_training.runs import read_run
from tests.benchmarks import eager_clarity
from tests.explainers import other_classes

RUN = Path(__file__).parents[2] / "runs" / "mnist"


@pytest.fixture(scope="module")
def model():
    return ClarityRun.read(read_run(RUN)).model


@pytest.fixture(scope="module")
def explainer(tmp_path_factory):
    cfx_export.export(RUN, bundle := tmp_path_factory.mktemp("mnist"))
    return cfx.load(bundle, device="cpu")


@pytest.fixture(scope="module")
def cases(explainer, test_digits):
    images, _ = test_digits
    return images, other_classes(explainer.predict(images).argmax(1), 10)


def test_one_digit(race, report, model, explainer, cases):
    images, targets = cases
    contenders = {
        "eager Adam": lambda i: eager_clarity.explain(model, images[i], targets[i]),
        "cfx": lambda i: explainer.explain(images[i], targets[i]),
        "cfx Adam": lambda i: explainer.explain(images[i], targets[i], step_rule="adam"),
    }
    medians = race(contenders, rounds=20, burst=20)
    report(medians, "eager Adam", "cfx", "(target: at least 20)")
    report(medians, "eager Adam", "cfx Adam")


def test_a_batch_of_256(race, report, model, explainer, cases):
    images, targets = (column[:256] for column in cases)
    contenders = {
        "cfx batch": lambda _: explainer.explain_batch(images, targets),
        "eager floor": lambda _: eager_clarity.floor(model, images),
    }
    report(race(contenders, rounds=20, burst=3), "cfx batch", "eager floor", "(target: at most 3)")
