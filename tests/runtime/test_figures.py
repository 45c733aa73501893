"""`figure()`, and what a notebook shows."""

import copy
import dataclasses
import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime import explainer as explaining
from cfx_runtime.answers.changes import Change
from cfx_runtime.answers.explanation import with_warning
from cfx_runtime.drawing import strips
from cfx_runtime.drawing.whole_pictures import ADDED, ALLOWED, CHANGED, Outline, WholePicture
from cfx_runtime.inputs.images import USUAL_READING
from cfx_runtime.warning_codes import SEVERAL_PAGES
from tests.test_stored_formats import FIXTURES
from tests.tiny_runs import shape_cases

WORDS = FIXTURES / "v2" / "countex-bundle"


@pytest.fixture
def drawn(monkeypatch):
    """Draws a figure, and gives its panels by name and all of its text."""
    calls, strip, write = [], strips.strip, strips.write
    monkeypatch.setattr(strips, "strip", lambda *x: calls.append(x[2]) or strip(*x))
    monkeypatch.setattr(strips, "write", lambda *x: calls.append(x[2]) or write(*x))

    def draw(result, *image):
        calls.clear()
        assert isinstance(result.figure(*image), Image.Image)
        return {x.name: np.asarray(x.picture) for x in calls[0]}, " ".join(calls[1:])

    return draw


def shows(panel, pixels):
    enlarged = Image.fromarray(pixels).convert("RGB").resize(panel.shape[1::-1], Image.NEAREST)
    return np.array_equal(panel, enlarged)


def has(panel, colour):
    return (panel == colour).all(2).any()


def test_an_edit_stands_beside_the_untouched_image_under_its_sentence(mnist_bundle, digits, drawn):
    region = np.ones((28, 28), bool)
    region[:, 20:] = False
    result = cfx.load(mnist_bundle).explain(digits[3], 8, method="edit", region=region)
    panels, text = drawn(result)
    assert text.startswith(result.sentence)
    assert shows(panels["original"], digits[3])
    assert shows(panels["counterfactual"], result.image)
    assert has(marked := panels["where it changes"], CHANGED)
    assert np.flatnonzero((marked == ALLOWED).all(2).any(0)).tolist() == [158, 159]
    assert "green: allowed to change orange: edited" in text


def test_every_map_has_the_untouched_image_beside_it(drawn):
    images, targets = shape_cases(8)
    results = cfx.load(WORDS).explain_batch(images, targets, maps=True)
    image, result = next(x for x in zip(images, results, strict=True) if x[1].maps)
    panels, text = drawn(result)
    assert [*panels][:2] == ["original", f'where: "{next(iter(result.maps))}"']
    assert shows(panels["original"], image)
    assert all(f"{weight:+#.2g} {name}" in text for name, weight in result.concepts)


def test_a_figure_has_every_map_and_says_how_far_to_trust_them(drawn):
    names = ["grass", "mane", "legs", "tail", "striped"]
    maps = dict.fromkeys(names, np.eye(8, dtype=np.float32))
    concepts = tuple((name, -0.5) for name in names)
    result = cfx.Explanation(cfx.Status.FOUND, "zebra", "horse", concepts=concepts, maps=maps)
    panels, text = drawn(result, np.zeros((8, 8), np.uint8))
    assert [*panels][1:] == [f'where: "{name}"' for name in names]
    for caveat in ("Do not rely on it for a part", "no picture was edited", "model's own scores"):
        assert caveat in text


@pytest.mark.parametrize("is_border", [True, False])
def test_the_tint_tells_an_area_from_the_rest_with_the_same_outline(is_border):
    (border := np.ones((28, 28), bool))[8:20, 8:20] = False
    whole = WholePicture(np.full((28, 28), 90, np.uint8), None, 224, USUAL_READING)
    tinted = np.asarray(whole.tinted([Outline(border == is_border, CHANGED)]), int)
    is_orange = tinted[..., 0] - tinted[..., 2] > 60
    assert (is_orange[10, 10], is_orange[112, 112]) == (is_border, not is_border)
    assert (tinted[~is_orange] == 90).all()


@pytest.mark.parametrize(("paper", "ink"), [(0, 255), (255, 0)])
def test_a_difference_lies_over_the_pale_picture(paper, ink):
    before = np.array([[paper, paper, paper, ink, ink]], np.uint8)
    after = np.array([[paper, paper, ink, paper, ink]], np.uint8)
    blank, _, added, removed, kept = strips.difference(after, before)[0].astype(int)
    assert (np.ptp(blank), np.ptp(kept), blank[0] - kept[0] > 30) == (0, 0, True)
    assert (added[0] > added[2], removed[0] > removed[2]) == (ink > paper, ink < paper)


