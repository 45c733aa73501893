"""What the gate pairs, what it refuses to pass, and the baselines that it refuses to read."""

import json
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import cfx_runtime as cfx
from cfx_runtime.auditing.gate.baseline import Baseline, read_baseline
from cfx_runtime.auditing.gate.comparison import compare
from tests.auditing.simulated import Sample, as_released, gated, sample
from tests.commands import cfx_command
from tests.server.servers import edited_bundle
from tests.shapes import shapes, write_class_folders

BUNDLE = Path(__file__).parents[1] / "fixtures/v2/countex-bundle"
LABELS = np.arange(500) % 10


def wrong_on(files):
    return sample(LABELS, (LABELS + np.isin(np.arange(500), files)) % 10, 10)


@pytest.mark.parametrize(
    ("old", "new"),
    [(slice(None), slice(None)), (slice(None), slice(-1)), (slice(-20), slice(None)),
     (slice(-20), np.r_[:460, 480:500])],
    ids=["the same", "one is gone", "some are new", "both"],
)  # fmt: skip
def test_ten_newly_wrong_fail_whatever_else_changed_in_the_list(old, new):
    before, now = wrong_on(range(50))[old], wrong_on(range(60))[new]
    compared, shared = gated(before.audit(), now.audit()), len({*before.files} & {*now.files})
    fall = compared["fallen_accuracy"]
    assert (compared["passed"], fall["paired"], compared["paired_files"]) == (False, True, shared)
    assert (fall["before"], fall["now"]) == pytest.approx((1 - 50 / shared, 1 - 60 / shared))
    older = gated(as_released(before.audit()), now.audit())
    assert (older["passed"], older["files_recorded"]) == (shared < 500, False)


def test_new_files_that_are_wrong_fail_though_the_old_ones_are_as_they_were():
    now = wrong_on(range(400, 440))
    fall = gated(now[:400].audit(), now.audit())["fallen_accuracy"]
    assert (fall["paired"], fall["images"], fall["now"]) == (False, 100, pytest.approx(0.6))


@pytest.mark.parametrize(
    ("rows", "causes"),
    [
        (LABELS != 4, ["There is now no image of c4."]),
        (slice(249), ["It used 249 images, under half of the baseline's 500."]),
        (slice(250), []),
        (
            (LABELS != 4) | (np.arange(500) < 240),
            ["The class c4 has 24 images, under half of the baseline's 50."],
        ),
    ],
)
def test_a_missing_class_or_under_half_of_the_images_fails_with_the_cause(rows, causes):
    compared = gated(wrong_on([]).audit(), wrong_on([])[rows].audit())
    assert (compared["passed"], compared["shortfalls"]) == (not causes, causes)


def leaking(audit, files):
    return audit | {"leaked": [*map(str, files)]}


@pytest.mark.parametrize("stored", [dict, as_released])
def test_files_that_were_trained_on_cannot_hide_a_fall(stored):
    before, now = stored(wrong_on(range(100)).audit()), wrong_on(range(400, 500)).audit()
    assert gated(before, now)["passed"]
    compared = gated(before, leaking(now, range(200)))
    assert (compared["leaked_files"], compared["fallen_accuracy"]["now"]) == (
        200,
        pytest.approx(2 / 3),
    )
    for leaked in (300, 500):
        assert gated(before, leaking(now, range(leaked)))["too_little_compared"]


def test_files_that_the_baseline_was_trained_on_fail_no_honest_model():
    before, now = wrong_on([]).audit(), wrong_on(range(50)).audit()
    assert not gated(before, now)["passed"]
    assert gated(leaking(before, range(100)), now)["passed"]


def test_without_some_files_a_multi_label_audit_is_that_of_the_others():
    truth, given = np.random.default_rng(0).random((2, 60, 3)) < 0.4
    whole = Sample(truth, given, np.zeros((60, 0), bool), np.arange(60), multi_label=True)
    part = Baseline.of(whole.audit()).without(frozenset(map(str, range(25))))
    expected = Baseline.of(whole[25:].audit()).scores
    assert {x: y[:2] for x, y in part.scores.items()} == {x: y[:2] for x, y in expected.items()}


@pytest.fixture(scope="module")
def audited(mislabelled, tmp_path_factory):
    return cfx.audit(cfx.load(BUNDLE, "cpu"), mislabelled[0], tmp_path_factory.mktemp("audit"))


