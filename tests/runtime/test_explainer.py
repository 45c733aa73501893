"""Behaviour that both drivers must show."""

import dataclasses
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cfx_runtime as cfx
from tests.explainers import DRIVERS, open_with, other_classes, same_answers


@pytest.fixture(scope="module", params=DRIVERS)
def explainer(request, mnist_bundle):
    return open_with(request.param, mnist_bundle)


@pytest.fixture(scope="module")
def cases(digits):
    sources = np.arange(70) % 10
    return digits[sources], other_classes(sources, 10)


def test_a_found_picture_is_classified_as_the_target(explainer, digits):
    result = explainer.explain(digits[3], target=8)
    assert (result.status, result.source, result.target) == (cfx.Status.FOUND, "3", "8")
    assert (result.image.shape, result.image.dtype, result.concepts) == ((28, 28), np.uint8, ())
    probabilities = explainer.predict([result.image])[0]
    assert probabilities.argmax() == 8
    assert probabilities[8] == pytest.approx(result.probability, abs=1e-5)


def test_an_image_unlike_the_training_images_carries_a_warning(explainer, test_digits):
    images = test_digits[0][:200]
    assert not any(result.warnings for result in explainer.explain_batch(images))
    for result in explainer.explain_batch(255 - images):
        assert "cannot reconstruct" in result.warnings[0]


def test_no_target_means_the_runner_up(explainer, digits):
    runners_up = explainer.predict(digits).argsort(1)[:, -2].tolist()
    assert [result.target_index for result in explainer.explain_batch(digits)] == runners_up


def test_an_image_that_has_the_target_comes_back_unchanged(explainer, digits):
    result = explainer.explain(digits[3], target="3", confidence=0.99999)
    assert (result.status, result.steps, result.distance) == ("already_target", 0, 0)
    assert np.array_equal(result.image, digits[3])
    assert not np.shares_memory(result.image, digits)
    assert result.probability == pytest.approx(explainer.predict(digits)[3, 3], abs=1e-5)


@pytest.mark.parametrize("max_steps", [0, 1, 7, 8, 9, 17, 200])
def test_the_step_limit_is_exact(explainer, digits, max_steps):
    result = explainer.explain(digits[3], 8, max_steps=max_steps, radius=0.001)
    assert (result.status, result.steps) == ("step_limit", max_steps)


def test_a_search_that_needs_all_its_steps_is_found(explainer, digits):
    steps = explainer.explain(digits[3], 8).steps
    assert explainer.explain(digits[3], 8, max_steps=steps).status == "found"
    assert explainer.explain(digits[3], 8, max_steps=steps - 1).status == "step_limit"


def test_no_steps_give_the_reconstruction(explainer, digits):
    result = explainer.explain(digits[3], 8, max_steps=0)
    assert np.abs(result.image.astype(int) - explainer.reconstruct(digits)[3]).max() <= 1


def test_a_failed_search_returns_its_best_attempt_and_not_its_last(explainer, digits):
    # So heavy a pull toward the start makes every step after the first a worse one.
    options = {"step_rule": "sgd", "learning_rate": 0.01, "distance_weight": 1e30 / 2}
    result = explainer.explain(digits[3], 8, max_steps=3, **options)
    assert result.status != "found"
    assert result.distance < 10


def test_an_overflow_stalls(explainer, digits):
    options = {"step_rule": "sgd", "learning_rate": 1e29, "distance_weight": 1e29}
    results = explainer.explain_batch(digits, 8, confidence=0.9999999, **options)
    assert "stalled" in {result.status for result in results}
    assert all(json.dumps(result.to_dict(), allow_nan=False) for result in results)


def test_time_runs_out(explainer, digits):
    slow = {"radius": 1e-6, "max_steps": 100_000}
    assert explainer.explain(digits[3], 8, time_limit=0).status == "time_limit"
    result = explainer.explain(digits[3], 8, time_limit=0.05, **slow)
    assert result.status == "time_limit"
    assert result.steps < 100_000


def test_an_unconfirmed_answer_is_never_found(explainer, cases):
    results = explainer.explain_batch(*cases, step_rule="adam", confidence=0.2)
    seen = explainer.predict([result.image for result in results]).argmax(1)
    assert {result.status for result in results} == {"found", "not_confirmed"}
    for result, label in zip(results, seen, strict=True):
        assert (result.status == "found") == (label == result.target_index)


