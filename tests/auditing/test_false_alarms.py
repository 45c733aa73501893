"""The documented rates, on simulated audits: 2% for any finding, and 5% for the gate.

A cause that is planted must still be found, or never raising an alarm would pass.
"""

from pathlib import Path

import numpy as np
import pytest

from cfx_runtime.adjustments.controls import CONTROLS
from cfx_runtime.auditing.collecting.cases import Cases
from cfx_runtime.auditing.data_checks.groups import Groups
from cfx_runtime.auditing.findings.trials import Turned, judged
from cfx_runtime.auditing.findings.whole_picture import sways
from cfx_runtime.auditing.findings.words import errors_not_compared, find
from tests.auditing.simulated import Sample, as_released, gated, sample

CONCEPTS = 20


def of_classes(random, hardness, mix, images, concepts=0, first=0):
    """Each class is there, and has its own looks. Its errors go to class 0 or 1."""
    classes = len(hardness)
    labels = np.r_[np.arange(classes), random.choice(classes, images, p=mix)]
    given = np.where(random.random(len(labels)) < hardness[labels], labels == 0, labels)
    looks = np.random.default_rng(classes).beta(1, 2, (classes, concepts))
    return sample(labels, given, classes, random.random(looks[labels].shape) < looks[labels], first)


def of_labels(random, shares, images, concepts=0, first=0):
    """Label 1 makes label 0 hard, and concept c is the look of label c."""
    truth = random.random((images, len(shares))) < shares
    truth[:2] = [[True], [False]]
    given = truth.copy()
    given[:, 0] ^= random.random(images) < 0.1 + 0.4 * truth[:, 1]
    shows = (
        random.random((images, concepts)) < 0.1 + 0.7 * truth[:, np.arange(concepts) % len(shares)]
    )
    return Sample(truth, given, shows, first + np.arange(images), multi_label=True)


def findings_in(each):
    tally = each.tally()
    common = np.arange(CONCEPTS) % 2 * np.ones((len(tally.names), 1), np.float32)
    return find(tally, common)[0]


@pytest.mark.parametrize("multi_label", [False, True])
def test_at_most_2_in_100_audits_have_a_finding_where_there_is_none(multi_label):
    """With 1,000 trials, a true rate of 3.5% would be caught 199 times in 200."""
    random, alarms = np.random.default_rng(22), 0
    for classes in random.choice([2, 3, 6, 10, 14, 30], 1000):
        if multi_label:
            each = of_labels(
                random,
                random.uniform(0.3, 4, classes).clip(0, classes / 2) / classes,
                250,
                CONCEPTS,
            )
        else:
            hardness, mix = random.beta(1, 3, classes), random.dirichlet(np.ones(classes))
            each = of_classes(random, hardness, mix, 250, CONCEPTS)
        alarms += bool(findings_in(each))
    assert alarms <= 20


@pytest.mark.parametrize("labels", [3, 10, 14])
def test_a_cue_is_still_found_among_many_labels(labels):
    random = np.random.default_rng(labels)
    each = of_labels(random, np.full(labels, 0.2), 1000, CONCEPTS)
    each.shows[:, 5] = cued = random.random(1000) < 0.25
    each.given[cued & (random.random(1000) < 0.6), 2] = True
    assert [(x["concept"], x["predicted"]) for x in findings_in(each)] == [("5", "c2")]
    _, sets, sizes = np.unique(each.truth, axis=0, return_inverse=True, return_counts=True)
    assert errors_not_compared(each.tally()) == (each.truth != each.given)[sizes[sets] == 1].sum()


def overlapping(random, before, now):
    """None, some or most of the baseline's files are audited again."""
    kept = before[random.random(len(before.files)) < random.choice([0, 0.3, 0.9])]
    arrays = (np.r_[vars(kept)[x], vars(now)[x]] for x in ("truth", "given", "shows", "files"))
    return Sample(*arrays, now.multi_label)


def is_called_worse(before, now):
    """A class that has shrunk by half fails the gate too, but says nothing of the model."""
    compared = gated(before, now)
    sizes = {name: x["images"] for name, x in now["classes"].items()}
    has_shrunk = any(2 * sizes.get(name, 0) < x["images"] for name, x in before["classes"].items())
    assert compared["too_little_compared"] or not has_shrunk
    causes = compared["fallen_classes"], compared["fallen_accuracy"], compared["new_findings"]
    return any(causes) or not (compared["passed"] or has_shrunk)


@pytest.mark.parametrize("stored", [dict, as_released])
def test_at_most_5_in_100_gates_fail_an_equally_good_model_on_any_mix_of_classes(stored):
    random, alarms = np.random.default_rng(23), 0
    for trial, classes in enumerate(random.choice([2, 3, 10, 30], 600)):
        hardness, mixes = random.beta(1, 3, classes), random.dirichlet(np.full(classes, 2), 2)
        before = of_classes(random, hardness, mixes[0], 200)
        now = of_classes(random, hardness, mixes[1], 200, first=1000)
        if trial % 3:
            now = overlapping(random, before, now)
        else:  # Another model, on the same files.
            labels = before.truth.argmax(1)
            is_wrong = random.random(len(labels)) < hardness[labels]
            now = sample(labels, np.where(is_wrong, labels == 0, labels), classes)
        alarms += is_called_worse(stored(before.audit()), now.audit())
    assert alarms <= 30


