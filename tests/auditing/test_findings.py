"""Findings, on made-up concept scores whose causes are known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cfx_runtime import Explanation, Status
from cfx_runtime.auditing.collecting.observing import Observation
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings.words import find
from cfx_runtime.bundle.reading import read_manifest

CLASSES, CONCEPTS = 6, 40
LABELS = np.arange(240) % CLASSES
MANIFEST = replace(
    read_manifest(Path(__file__).parents[1] / "fixtures/v2/countex-bundle")[1],
    classes=tuple(f"class {index}" for index in range(CLASSES)),
)
METHOD = replace(MANIFEST.methods["countex"], concepts=tuple(map(str, range(CONCEPTS))))


def findings(predicted, scores, prevalence, answer=()):
    tally, names = Tally(MANIFEST, METHOD, Path()), MANIFEST.classes
    for image, (label, source) in enumerate(zip(LABELS.tolist(), predicted.tolist(), strict=True)):
        pairs = [*zip(METHOD.concepts, scores[image].tolist(), strict=True)]
        result = Explanation(
            status=Status.FOUND if label != source else Status.ALREADY_TARGET,
            **{"source": names[source], "source_index": source},
            **{"target": names[label], "target_index": label},
            concepts=answer,
            seen=[pair for pair in pairs if pair[1] > 1.2],
            faint=[pair for pair in pairs if 0.7 < pair[1] <= 1.2],
        )
        tally.add(Observation(str(image), (label,), [result]))
    return find(tally, prevalence)[0]


def world(seed):
    """Each class has its own looks. Class 0 is hard, and its errors are all called class 1."""
    random = np.random.default_rng(seed)
    looks = random.normal(0, 1, (CLASSES, CONCEPTS))
    scores = looks[LABELS] + random.normal(0, 0.7, (len(LABELS), CONCEPTS))
    predicted = np.where(
        random.random(len(LABELS)) < 0.2, random.integers(0, 3, len(LABELS)), LABELS
    )
    predicted[(LABELS == 0) & (random.random(len(LABELS)) < 0.6)] = 1
    return random, predicted, scores, (looks > 1).astype(np.float32)


def with_cue(seed, strength=3.0, pull=0.6):
    """Concept 7 is on a third of the images, and pulls some of them to class 5."""
    random, predicted, scores, prevalence = world(seed)
    cued = random.random(len(LABELS)) < 1 / 3
    scores[:, 7] = cued * strength + random.normal(0, 0.1, len(LABELS))
    predicted[cued & (random.random(len(LABELS)) < pull)] = 5
    prevalence[:, 7] = np.arange(CLASSES) == 5
    return random, predicted, scores, prevalence, cued


@pytest.mark.parametrize("seed", range(5))
def test_a_cue_comes_first_with_its_own_errors_and_rates(seed):
    _, predicted, scores, prevalence, cued = with_cue(seed)
    first, others = findings(predicted, scores, prevalence)[0], LABELS != 5
    assert (first["concept"], first["predicted"]) == ("7", "class 5")
    assert sorted(map(int, first["files"])) == [*np.flatnonzero(cued & others & (predicted == 5))]
    assert first["with_concept"]["rate"] == (predicted == 5)[cued & others].mean()
    assert (first["without_concept"]["count"], first["training_share"]) == (0, 1)
    assert first["without_concept"]["of"] == (~cued & others).sum()


def test_a_trace_counts_only_of_what_the_class_showed_in_training():
    _, predicted, scores, prevalence, _ = with_cue(0, strength=0.95)
    first = findings(predicted, scores, prevalence)[0]
    assert (first["concept"], first["counts_traces"]) == ("7", True)
    assert "7" not in [each["concept"] for each in findings(predicted, scores, prevalence * 0)]


def test_two_names_for_one_cue_are_one_finding_and_two_cues_are_two():
    random, predicted, scores, prevalence, cued = with_cue(1)
    scores[:, 8] = scores[:, 7] * 0.6
    scores[:, 9] = 3 * (second := ~cued & (random.random(len(LABELS)) < 0.15))
    predicted[second] = 5
    found = [x for x in findings(predicted, scores, prevalence) if x["predicted"] == "class 5"]
    assert {x["concept"]: x["other_names"] for x in found} == {"7": ["8"], "9": []}
    assert found[0]["count"] > found[1]["count"]
    assert not {*found[0]["files"]} & {*found[1]["files"]}


def test_the_answers_settle_a_close_name_and_say_what_the_errors_lack():
    _, predicted, scores, prevalence, _ = with_cue(2)
    scores[:, 8] = scores[:, 7] * 0.9
    plain, told = (
        findings(predicted, scores, prevalence, x)[0] for x in ((), (("8", -1), ("2", 1)))
    )
    assert [(x["concept"], x["lacking"]) for x in (plain, told)] == [("7", None), ("8", "2")]
