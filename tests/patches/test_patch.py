"""The method `patch`, on plates with a spot, against the model itself in PyTorch."""

import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import cfx_runtime as cfx
from tests.commands import cfx_command, succeeded
from tests.explainers import DRIVERS, open_with
from tests.flawed_parts import SPOTS, source_of, spot_cnn, spotted
from tests.onnx_files import as_input
from tests.server.servers import edited_bundle
from tests.shapes import shapes

IMAGES, LABELS = spotted(18, seed=5)
FLAWED, SOUND = IMAGES[LABELS > 0], IMAGES[LABELS == 0]


@pytest.fixture(scope="module")
def explainer(tiny):
    return cfx.load(tiny.patches, device="cpu")


def spot_in(image):
    return np.abs(image.mean(2) - np.median(image)) > 50


def assert_true_of_the_model(result, image):
    probabilities = spot_cnn()(as_input([result.image]))[0].softmax(0)
    assert result.probability == pytest.approx(float(probabilities[result.target_index]), abs=1e-5)
    assert result.status != "found" or probabilities.argmax() == result.target_index
    assert np.array_equal(result.image[result.mask == 0], image[result.mask == 0])
    assert result.distance == pytest.approx(np.abs(result.image / 255 - image / 255).sum())
    boxed = np.zeros(result.mask.shape, bool)
    for left, top, right, bottom in (change.box for change in result.changes):
        boxed[top:bottom, left:right] = True
    assert not result.mask[~boxed].any()
    assert not result.changes or result.changes[-1].probability == result.probability


def test_a_flaw_is_erased_whole_and_the_place_looks_like_the_rest(explainer):
    for image, result in zip(FLAWED, explainer.explain_batch(FLAWED, "pass"), strict=True):
        assert_true_of_the_model(result, image)
        assert (result.status, [change.kind for change in result.changes]) == ("found", ["erased"])
        assert np.abs(result.image - np.median(image)).max() < 25
        assert result.mask[spot_in(image)].min() == 1
        assert (result.mask > 0).mean() < 0.15
        assert f"{(result.mask > 0).mean():.0%} of the picture erased" in str(result)


def test_a_flaw_is_added_from_a_training_image_that_has_one(explainer):
    for image, result in zip(SOUND, explainer.explain_batch(SOUND, "dark"), strict=True):
        assert_true_of_the_model(result, image)
        (change,) = result.changes
        assert (result.status, change.kind) == ("found", "added")
        assert change.source in map(source_of, spotted(150)[0][2::3])
        assert "1 patch added from another image" in result.sentence


def test_the_old_flaw_is_erased_before_another_is_added(explainer):
    result = explainer.explain(image := IMAGES[LABELS == 1][0], "dark")
    assert_true_of_the_model(result, image)
    assert [change.kind for change in result.changes] == ["erased", "added"]
    assert result.image.max() < 170


def test_erasing_never_brings_in_the_flaw_of_another_image(explainer):
    for result in explainer.explain_batch(SOUND, "dark", add=False):
        assert result.status == "stalled"
        assert not spot_in(result.image).any()
        assert "added" not in [change.kind for change in result.changes]


@pytest.mark.parametrize("seed", range(4))
def test_nothing_changes_outside_the_region(explainer, seed):
    random = np.random.default_rng(seed)
    regions = random.random((len(IMAGES), 4, 5)).repeat(6, 1).repeat(6, 2) < 0.6
    results = explainer.explain_batch(IMAGES, random.integers(3, size=18), region=regions)
    for image, region, result in zip(IMAGES, regions, results, strict=True):
        assert_true_of_the_model(result, image)
        assert not result.mask[~region].any()
    assert "found" in [result.status for result in results]


def test_a_region_without_the_flaw_or_with_nothing_gives_no_answer(explainer):
    for region in (~spot_in(FLAWED[0]), np.zeros((24, 30), bool)):
        assert explainer.explain(FLAWED[0], "pass", region=region, add=False).status == "stalled"


def test_the_limits_end_a_search_and_say_so(explainer):
    for status, limit in (("step_limit", {"max_steps": 0}), ("time_limit", {"time_limit": 0})):
        result = explainer.explain(FLAWED[0], "pass", **limit)
        assert (result.status, result.steps, result.changes) == (status, 0, ())
        assert np.array_equal(result.image, FLAWED[0])
    assert explainer.explain(SOUND[0], "pass").status == "already_target"


def test_found_means_the_confidence_that_was_asked_for(explainer):
    assert explainer.explain(FLAWED[0], "pass", confidence=0.99).probability > 0.99
    assert explainer.explain(FLAWED[0], "pass", confidence=1 - 1e-9).status != "found"