def test_at_most_5_in_100_gates_fail_an_equally_good_model_on_any_mix_of_labels():
    random, alarms = np.random.default_rng(24), 0
    for labels in random.choice([2, 5, 10, 14], 400):
        shares = random.uniform(0.05, 0.3, labels)
        before = of_labels(random, shares, 200)
        shares[[1, random.integers(labels)]] *= 2.5
        now = overlapping(random, before, of_labels(random, shares, 200, first=1000))
        alarms += is_called_worse(before.audit(), now.audit())
    assert alarms <= 20


def with_cues(random, pull, cues=3, first=0):
    """Cue c is on a fifth of the images, and pulls some of them to class c."""
    labels, shows = np.arange(240) % 6, random.random((240, 6)) < 0.2
    given = np.where(random.random(240) < 0.1, random.integers(0, 6, 240), labels)
    for cue in range(cues):
        given[shows[:, cue] & (random.random(240) < pull)] = cue
    return sample(labels, given, 6, shows, first)


def test_a_finding_that_the_baseline_just_missed_seldom_fails_the_gate():
    """Each audit is the baseline of the next: of another model's, or on other files."""
    random = np.random.default_rng(25)
    audits = [with_cues(random, 0.2, first=n // 2 * 1000).audit() for n in range(301)]
    outcomes = [*map(gated, audits, audits[1:])]
    assert sum(bool(x["other_findings"]) for x in outcomes) > 100
    assert sum(not x["passed"] for x in outcomes) <= 15


@pytest.mark.parametrize("first", [0, 1000], ids=["the same files", "other files"])
@pytest.mark.parametrize("seed", range(5))
def test_a_worse_model_fails(seed, first):
    random = np.random.default_rng(seed)
    compared = gated(with_cues(random, 0).audit(), with_cues(random, 0.6, 1, first).audit())
    assert [(x["concept"], x["predicted"]) for x in compared["new_findings"]] == [("0", "c0")]

    hardness, mix = np.full(10, 0.15), np.full(10, 0.1)
    before = of_classes(random, hardness, mix, 500).audit()
    hardness[3] = 0.75
    now = of_classes(random, hardness, mix, 500, first=first).audit()
    assert gated(before, now)["fallen_classes"][0]["class"] == "c3"

    before, now = (of_labels(random, np.full(14, 0.3), 500, first=x) for x in (0, first))
    now.given[random.random(500) < 0.4, 7] = False
    assert gated(before.audit(), now.audit())["fallen_classes"][0]["class"] == "c7"


def of_a_look(random, tried, pull=0.0):
    """Some images are near the boundary, and flip one way, the other or both. `pull` adds more."""
    counts = random.random((tried, 2)) < random.beta(1, 3)
    counts[:, 0] |= random.random(tried) < pull
    return Turned(tried, counts.astype(np.int64))


def looks_that_sway(random, pulls):
    tests = {}
    for n, (shifting, undoing) in enumerate(pulls):
        tests[n, "shifted"] = of_a_look(random, 48, shifting)
        tests[n, "undone"] = of_a_look(random, random.integers(10, 49), undoing)
    trials = judged(tests)
    return [n for n in range(len(pulls)) if sways(trials[n, "shifted"], trials[n, "undone"])]


def test_at_most_2_in_100_audits_find_a_look_that_the_model_ignores():
    random = np.random.default_rng(26)
    alarms = sum(bool(looks_that_sway(random, [(0, 0)] * n)) for n in random.integers(1, 25, 500))
    assert alarms <= 10
    assert sum(looks_that_sway(random, [(0.7, 0)] + [(0, 0)] * 11) == [0] for _ in range(50)) > 40


def with_looks(audit, random, shares):
    """Each look flips its share of the images, and its opposite none."""
    tests = [Turned(48, np.c_[random.random(48) < x, np.zeros(48, int)]) for x in shares]
    same = {"predicted": "c0", "amount": 0.1, "auroc": 0.9}
    adjustments = [
        same | {"control": control, "shifted": trial, "sways": sways(trial, None)}
        for control, trial in judged(dict(zip(CONTROLS, tests, strict=True))).items()
    ]
    return audit | {"adjustments": adjustments}


def test_at_most_5_in_100_gates_fail_a_model_that_leans_on_looks_as_much_as_before():
    random, alarms, caught = np.random.default_rng(27), 0, 0
    for _ in range(300):
        hardness, shares = random.beta(1, 3, 3), random.beta(1, 4, len(CONTROLS))
        before, now = (
            of_classes(random, hardness, np.full(3, 1 / 3), 200, first=x).audit() for x in (0, 1000)
        )
        before = with_looks(before, random, shares)
        alarms += is_called_worse(before, with_looks(now, random, shares))
        shares[0] += 0.5
        caught += bool(gated(before, with_looks(now, random, shares))["grown_adjustments"])
    assert alarms <= 15
    assert caught > 270


def test_at_most_2_in_100_audits_blame_a_site_that_only_has_the_harder_classes():
    random, alarms = np.random.default_rng(28), 0
    for sites in random.choice([2, 5, 40], 500):
        each = of_classes(random, random.beta(1, 3, 4), np.full(4, 0.25), 250)
        mixes, tally = random.dirichlet(np.ones(sites), 4).cumsum(1), each.tally()
        site_of = (random.random((len(each.files), 1)) > mixes[each.truth.argmax(1)]).sum(1)
        cells = {x: {"site": str(y)} for x, y in zip(tally.files, site_of, strict=True)}
        alarms += bool(Groups(["site"], Cases(Path(), [], [], cells=cells), tally).gaps())
    assert alarms <= 10
