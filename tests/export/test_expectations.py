"""`--expect` compares decisions as well as probabilities."""

import numpy as np
import pytest

import cfx_runtime as cfx
from cfx_export.production_checks import check_before_writing, rule_of
from cfx_runtime.expectations import read_expectations
from cfx_training.user_model.decisions import Decision

BINARY, LABELS = Decision("logit", 0.2), Decision("label_logits", (0.2, 0.7))
SCORE = Decision("score", 42, unit=2)


def check(folder, decision, actual, header, cells):
    classes = list("abc"[: len(actual)])
    (folder / "x.png").touch()
    (table := folder / "expected.csv").write_text(f"file,{header}\nx.png,{cells}\n")
    expected = read_expectations(table, classes, rule_of(decision))
    check_before_writing(expected, np.array([actual]), classes, decision)


@pytest.mark.parametrize(
    ("decision", "actual", "header", "agrees", "differs"),
    [
        (BINARY, [0.802, 0.198], "b", "0.1960", "0.2020"),
        (BINARY, [0.798, 0.202], "a", "0.80", "0.8020"),
        (BINARY, [0.7, 0.3], "b,decision", "0.3,B", "0.3,a"),
        (BINARY, [0.7, 0.3], "b,decision", "0.3,", "0.3,a"),
        (Decision(), [0.7, 0.3], "b,Decision", "0.3,0", "0.3,b"),
        (Decision(), [0.402, 0.398, 0.2], "a,b", "0.4010,0.3990", "0.3980,0.4020"),
        (Decision(), [0.3, 0.2, 0.5], "a,b,decision", "0.3,0.2,c", "0.3,0.2,a"),
        (SCORE, [0.498, 0.502], "Score", "42.020", "41.990"),
        (SCORE, [0.881, 0.119], "score,decision", "38,a", "38,b"),
        (LABELS, [0.3, 0.702], "a,b", "0.3,0.7040", "0.3,0.6980"),
        (LABELS, [0.3, 0.8], "a,decision", "0.3,a | b", "0.3,b"),
        (LABELS, [0.1, 0.6], "a,decision", "0.1,", "0.1,b"),
    ],
)
def test_a_close_probability_with_another_decision_is_refused(
    tmp_path, decision, actual, header, agrees, differs
):
    check(tmp_path, decision, actual, header, agrees)
    with pytest.raises(cfx.Error, match="decision differs"):
        check(tmp_path, decision, actual, header, differs)


def test_a_threshold_is_advised_only_where_one_is_taken(tmp_path):
    with pytest.raises(cfx.Error, match="set threshold"):
        check(tmp_path, BINARY, [0.7, 0.3], "b,decision", "0.3,a")
    with pytest.raises(cfx.Error, match="takes the likeliest"):
        check(tmp_path, Decision(), [0.3, 0.2, 0.5], "a,decision", "0.3,a")


def test_a_decision_must_name_a_class(tmp_path):
    with pytest.raises(cfx.Error, match="unknown decision 'z'"):
        check(tmp_path, BINARY, [0.7, 0.3], "b,decision", "0.3,z")


@pytest.mark.parametrize(
    ("header", "cell", "message"),
    [
        ("score", "38.2", r"differ from production.* as sigmoid\(\(score - 42\) / 2\)"),
        ("score", "nan", "is not a number"),
        ("b", "0.119", "file,score"),
    ],
)
def test_a_raw_score_is_expected_as_production_gives_it(tmp_path, header, cell, message):
    with pytest.raises(cfx.Error, match=message):
        check(tmp_path, SCORE, [0.9, 0.1], header, cell)
