"""An edit is the user's own picture, changed inside its mask alone."""

import numpy as np
import pytest
import torch

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_export.exporting import plan_run
from cfx_export.methods.edit.texture import ordinary_detail
from cfx_export.search.plans import Choices
from cfx_runtime.drivers.loop import LoopDriver
from cfx_training.pixels import to_unit
from cfx_training.runs import read_run
from tests.conftest import ROOT
from tests.explainers import DRIVERS, open_with, same_answers, share_found
from tests.flawed_parts import SPOTS, SpotFinder, spotted
from tests.server.servers import edited_bundle
from tests.shapes import shapes
from tests.tiny_runs import shape_cases

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture(scope="module", params=DRIVERS)
def explainer(request, tiny):
    return open_with(request.param, tiny.baselines)


def test_outside_its_mask_an_edit_is_the_input(explainer):
    images, targets = shape_cases(16)
    results = explainer.explain_batch(images, targets, method="edit")
    assert share_found(results) == 1
    assert explainer.predict([each.image for each in results]).argmax(1).tolist() == targets
    for image, result in zip(images, results, strict=True):
        assert (result.mask.shape, result.mask.dtype) == ((14, 18), np.float32)
        assert 0 <= result.mask.min() < result.mask.max() <= 1
        assert np.array_equal(result.image[result.mask == 0], image[result.mask == 0])
        assert result.distance == pytest.approx(abs(result.image / 255 - image / 255).sum(), 1e-4)
    assert np.mean([each.mask == 0 for each in results]) > 0.1
    redrawn = np.array([each.image for each in explainer.explain_batch(images, targets)])
    assert sum(each.distance for each in results) < abs(redrawn / 255 - images / 255).sum()
    alone = [explainer.explain(*each, method="edit") for each in zip(images, targets, strict=True)]
    assert same_answers(alone, results).all()


def test_no_pixel_outside_the_region_changes(explainer):
    (images, targets), random = shape_cases(16), np.random.default_rng(0)
    regions = random.random((16, 7, 9)).repeat(2, 1).repeat(2, 2) < 0.9
    regions[0] = False
    results = explainer.explain_batch(images, targets, method="edit", region=regions, max_steps=30)
    for image, region, result in zip(images, regions, results, strict=True):
        assert np.array_equal(result.image[~region], image[~region])
        assert not result.mask[~region].any()
    assert results[0].status in ("stalled", "step_limit")
    assert share_found(results) > 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"step_rule": "adam", "learning_rate": 0.2, "distance_weight": 0.02},
        {"confidence": 0.9, "radius": 1, "max_steps": 50},
    ],
)
def test_it_takes_claritys_options(explainer, options):
    (image,), (target,) = shape_cases(1)
    usual, result = (explainer.explain(image, target, method="edit", **x) for x in ({}, options))
    assert result.status == "found"
    assert not np.array_equal(result.image, usual.image)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_run_with_a_classifier_exports_it_as_the_default(version):
    plan = plan_run(read_run(FIXTURES / version / "clarity-run"), Choices())
    assert [*plan.methods][: plan.usual_methods] == ["edit", "clarity"]


def test_the_users_classifier_confirms_an_edit(tiny):
    results = cfx.load(tiny.users_model, "cpu").explain_batch(*shape_cases(20), method="edit")
    found = [each for each in results if each.status == "found"]
    said = tiny.cnn(to_unit(torch.tensor(np.array([each.image for each in found])))).argmax(1)
    assert len(found) >= 18
    assert said.tolist() == [each.target_index for each in found]