@pytest.mark.parametrize("driver", DRIVERS)
def test_an_answer_is_the_same_alone_in_a_batch_and_on_either_driver(explainer, tiny, driver):
    targets = ((LABELS + 1) % 3).tolist()
    together = open_with(driver, tiny.patches).explain_batch(IMAGES, targets)
    for image, target, result in zip(IMAGES, targets, together, strict=True):
        assert np.array_equal(explainer.explain(image, target).image, result.image)


def test_evidence_is_on_the_flaw_for_its_class_and_not_for_another(explainer):
    for image in FLAWED:
        own, other = explainer.evidence(image), explainer.evidence(image, "pass")
        assert (own.dtype, own.shape, own.max()) == (np.float32, (24, 30), 1)
        assert 0 <= own.min() < 0.01
        assert spot_in(image).flat[own.argmax()]
        assert other[spot_in(image)].max() < 0.01


def test_a_bundle_without_patches_says_how_to_get_evidence(mnist_bundle, digits):
    with pytest.raises(ValueError, match="cfx build"):
        cfx.load(mnist_bundle).evidence(digits[0])


def test_only_an_unfamiliar_image_is_warned_of(explainer):
    assert {result.warning_codes for result in explainer.explain_batch(IMAGES)} == {()}
    assert explainer.explain(shapes(1, 24, 30)[0][0]).warning_codes == ("out_of_distribution",)


def test_changes_survive_json_and_an_explainer_survives_a_pickle(explainer):
    result = pickle.loads(pickle.dumps(explainer)).explain(SOUND[0], "bright")
    stored = json.loads(json.dumps(result.to_dict()))
    assert stored["changes"][0].keys() == {"kind", "box", "source", "probability"}
    assert cfx.Explanation.from_dict(stored).changes == result.changes


def test_with_a_crop_the_boxes_are_in_the_answers_own_picture(tiny, tmp_path):
    def crop(manifest):
        manifest["preprocessing"]["resize"] = [32, 40]

    explainer = cfx.load(edited_bundle(tiny.patches, tmp_path / "cropping", crop))
    framed = np.pad(FLAWED[0], [(4, 4), (5, 5), (0, 0)], mode="edge")
    result = explainer.explain(framed, "pass")
    assert result.changes[0].box == Image.fromarray(result.mask > 0).getbbox()
    assert np.array_equal(result.image[result.mask == 0], framed[result.mask == 0])
    given = explainer.explain(FLAWED[0], "pass", preprocessed=True)
    assert np.array_equal(given.image, result.image[4:-4, 5:-5])


def test_each_label_is_turned_on_or_off_by_itself(tiny):
    explainer, model = cfx.load(tiny.label_patches), spot_cnn()
    for image, label in zip(IMAGES[:6], LABELS, strict=False):
        result = explainer.explain(image, "dark")
        assert (result.status, result.target) == ("found", "no dark" if label == 2 else "dark")
        assert result.changes[-1].kind == ("erased" if label == 2 else "added")
        lead = (logits := model(as_input([result.image]))[0])[1:] - logits[0]
        assert (lead > 0).tolist() == [label == 1, label != 2]
        assert result.probability == pytest.approx(float(torch.sigmoid(lead[1].abs())), abs=1e-5)
    assert explainer.explain(SOUND[0], "no dark").status == "already_target"


def test_the_commands_explain_time_and_inspect_it(tiny, tmp_path):
    Image.fromarray(SOUND[0]).save(file := tmp_path / "plate.png")
    explain = "explain", tiny.patches, file, "--target", SPOTS[1]
    run = succeeded(cfx_command(*explain, "--out", tmp_path / "out"))
    assert "1 patch added from " in run.stdout
    assert (tmp_path / "out" / "figure.png").exists()
    assert "No way to" in succeeded(cfx_command(*explain, "--no-add")).stdout
    assert (
        "of your training images"
        in succeeded(cfx_command("inspect", tiny.patches, "--check")).stdout
    )
    assert (
        "patch"
        in succeeded(
            cfx_command("bench", tiny.patches, file, "--batch", 1, "--seconds", 0.1)
        ).stdout
    )


def test_an_edit_says_when_it_has_pasted_a_defect(tiny):
    explainer = cfx.load(tiny.marks)
    added, mended = explainer.explain(SOUND[0], "dark"), explainer.explain(FLAWED[0], "pass")
    assert ([change.kind for change in added.changes], mended.changes) == (["added"], ())
    assert added.changes[0].source == "a held-out image"
