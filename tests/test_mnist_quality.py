"""The shipped bundle, on 1,000 real test digits with random other targets."""

import numpy as np
import pytest
import torch

import cfx_runtime as cfx
from tests.cnn import as_input, small_cnn, train_cnn
from tests.explainers import other_classes, share_found


@pytest.fixture(scope="module")
def explainer(mnist_bundle):
    return cfx.load(mnist_bundle, device="cpu")


@pytest.fixture(scope="module")
def results(explainer, test_digits):
    images, _ = test_digits
    return explainer.explain_batch(images, other_classes(explainer.predict(images).argmax(1), 10))


@pytest.fixture(scope="module")
def judge(mnist):
    torch.manual_seed(0)
    return train_cnn(small_cnn(), mnist.train.images, mnist.train.labels)


def test_the_ensemble_is_accurate(explainer, test_digits):
    images, labels = test_digits
    print("accuracy", accuracy := (explainer.predict(images).argmax(1) == labels).mean())
    assert accuracy >= 0.98


def test_nearly_every_search_succeeds_in_a_few_steps(results):
    steps = np.median([result.steps for result in results])
    print("found", share_found(results), "median steps", steps)
    assert share_found(results) >= 0.995
    assert steps <= 6


def test_a_separate_cnn_sees_the_target(results, judge):
    found = [result for result in results if result.status == "found"]
    seen = judge(as_input([result.image for result in found])).argmax(1).numpy()
    print("agreement", agreement := (seen == [result.target_index for result in found]).mean())
    assert agreement >= 0.99


def test_edits_are_small_and_convince_a_separate_cnn(explainer, test_digits, results, judge):
    images, targets = test_digits[0], [result.target_index for result in results]
    edits = explainer.explain_batch(images, targets, method="edit")
    pictures = np.array([edit.image for edit in edits])
    distance = abs(pictures / 255 - images / 255).sum((1, 2)).mean()
    agreement = (judge(as_input(pictures)).argmax(1).numpy() == targets).mean()
    print("found", share_found(edits), "L1", distance, "agreement", agreement)
    assert share_found(edits) >= 0.99
    assert distance <= 60
    assert agreement >= 0.97


def test_the_adaptive_rule_moves_less_than_adam(explainer, test_digits, results):
    targets = [result.target_index for result in results]
    adam = explainer.explain_batch(test_digits[0], targets, step_rule="adam")
    ours, theirs = (np.mean([result.distance for result in each]) for each in (results, adam))
    print("L1", ours, "Adam", theirs, share_found(adam), np.median([r.steps for r in adam]))
    assert ours < theirs
