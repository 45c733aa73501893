"""Clarity with `--classifier`: the user's model gives the source and confirms the answer."""

import numpy as np
import pytest
import torch

import cfx_runtime as cfx
from cfx_training.pixels import to_unit
from tests.explainers import DRIVERS, open_with, share_found
from tests.tiny_runs import shape_cases


def probabilities(model, images):
    return model(to_unit(torch.tensor(np.array(images)))).softmax(1).numpy()


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("name", ["users_model", "onnx_model"])
def test_found_means_that_the_users_model_gives_the_target(tiny, name, driver):
    explainer, (images, targets) = open_with(driver, getattr(tiny, name)), shape_cases(30)
    assert explainer.predict(images) == pytest.approx(probabilities(tiny.cnn, images), abs=1e-4)
    # So low a confidence stops the ensemble early, and leaves the rest to the fallback.
    results = explainer.explain_batch(images, targets, confidence=0.1)
    said = probabilities(tiny.cnn, [result.image for result in results]).argmax(1)
    assert (said == targets).tolist() == [result.status == "found" for result in results]
    assert share_found(results) >= 0.9


def test_without_steps_to_spare_an_answer_stays_unconfirmed(tiny):
    results = cfx.load(tiny.users_model).explain_batch(
        *shape_cases(30), confidence=1e-9, max_steps=0
    )
    assert "not_confirmed" in {result.status for result in results}
    assert share_found(results) < 0.1
