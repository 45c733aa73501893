"""From uint8 array to `Explanation`, against the same weights in eager PyTorch."""

import time

import numpy as np
import pytest

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_training.clarity.stored import ClarityRun
from cfx_training.runs import read_run
from tests.benchmarks import eager_baselines, eager_clarity
from tests.explainers import other_classes, same_answers

BASELINES = ["wachter", "schut", "revise", "revise-ensemble"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    def load(run, **settings):
        cfx_export.export(run, bundle := tmp_path_factory.mktemp("bundle"), **settings)
        return cfx.load(bundle, device="cpu")

    return load


@pytest.fixture(scope="module")
def model(mnist_run):
    return ClarityRun.read(read_run(mnist_run)).model


@pytest.fixture(scope="module")
def explainer(exported, mnist_run):
    return exported(mnist_run)


@pytest.fixture(scope="module")
def cases(explainer, test_digits):
    images, _ = test_digits
    return images, other_classes(explainer.predict(images).argmax(1), 10)


@pytest.fixture(scope="module")
def baselines(exported, data_folder, mnist_run, tmp_path_factory):
    run = tmp_path_factory.mktemp("baselines")
    cfx_training.train_clarity(
        data_folder / "mnist", run, epochs=5, reuse=mnist_run, baselines=True
    )
    return ClarityRun.read(read_run(run)), exported(run, methods=BASELINES)


def test_one_digit(race, report, model, explainer, cases):
    images, targets = cases
    contenders = {
        "eager Adam": lambda i: eager_clarity.explain(model, images[i], targets[i]),
        "cfx": lambda i: explainer.explain(images[i], targets[i]),
        "cfx Adam": lambda i: explainer.explain(images[i], targets[i], step_rule="adam"),
    }
    medians = race(contenders, rounds=20, burst=50)
    report(medians, "eager Adam", "cfx", "(target: at least 30)")
    report(medians, "eager Adam", "cfx Adam", "(target: at least 5)")


def test_an_edit(race, report, explainer, cases):
    images, targets = cases
    contenders = {
        "edit": lambda i: explainer.explain(images[i], targets[i], method="edit"),
        "clarity": lambda i: explainer.explain(images[i], targets[i]),
    }
    report(race(contenders, rounds=20, burst=20), *contenders, "(target: at most 20)")


def test_the_slowest_digits(benchmark, report, explainer, cases):
    seconds = []

    def every_case():
        for case in zip(*cases, strict=True):
            started = time.perf_counter()
            explainer.explain(*case)
            seconds.append(time.perf_counter() - started)

    explainer.warm_up()
    benchmark.pedantic(every_case, rounds=5)
    percentiles = {f"p{n}": np.percentile(seconds, n) for n in (99, 50)}
    report(percentiles, "p99", "p50", "(target: at most 4)")


def test_a_batch_of_256(race, report, model, explainer, cases):
    images, targets = (column[:256] for column in cases)
    contenders = {
        "cfx batch": lambda _: explainer.explain_batch(images, targets),
        "eager floor": lambda _: eager_clarity.floor(model, images),
    }
    medians = race(contenders, rounds=20, burst=3)
    report(medians, "cfx batch", "eager floor", "(target: at most 1.75)")


def test_both_gradients(race, report, exported, mnist_run, explainer, cases):
    other, (images, targets) = exported(mnist_run, gradient="autodiff"), cases
    answers = (each.explain_batch(*cases) for each in (explainer, other))
    assert same_answers(*answers).mean() >= 0.99
    contenders = {
        "Clarity, autodiff": lambda i: other.explain(images[i], targets[i]),
        "Clarity, analytic": lambda i: explainer.explain(images[i], targets[i]),
    }
    report(race(contenders, rounds=20, burst=50), *contenders)


@pytest.mark.parametrize("method", BASELINES)
def test_a_baseline(race, report, baselines, cases, method):
    (run, explainer), (images, targets) = baselines, cases
    contenders = {
        f"eager {method}": lambda i: eager_baselines.explain(
            run, method, images[i, ..., None], targets[i]
        ),
        f"cfx {method}": lambda i: explainer.explain(images[i], targets[i], method=method),
    }
    report(race(contenders, rounds=5, burst=3), *contenders, "(target: at least 2)")
