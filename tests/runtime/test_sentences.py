"""`sentence`: what the model said comes first, and no part can be read as a verdict."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.answers.changes import Change
from tests.commands import cfx_command

CALLED = "Called malignant (99%). "
ERASED, ADDED = Change("erased", (0, 0, 2, 2), None, 0.4), Change("added", (2, 2, 4, 4), "a", 0.8)


def scan(status="found", **fields):
    known = {"probability": 0.81, "source_probability": 0.99, "steps": 2}
    return cfx.Explanation(cfx.Status(status), "malignant", "benign", 1, 0, **known | fields)


def test_words_follow_what_the_model_said():
    result = scan(concepts=(("dark", -0.4), ("round", 0.2), ("wet", 0.1)))
    change = 'less "dark", more "round" and more "wet"'
    assert result.sentence == f"{CALLED}It would be benign (81%) with {change}."
    assert str(result) == result.sentence
    assert "sentence" not in result.to_dict()
    assert cfx.Explanation.from_dict(result.to_dict()).sentence == result.sentence


def test_an_edit_gives_its_area_whose_pixels_it_has_and_what_it_does_not_show():
    def said(*changes):
        sentence = scan(changes=changes, mask=np.eye(4, dtype=np.float32)).sentence
        return sentence.removeprefix(f"{CALLED}It would be benign (81%) with ")

    lesson = "shows what the model takes for benign, not why it said malignant."
    borrowed, replaced = replace(ERASED, source="b"), replace(ADDED, kind="replaced")
    assert said(ERASED, ERASED) == "25% of the picture erased."
    assert said(ERASED, borrowed) == "25% of the picture erased (filled in from another image)."
    assert said(borrowed, replaced) == (
        "25% of the picture erased or replaced (filled in from other images). "
        f"The filling itself {lesson}"
    )
    assert said(ERASED, ADDED) == (
        "a part erased and 1 patch added from another image, covering 25% of the picture. "
        f"What was added {lesson}"
    )


@pytest.mark.parametrize("options", [{}, {"region": True}])
def test_adjusting_toward_a_class_without_images_blames_nothing_else(options):
    codes = ("no_target_measures",)
    result = scan("stalled", method="adjust", warning_codes=codes, options=options)
    assert "was found: it has no training images to adjust toward. Nothing" in result.sentence


@pytest.mark.parametrize("status", ["step_limit", "time_limit", "stalled", "not_confirmed"])
def test_a_failure_claims_nothing_and_names_no_status(status):
    sentence = scan(status, probability=0.2, concepts=(("dark", -0.4),)).sentence
    assert sentence.startswith(f"{CALLED}No way to benign was found: ")
    assert sentence.endswith(
        'The best attempt, with less "dark", gives benign a probability of 20%.'
    )
    assert "_" not in sentence
    assert "would be" not in sentence


@pytest.mark.parametrize(("mask", "distance"), [(0, None), (1, 0.0), (1, 1 / 255)])
def test_a_failure_that_left_the_picture_as_it_was_has_no_best_attempt(mask, distance):
    edit = {"mask": np.full((4, 4), mask, np.float32), "distance": distance}
    sentence = scan("stalled", probability=0.2, **edit).sentence
    assert sentence.endswith("Nothing was changed, so benign stays at 20%.")


def test_a_failure_names_the_region_and_the_confidence_that_it_was_held_to():
    sentence = scan("step_limit", options={"region": True, "confidence": 0.9}).sentence
    assert "No way to benign at 90% was found inside the region" in sentence
    assert "out of time" in scan("time_limit", options={"region": True}).sentence


def test_certainty_is_never_claimed_or_invented():
    sure = scan(source_probability=0.9999, probability=0.001, changes=(ERASED,)).sentence
    assert sure.startswith("Called malignant (over 99%). It would be benign (under 1%)")
    assert scan(source_probability=None).sentence.startswith("Called malignant. It")
    assert cfx.Explanation("invalid_input", error="bad").sentence == "Not explained: bad"


@pytest.mark.parametrize(
    ("weight", "seen", "reason"),
    [
        (1, "a mane", "already seen here"),
        (1, "grass", "no sign that benign has more"),
        (-1, "a mane", "benign shows as much"),
        (-1, "grass", "not clearly seen here"),
    ],
)
def test_an_ungrounded_word_has_a_reason_that_agrees_with_what_is_seen(weight, seen, reason):
    result = scan(concepts=(("a mane", weight),), ungrounded=("a mane",), seen=((seen, 2.0),))
    assert result.sentence.endswith(f'"a mane" ({reason}).')


def test_a_real_answer_gives_the_models_own_probabilities(mnist_bundle, digits):
    explainer, unsure = cfx.load(mnist_bundle), (digits[3] * 0.6 + digits[5] * 0.4).astype(np.uint8)
    result = explainer.explain(unsure, 8, method="edit")
    before, after = explainer.predict([unsure, result.image])
    assert result.sentence == (
        f"Called {before.argmax()} ({before.max():.0%}). It would be 8 ({after[8]:.0%}) "
        f"with {np.mean(result.mask > 0):.0%} of the picture edited."
    )


def test_a_pipe_gets_the_sentence(mnist_bundle, digits, tmp_path):
    Image.fromarray(digits[3]).save(file := tmp_path / "three.png")
    result = cfx.load(mnist_bundle).explain(file, 8)
    arguments = "explain", mnist_bundle, file, "--target", "8"
    assert cfx_command(*arguments).stdout == f"{file}: {result.sentence}\n"
