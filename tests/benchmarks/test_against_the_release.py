"""This checkout beside earlier releases, each with the bundle that it ships, on one thread."""

import statistics

import pytest

import cfx_runtime as cfx
from tests.explainers import other_classes
from tests.release import ROOT, check_out, explaining

ROUNDS = 40


@pytest.mark.parametrize(
    ("release", "what", "options", "target"),
    [
        ("d2621e1", "one digit", {}, "(target: at least 1.6)"),
        ("d2621e1", "batch of 256", {}, "(target: at least 1.4)"),
        ("d2621e1", "one digit, Adam", {"step_rule": "adam"}, ""),
        ("f774a93", "one digit", {}, "(target: at least 1)"),
        ("f774a93", "batch of 256", {}, "(target: at least 1)"),
    ],
)
def test_against_a_release(
    benchmark, report, test_digits, tmp_path, release, what, options, target
):
    images, old = test_digits[0], check_out(tmp_path, release)
    targets = other_classes(cfx.load(ROOT / "artifacts/mnist").predict(images).argmax(1), 10)
    digits, rounds = [*zip(images, targets, strict=True)] * 2, iter(range(ROUNDS))
    seconds = {f"{release}, {what}": [], "now": []}

    def one_round(*contenders):
        start = 50 * next(rounds)
        calls = "explain", digits[start : start + 50]
        if "batch" in what:
            calls = "explain_batch", [(images[:256], targets[:256])] * 3
        for times, call in zip(seconds.values(), contenders, strict=True):
            times += call(*calls, **options)[0][1:]

    with (
        explaining(old, old / "artifacts/mnist") as then,
        explaining(ROOT, ROOT / "artifacts/mnist") as now,
    ):
        benchmark.pedantic(one_round, (then, now), rounds=ROUNDS)
    report({name: statistics.median(times) for name, times in seconds.items()}, *seconds, target)
