"""This checkout beside earlier releases, each with the bundle that it ships, on one thread."""

import os
import statistics
import subprocess
import sys

import pytest

import cfx_runtime as cfx
from tests.explainers import other_classes
from tests.release import ROOT, check_out, explaining
from tests.shapes import shapes, write_class_folders

ROUNDS = 40
LAST_RELEASE = "f774a93"
FIRST_ANSWER = """
import sys, numpy, cfx_runtime
digit = numpy.load(sys.argv[1] + "/reference-pixels.npy")[3]
assert cfx_runtime.load(sys.argv[1], "cpu", threads=1).explain(digit, 8).status == "found"
"""
AUDIT = """
import sys, cfx_runtime
cfx_runtime.audit(cfx_runtime.load(sys.argv[1], "cpu", threads=1), *sys.argv[2:])
"""


@pytest.mark.parametrize(
    ("release", "what", "options", "target"),
    [
        ("d2621e1", "one digit", {}, "(target: at least 1.6)"),
        ("d2621e1", "batch of 256", {}, "(target: at least 1.4)"),
        ("d2621e1", "one digit, Adam", {"step_rule": "adam"}, ""),
        (LAST_RELEASE, "one digit", {}, "(target: at least 1)"),
        (LAST_RELEASE, "batch of 256", {}, "(target: at least 1)"),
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


def run_in(checkout, *arguments):
    environment = os.environ | {"PYTHONPATH": str(checkout / "runtime")}
    subprocess.run([sys.executable, "-c", *arguments], env=environment, check=True)


def test_start_up_against_the_last_release(race, report, tmp_path):
    old = check_out(tmp_path, LAST_RELEASE)
    contenders = {
        f"{LAST_RELEASE}, start-up": lambda _: run_in(old, FIRST_ANSWER, old / "artifacts/mnist"),
        "now": lambda _: run_in(ROOT, FIRST_ANSWER, ROOT / "artifacts/mnist"),
    }
    report(race(contenders, rounds=15), *contenders, "(target: at least 1)")


def test_an_audit_against_the_last_release(race, report, tmp_path):
    """Both use that release's tiny bundle, so nearly all of the time is the audit's own."""
    old = check_out(tmp_path / "old", LAST_RELEASE)
    write_class_folders(data := tmp_path / "data", *shapes(5000))
    arguments = AUDIT, ROOT / "tests/fixtures/v3/countex-bundle", data
    contenders = {
        f"{LAST_RELEASE}, an audit": lambda _: run_in(old, *arguments, tmp_path / "then"),
        "now": lambda _: run_in(ROOT, *arguments, tmp_path / "now"),
    }
    report(race(contenders, rounds=3), *contenders, "(target: at least 1)")