def test_a_filling_keeps_the_texture_and_drops_the_flaw():
    torch.manual_seed(0)
    blurred = torch.full((1, 3, 60, 60), 120.0)
    clean = blurred + 10 + 3 * torch.randn_like(blurred)
    flawed = clean.clone()
    flawed[..., 20:23, 10:40] = 240
    filling = blurred + ordinary_detail(blurred, flawed)
    assert torch.allclose(filling[..., 32:, :], flawed[..., 32:, :], atol=1e-3)
    assert (filling[..., 20:23, 10:40] - 130).abs().max() < 3


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_stored_bundle_adds_removes_or_exchanges_a_flaw(tiny, driver):
    explainer, (images, labels) = open_with(driver, tiny.marks), spotted(18, seed=1)
    targets = (labels + np.arange(18) // 9 + 1) % 3
    results = explainer.explain_batch(images, targets)
    assert share_found(results) == 1
    for image, target, result in zip(images, targets, results, strict=True):
        grey = result.image.mean(2) - np.median(image)
        spots = [np.argwhere(sign * grey > 60) for sign in (1, -1)]
        assert [len(spot) for spot in spots] == [9 * (target == 1), 9 * (target == 2)]
        assert all((np.ptp(spot, axis=0) == 2).all() for spot in spots if len(spot))
    alone = [explainer.explain(*each) for each in zip(images, targets, strict=True)]
    assert same_answers(alone, results).all()


@pytest.mark.parametrize("is_format_2", [False, True])
def test_an_edit_says_when_it_has_pasted_another_images_pixels(tiny, tmp_path, is_format_2):
    def as_stored_before(manifest):
        manifest["format_version"] = 2
        del manifest["methods"]["edit"]["added_column"]

    bundle = (
        edited_bundle(tiny.marks, tmp_path / "b", as_stored_before) if is_format_2 else tiny.marks
    )
    (images, labels), targets = spotted(9, seed=1), np.arange(9) // 3
    for label, result in zip(labels, cfx.load(bundle).explain_batch(images, targets), strict=True):
        is_pasted = result.target_index not in (0, label)
        assert [change.kind for change in result.changes] == ["added"] * is_pasted
        assert ("from another image" in result.sentence) == is_pasted
        for change in result.changes:
            left, top, right, bottom = change.box
            spot = abs(result.image.mean(2) - np.median(result.image)) > 60
            assert spot[top:bottom, left:right].sum() == 9
            assert change.source is not None


def test_a_flaw_is_added_within_the_region_or_not_at_all(tiny):
    images, regions = spotted(24, seed=1)[0][::3], np.zeros((8, 24, 30), bool)
    for region, (y, x) in zip(
        regions, np.random.default_rng(0).integers(0, 19, (8, 2)), strict=True
    ):
        region[y : y + 5, x : x + 5] = True
    regions[0] = np.indices((24, 30)).sum(0) % 4 == 0
    speckled, *results = cfx.load(tiny.marks).explain_batch(images, "dark", region=regions)
    assert speckled.status == "stalled"
    assert share_found(results) == 1
    for image, region, result in zip(images[1:], regions[1:], results, strict=True):
        assert np.array_equal(result.image[~region], image[~region])


def test_an_export_keeps_no_piece_of_an_image_and_still_mends_a_flaw(tmp_path):
    model = {"factory": SpotFinder(), "height": 24, "width": 30, "classes": SPOTS}
    cfx_training.train_clarity(spotted(150), tmp_path / "run", classifier=model, epochs=4)
    cfx_export.export(tmp_path / "run", tmp_path / "bundle", methods=["edit"])
    explainer, (images, labels) = cfx.load(tmp_path / "bundle"), spotted(9, seed=1)
    assert share_found(explainer.explain_batch(images[labels > 0], "pass")) == 1
    added = explainer.explain(images[0], "dark", max_steps=20)
    assert added.status != "found"
    assert added.changes == ()


def test_photographs_that_the_ensemble_can_tell_apart_are_edited_by_default(tmp_path):
    """Their first filling is the input but for rounding errors, which must not steer the pull."""
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    images = random.normal(90, 4, (200, 16, 16, 3))
    images[labels == 1, :8] += 80
    images = images.astype(np.uint8)
    cfx_training.train_clarity((images, labels), tmp_path / "run", epochs=10)
    cfx_export.export(tmp_path / "run", tmp_path / "bundle")
    results = cfx.load(tmp_path / "bundle").explain_batch(images[:6])
    assert share_found(results) == 1
    for image, label, result in zip(images, labels, results, strict=False):
        change = result.image.astype(int) - image
        assert result.mask.any()
        assert change[:8].mean() * (1 - 2 * label) > 10


def test_a_batch_of_large_pictures_takes_no_step_for_an_edit_that_has_ended(tmp_path, monkeypatch):
    images, labels = shapes(60, 56, 56)
    cfx_training.train_clarity((images, labels), tmp_path / "run", epochs=1)
    cfx_export.export(tmp_path / "run", tmp_path / "bundle", methods=["edit"])
    explainer, limits = cfx.load(tmp_path / "bundle", "cpu"), [1, 6, 3]
    monkeypatch.delattr(LoopDriver, "_advance")  # It steps all of a batch's rows together.
    results = explainer.explain_batch(images[:3], max_steps=limits)
    for image, limit, result in zip(images, limits, results, strict=False):
        alone = explainer.explain(image, max_steps=limit)
        assert (result.status, result.steps) == (alone.status, alone.steps)
        assert np.array_equal(result.image, alone.image)
