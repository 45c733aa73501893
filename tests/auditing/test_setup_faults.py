"""The warnings of accuracy near chance, and of classes in another order."""

import html
import json

import numpy as np
import pytest

from cfx_runtime.auditing.data_checks.setup_faults import setup_warnings
from tests.auditing.simulated import Sample, sample
from tests.auditing.test_gate import BUNDLE
from tests.commands import cfx_command, succeeded
from tests.server.servers import edited_bundle


def codes(each):
    return [warning.code for warning in setup_warnings(each.tally())]


def predicted(random, labels, classes, accuracy):
    wrong = (labels + random.integers(1, classes, len(labels))) % classes
    return np.where(random.random(len(labels)) < accuracy, labels, wrong)


@pytest.mark.parametrize(("classes", "each"), [(2, 100), (3, 40), (10, 20), (300, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_a_useful_model_a_guessing_one_and_a_shuffled_one_are_told_apart(seed, classes, each):
    random, labels = np.random.default_rng(seed), np.arange(classes).repeat(each)
    given = predicted(random, labels, classes, 0.8)
    assert codes(sample(labels, given, classes)) == []
    assert codes(sample(labels, labels * 0, classes)) == ["near_chance"]
    assert codes(sample(labels, (given + 1) % classes, classes)) == ["class_order", "near_chance"]
    assert "class_order" not in codes(sample(labels, random.choice(labels, len(labels)), classes))


def test_two_swapped_classes_among_many_are_named_and_two_confused_ones_are_not():
    labels = np.arange(50).repeat(20)
    given = predicted(np.random.default_rng(0), labels, 50, 0.8)
    swapped = np.r_[1, 0, 2:50][given]
    (warning,) = setup_warnings(sample(labels, swapped, 50).tally())
    assert (
        f"leave {(given != labels).sum()} of the {(swapped != labels).sum()} errors" in warning.text
    )
    assert "c0 is called c1 and c1 is called c0" in warning.text
    assert codes(sample(labels, np.r_[1, 1, 3, 3, 4:50][given], 50)) == []


def test_neither_a_common_class_nor_a_part_of_the_classes_misleads():
    random, labels = np.random.default_rng(0), np.r_[[0] * 950, [1] * 50]
    assert codes(sample(labels, labels * 0, 2)) == ["near_chance"]
    assert codes(sample(labels, predicted(random, labels, 2, 0.9), 2)) == []
    assert codes(sample(labels, predicted(random, labels, 100, 0.55), 100)) == []
    assert codes(sample(labels * 0, predicted(random, labels * 0, 2, 0.9), 2)) == []


def test_a_multi_label_model_is_warned_of_too():
    random = np.random.default_rng(0)
    truth = random.random((300, 8)) < 0.25
    given = truth ^ (random.random(truth.shape) < 0.05)

    def of(given):
        return codes(Sample(truth, given, truth[:, :0], np.arange(300), multi_label=True))

    assert of(given) == []
    assert of(given[:, np.r_[1, 0, 2:8]]) == ["class_order"]
    assert of(random.permutation(given)) == ["near_chance"]


def test_the_terminal_the_report_and_the_json_all_warn(mislabelled, tmp_path):
    classes = {"classes": ["box", "post", "bar"]}
    bundle = edited_bundle(BUNDLE, tmp_path / "bundle", lambda x: x.update(classes))
    run = succeeded(cfx_command("audit", bundle, mislabelled[0], "--out", out := tmp_path / "out"))
    found = json.loads((out / "audit.json").read_text())
    assert found["warning_codes"] == ["class_order", "near_chance"]
    for text in found["warnings"]:
        assert f"Warning: {text}" in run.stderr
        assert text in html.unescape((out / "report.html").read_text()).partition("</header>")[0]