def test_the_default_rule_goes_on_from_an_unconfirmed_answer(explainer, cases):
    results = explainer.explain_batch(*cases, confidence=0.05)
    assert {result.status for result in results} == {"found"}
    assert explainer.predict([result.image for result in results]).argmax(1).tolist() == cases[1]
    capped = explainer.explain_batch(*cases, confidence=0.05, max_steps=2)
    assert max(result.steps for result in capped) == 2
    assert "not_confirmed" in {result.status for result in capped}


@pytest.mark.parametrize("rule", ["adaptive", "adam"])
def test_an_answer_does_not_depend_on_its_batch(explainer, cases, rule):
    images, targets = cases
    alone = [explainer.explain(*case, step_rule=rule) for case in zip(*cases, strict=True)]
    random = np.random.default_rng(0)
    for size in (2, 4, 5, 17, 300):
        rows = random.integers(len(images), size=size)
        together = explainer.explain_batch(images[rows], np.array(targets)[rows], step_rule=rule)
        assert same_answers(together, [alone[row] for row in rows]).all()


def test_an_answer_does_not_depend_on_its_thread(explainer, cases):
    expected = list(map(explainer.explain, *cases))
    with ThreadPoolExecutor(8) as pool:
        assert same_answers([*pool.map(explainer.explain, *cases)], expected).all()


@pytest.mark.parametrize("rule", ["adaptive", "adam", "sgd"])
def test_the_two_lowerings_agree(mnist_bundle, cases, rule):
    loop, bound = (
        open_with(driver, mnist_bundle).explain_batch(*cases, step_rule=rule, max_steps=60)
        for driver in DRIVERS
    )
    assert same_answers(loop, bound).all()


def test_a_result_survives_later_calls(explainer, digits):
    result, probabilities = explainer.explain(digits[3], 8), explainer.predict(digits[:1])
    before = result.image.copy(), probabilities.copy()
    explainer.explain(digits[0], 1)
    explainer.predict(digits[1:2])
    assert np.array_equal(result.image, before[0])
    assert np.array_equal(probabilities, before[1])
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.steps = 0


def test_warming_up_changes_no_answer(explainer, cases):
    before = explainer.explain_batch(*cases)
    explainer.warm_up(70)
    assert same_answers(explainer.explain_batch(*cases), before).all()


def test_bad_rows_are_returned_in_place_or_raised(explainer, digits):
    images, targets = [digits[1], b"junk", digits[2], digits[4]], [7, 7, "nope", 7]
    results = explainer.explain_batch(images, targets, on_error="return")
    assert [r.status for r in results] == ["found", "invalid_input", "invalid_input", "found"]
    assert "nope" in results[2].error
    assert results[3].source == "4"
    with pytest.raises(ValueError, match="item 1: cannot read"):
        explainer.explain_batch(images, targets)


def test_empty_batches_give_empty_results(explainer):
    assert explainer.explain_batch([]) == []
    assert explainer.predict([]).shape == (0, 10)
    assert explainer.reconstruct([]).shape == (0, 28, 28)


def test_an_idle_explainer_uses_no_cpu(explainer, cases):
    explainer.explain_batch(*cases)
    time.sleep(0.05)
    started = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - started < 0.03


def test_debug_logging_tells_the_device_the_graphs_and_each_outcome(mnist_bundle, digits, caplog):
    cfx.load(mnist_bundle, "cpu").explain(digits[3], 8)
    assert not caplog.messages
    caplog.set_level("DEBUG", "cfx_runtime")
    cfx.load(mnist_bundle, "cpu").explain_batch(digits[3:5], [8, 4])
    for words in ("on cpu", "opened clarity-finish.onnx", "3 to 8: found", "4 to 4: already"):
        assert words in caplog.text


@pytest.mark.parametrize("radius", [2, 0.3, 0.05])
def test_a_time_limit_that_is_not_reached_changes_no_answer(explainer, digits, radius):
    free, limited = (
        explainer.explain(digits[3], 8, radius=radius, time_limit=x) for x in (None, 99)
    )
    assert free.status == "found"
    assert same_answers([free], [limited]).all()