def test_a_failure_is_framed_as_no_answer_and_shows_only_what_it_changed(
    mnist_bundle, digits, drawn
):
    def in_a_square(start, end):
        (region := np.zeros((28, 28), bool))[start:end, start:end] = True
        return cfx.load(mnist_bundle).explain(digits[3], 8, method="edit", region=region)

    def red_rows(result):
        return (np.asarray(result.figure()) == (202, 58, 44)).all(2).sum(1).max()

    tried, found = in_a_square(8, 12), in_a_square(0, 28)
    assert "best attempt: not an answer" in drawn(tried)[0]
    assert red_rows(found) < strips.PANEL_SIDE <= red_rows(tried)
    unchanged = in_a_square(0, 3)
    assert [*drawn(unchanged)[0]] == ["original", "the region"]
    assert drawn(cfx.Explanation.from_dict(unchanged.to_dict()))[0] == {}


def test_the_figure_outlasts_the_input_and_a_pickle_and_a_notebook_shows_it(mnist_bundle, digits):
    frame = digits[3].copy()
    result = cfx.load(mnist_bundle).explain(frame, 8)
    expected, frame[:] = result.figure(digits[3]), 0
    for each in (result, copy.copy(result), pickle.loads(pickle.dumps(result))):
        assert np.array_equal(Image.open(io.BytesIO(each._repr_png_())), expected)
    assert len(pickle.dumps(result)) < 5000


def test_the_input_is_in_no_stored_form_and_a_stored_answer_draws_what_it_has(drawn):
    explainer, (images, targets) = cfx.load(WORDS), shape_cases(1)
    result = explainer.explain(images[0], targets[0])
    assert vars(result).keys() == json.loads(json.dumps(dataclasses.asdict(result))).keys()
    stored = cfx.Explanation.from_dict(result.to_dict())
    panels, text = drawn(stored)
    assert (panels, text.startswith(result.sentence)) == ({}, True)
    assert stored.figure(images[0]) == result.figure()
    assert drawn(explainer.explain_batch([b"junk"], on_error="return")[0])[1].startswith("Not exp")


def test_what_was_added_has_its_own_colour_and_names_its_source(drawn):
    mask = np.zeros((28, 28), np.float32)
    mask[2:6, 2:6] = mask[20:24, 20:24] = 1
    steps = Change("erased", (2, 2, 6, 6), None, 0.3), Change("added", (20, 20, 24, 24), "b/4", 0.8)
    picture = {"image": np.zeros((28, 28), np.uint8), "mask": mask, "changes": steps}
    panels, text = drawn(cfx.Explanation(cfx.Status.FOUND, "a", "b", probability=0.8, **picture))
    halves = np.split(panels["where it changed"], 2)
    assert [(has(x, CHANGED), has(x, ADDED)) for x in halves] == [(True, False), (False, True)]
    assert "1. Erased a place, filled from elsewhere in this image: b is then at 30%." in text
    assert "2. Added a patch from the training image b/4: b is then at 80%." in text


def test_a_place_that_was_replaced_is_never_called_erased(drawn):
    step = Change("replaced", (0, 0, 8, 8), "0fe8d06cf597", 0.8)
    picture = {"image": np.zeros((8, 8), np.uint8), "mask": np.eye(8), "changes": (step,)}
    _, text = drawn(cfx.Explanation(cfx.Status.FOUND, "a", "b", probability=0.8, **picture))
    for words in ("of the picture replaced", "orange: replaced", "1. Replaced a place"):
        assert words in text
    assert "erased" not in text.lower()


def test_a_warning_added_later_keeps_the_image_and_is_drawn_whole(drawn):
    (result,) = with_warning([cfx.load(WORDS).explain(shape_cases(1)[0][0])], [0], SEVERAL_PAGES)
    panels, text = drawn(result)
    assert "original" in panels
    assert text.endswith(f"Warning: {result.warnings[-1]}")


def test_a_stretched_image_gets_its_proportions_back(mnist_bundle, digits, drawn):
    panels, _ = drawn(cfx.load(mnist_bundle).explain(digits[3].repeat(2, 1), 8))
    assert {panel.shape for panel in panels.values()} == {(112, 224, 3)}


def test_a_long_batch_in_words_keeps_only_its_first_images(monkeypatch, drawn):
    monkeypatch.setattr(explaining, "_MOST_BYTES_FOR_FIGURES", 10_000)
    results = cfx.load(WORDS).explain_batch(*shape_cases(600))
    assert ["original" in drawn(results[n])[0] for n in (0, -1)] == [True, False]
