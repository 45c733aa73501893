"""`preprocessed=True`: images that the caller has resized and cropped, or normalised too."""

import json
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import cfx_runtime as cfx
from cfx_training.pixels import to_unit
from cfx_training.user_model.classifier import Normalised
from tests.commands import cfx_command, succeeded
from tests.explainers import same_answer
from tests.server.servers import COUNTEX_BUNDLE, edited_bundle
from tests.shapes import shapes

CROPS = shapes(6, 8, 8)[0]
FLOATS = (to_unit(torch.tensor(CROPS)) - 0.25) / 0.5


@pytest.fixture(scope="module")
def whole():
    return COUNTEX_BUNDLE.with_name("clarity-bundle")


@pytest.fixture(scope="module")
def cropping(whole, tmp_path_factory):
    """The same graphs, so `whole` says what an image gives when nothing is cropped."""
    changes = {"resize": 12, "normalisation": {"mean": [0.25], "std": [0.5]}}
    folder = tmp_path_factory.mktemp("bundles") / "cropping"
    return edited_bundle(whole, folder, lambda manifest: manifest["preprocessing"].update(changes))


@pytest.mark.parametrize(
    "batch",
    [
        CROPS,
        torch.tensor(CROPS).permute(0, 3, 1, 2),
        CROPS.transpose(0, 3, 1, 2),
        [*map(Image.fromarray, CROPS)],
        FLOATS.clone().requires_grad_(),
        FLOATS.half(),
        FLOATS.double().numpy(),
        FLOATS.split(1),
    ],
)
def test_nothing_is_cropped_and_answers_keep_the_models_size(whole, cropping, batch):
    plain, explainer = cfx.load(whole), cfx.load(cropping)
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(explainer.predict(batch, preprocessed=True), plain.predict(CROPS))
        rebuilt = explainer.reconstruct(batch, preprocessed=True)
        results = explainer.explain_batch(batch, preprocessed=True)
        first = explainer.explain(batch[0], preprocessed=True)
    assert np.array_equal(rebuilt, plain.reconstruct(CROPS))
    assert all(map(same_answer, results, plain.explain_batch(CROPS)))
    assert same_answer(first, results[0])


@pytest.mark.parametrize("seed", range(12))
def test_any_normalisation_is_undone_exactly(seed):
    random = np.random.default_rng(seed)
    channels, scale = (3, 1)[seed % 3 == 0], (1, 255)[seed // 6]
    mean, std = scale * random.uniform(0.1, 0.6, (2, channels)).astype("f4")
    network = Normalised(nn.Identity(), mean, std, scale, seed % 2 == 0, seed % 4 < 2)
    pixels = random.integers(0, 256, (5, 7, channels), np.uint8)
    tensor = network.prepared(to_unit(torch.tensor(pixels[None])))[0].numpy()
    assert np.array_equal(network.normalisation.pixels(tensor, pixels.shape), pixels)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (shapes(1, 24, 30)[0][0], "8x8, not 30x24"),
        (FLOATS[0].permute(1, 2, 0), r"shape \(3, 8, 8\)"),
        (FLOATS[0] * 255, "not 0 to 255"),
        (FLOATS[0] * np.nan, "NaN"),
        (CROPS[0].astype(int), "uint8"),
    ],
)
def test_what_the_model_would_not_take_is_refused(cropping, image, message):
    with pytest.raises(cfx.Error, match=message):
        cfx.load(cropping).explain(image, preprocessed=True)


def test_floats_need_a_bundle_that_records_its_normalisation(whole):
    with pytest.raises(cfx.Error, match="train and export it"):
        cfx.load(whole).predict(FLOATS, preprocessed=True)


def test_an_array_of_the_models_size_needs_preprocessed_either_way(whole, cropping):
    explainer, large = cfx.load(cropping), shapes(1, 24, 30)[0][0]
    for batch in (CROPS, [large, CROPS[0]], torch.tensor(CROPS).permute(0, 3, 1, 2)):
        for call in (explainer.predict, explainer.reconstruct, explainer.explain_batch):
            with pytest.raises(ValueError, match="set preprocessed to true"):
                call(batch)
    with pytest.raises(ValueError, match="set preprocessed to true"):
        explainer.explain(CROPS[0])
    results = explainer.explain_batch([large, CROPS[0]], on_error="return")
    assert [result.error is None for result in results] == [True, False]
    as_a_file = explainer.explain(Image.fromarray(CROPS[0]))
    assert same_answer(explainer.explain(CROPS[0], preprocessed=False), as_a_file)
    with warnings.catch_warnings(action="error"):
        explainer.predict([large, results[0].image])
        cfx.load(whole).predict(CROPS)


def test_the_command_has_a_flag(whole, cropping, tmp_path):
    Image.fromarray(CROPS[0]).save(file := tmp_path / "crop.png")
    flags = ("--preprocessed", "--json", "--out", tmp_path / "out")
    answer = json.loads(succeeded(cfx_command("explain", cropping, file, *flags)).stdout)
    assert np.array_equal(Image.open(answer["output"]), cfx.load(whole).explain(file).image)
