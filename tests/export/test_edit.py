"""An edit is the user's own picture, changed inside its mask alone."""

import numpy as np
import pytest
import torch

import cfx_export
import cfx_runtime as cfx
from cfx_export.methods.edit.texture import ordinary_detail
from cfx_training.pixels import to_unit
from tests.explainers import DRIVERS, open_with, other_classes, same_answers, share_found
from tests.server.servers import COUNTEX_BUNDLE
from tests.tiny_runs import shape_cases


@pytest.fixture(scope="module", params=DRIVERS)
def explainer(request, mnist_bundle):
    return open_with(request.param, mnist_bundle)


@pytest.fixture(scope="module")
def asked(test_digits):
    return test_digits[0][:16], other_classes(test_digits[1][:16], 10)


def test_outside_its_mask_an_edit_is_the_input(explainer, asked):
    images, targets = asked
    results = explainer.explain_batch(images, targets, method="edit")
    assert share_found(results) == 1
    assert explainer.predict([each.image for each in results]).argmax(1).tolist() == targets
    for image, result in zip(images, results, strict=True):
        assert (result.mask.shape, result.mask.dtype) == ((28, 28), np.float32)
        assert 0 == result.mask.min() < result.mask.max() <= 1
        assert np.array_equal(result.image[result.mask == 0], image[result.mask == 0])
        assert result.distance == pytest.approx(abs(result.image / 255 - image / 255).sum(), 1e-4)
    redrawn = np.array([each.image for each in explainer.explain_batch(images, targets)])
    assert sum(each.distance for each in results) < 0.7 * abs(redrawn / 255 - images / 255).sum()
    alone = [explainer.explain(*each, method="edit") for each in zip(*asked, strict=True)]
    assert same_answers(alone, results).all()


def test_no_pixel_outside_the_region_changes(explainer, asked):
    (images, targets), random = asked, np.random.default_rng(0)
    regions = random.random((16, 4, 4)).repeat(7, 1).repeat(7, 2) < 0.8
    regions[0] = False
    results = explainer.explain_batch(images, targets, method="edit", region=regions, max_steps=30)
    for image, region, result in zip(images, regions, results, strict=True):
        assert np.array_equal(result.image[~region], image[~region])
        assert not result.mask[~region].any()
    assert results[0].status in ("stalled", "step_limit")
    assert share_found(results) > 0.5


def test_an_image_that_has_the_target_has_an_empty_mask(explainer, digits):
    result = explainer.explain(digits[3], 3, method="edit")
    assert (result.status, result.mask.any()) == ("already_target", False)


@pytest.mark.parametrize(
    "options",
    [
        {"step_rule": "adam", "learning_rate": 0.2, "distance_weight": 0.02},
        {"confidence": 0.9, "radius": 1, "max_steps": 50},
    ],
)
def test_it_takes_claritys_options(mnist_bundle, digits, options):
    explainer = cfx.load(mnist_bundle, "cpu")
    usual, result = (explainer.explain(digits[3], 8, method="edit", **x) for x in ({}, options))
    assert result.status == "found"
    assert result.probability > options.get("confidence", 0.95)
    assert not np.array_equal(result.image, usual.image)


@pytest.mark.parametrize("gradient", ["auto", "analytic"])
def test_it_is_the_default_for_a_users_classifier_with_or_without_its_gradient(tiny, gradient):
    bundle = tiny.export(tiny.users_model.with_suffix(""), f"-{gradient}", gradient=gradient)
    explainer, (images, targets) = cfx.load(bundle, "cpu"), shape_cases(20)
    assert explainer.methods == ["edit", "clarity"]
    found = [each for each in explainer.explain_batch(images, targets) if each.status == "found"]
    said = tiny.cnn(to_unit(torch.tensor(np.array([each.image for each in found])))).argmax(1)
    assert len(found) >= 18
    assert said.tolist() == [each.target_index for each in found]


def test_a_run_of_format_1_gains_it_and_keeps_its_default(tmp_path):
    cfx_export.export(COUNTEX_BUNDLE.with_name("clarity-run"), tmp_path / "bundle")
    assert cfx.load(tmp_path / "bundle").methods == ["clarity", "edit"]


def test_a_filling_keeps_the_texture_and_drops_the_flaw():
    torch.manual_seed(0)
    blurred = torch.full((1, 3, 60, 60), 120.0)
    clean = blurred + 10 + 3 * torch.randn_like(blurred)
    flawed = clean.clone()
    flawed[..., 20:23, 10:40] = 240
    filling = blurred + ordinary_detail(blurred, flawed)
    assert torch.allclose(filling[..., 32:, :], flawed[..., 32:, :], atol=1e-3)
    assert (filling[..., 20:23, 10:40] - 130).abs().max() < 3