def against(baseline, bundle, data, tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(baseline))
    out = tmp_path / "out"
    run = cfx_command("audit", bundle, data, "--out", out, "--baseline", tmp_path / "old.json")
    return run, json.loads((out / "audit.json").read_text())["baseline"]


@pytest.mark.parametrize("stored", [dict, as_released])
@pytest.mark.parametrize("tried", [None, 9], ids=["could not look", "missed them"])
def test_findings_among_the_same_errors_are_listed_and_pass(
    audited, mislabelled, tmp_path, stored, tried
):
    baseline = stored(audited) | {"findings": [], "pairs_tried": tried}
    run, compared = against(baseline, BUNDLE, mislabelled[0], tmp_path)
    assert (run.exit_code, compared["new_findings"]) == (0, [])
    assert f"beyond chance: {audited['findings'][0]['sentence']}" in run.stdout


def test_an_older_baseline_says_what_it_cannot_show(audited, mislabelled, tmp_path):
    shutil.copytree(mislabelled[0], data := tmp_path / "data")
    next(data.glob("box/*")).write_bytes(b"")
    assert "both audits have 119" in against(audited, BUNDLE, data, tmp_path)[0].stdout
    assert (
        "does not list its files" in against(as_released(audited), BUNDLE, data, tmp_path)[0].stdout
    )


@pytest.mark.parametrize("folder", ["post", "POST"])
@pytest.mark.parametrize(("name", "lost"), [("pole", ["post"]), ("Post", [])])
def test_a_lost_class_fails_however_it_is_spelt_and_however_small(tmp_path, folder, name, lost):
    images, labels = shapes(5)
    write_class_folders(data := tmp_path / "data", images, np.char.replace(labels, "post", folder))
    before = cfx.audit(cfx.load(BUNDLE, "cpu"), data, tmp_path / "first")
    classes = {"classes": ["bar", "box", name]}
    renamed = edited_bundle(BUNDLE, tmp_path / "new", lambda x: x.update(classes))
    run, compared = against(before, renamed, data, tmp_path)
    assert [x["class"] for x in compared["fallen_classes"]] == lost
    assert run.exit_code == run.stdout.count("this bundle lacks the class") == len(lost)


def test_a_name_that_is_not_utf_8_is_stored_as_valid_text_and_paired(tmp_path):
    files = write_class_folders(data := tmp_path / "data", *shapes(6))
    shutil.copy(files[0], data / "post" / os.fsdecode(b"caf\xe9.png"))
    (data / "box" / os.fsdecode(b"\xff.png")).touch()
    found = cfx.audit(explainer := cfx.load(BUNDLE, "cpu"), data, first := tmp_path / "first")
    assert found == json.loads((first / "audit.json").read_text())
    assert b"caf\\\\udce9.png" in json.dumps(found, ensure_ascii=False).encode()
    assert cfx.audit(explainer, data, tmp_path / "out", first)["baseline"]["paired_files"] == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000, "recursion"),
        ('{"images": NaN}', "it holds NaN"),
        ((BUNDLE / "manifest.json").read_text(), "it lacks 'errors'"),
        ('{"format_version": 2, "classes": {}, "errors": []}', "upgrade"),
    ],
    ids=["nested", "NaN", "a manifest", "later"],
)
def test_what_is_no_audit_is_refused_with_the_cause(tmp_path, text, cause):
    (file := tmp_path / "old.json").write_text(text)
    with pytest.raises(cfx.Error, match=cause):
        read_baseline(file, ["bar"], False)


@pytest.mark.parametrize("stored", [dict, as_released])
def test_a_baseline_with_any_value_damaged_is_refused_or_compared(audited, tmp_path, stored):
    random, refused, text = np.random.default_rng(0), 0, json.dumps(stored(audited))
    values = None, True, -1, 10**30, 0.5, math.inf, "", "x", "\ud800", [], [[]], {}, {"x": []}
    for _ in range(300):
        holder = damaged = json.loads(text)
        while True:
            keys = [*holder] if isinstance(holder, dict) else range(len(holder))
            inner = holder[key := keys[random.integers(len(keys))]]
            if not (inner and isinstance(inner, dict | list)) or random.random() < 0.2:
                break
            holder = inner
        holder[key] = values[random.integers(len(values))]
        (file := tmp_path / "old.json").write_text(json.dumps(damaged))
        try:
            baseline = read_baseline(file, [*audited["classes"]], False)
        except cfx.Error:
            refused += 1
        else:
            json.dumps(compare(baseline, audited, audited["classes"]), allow_nan=False)
    assert 50 < refused < 250
