"""Twenty architectures, as modules and as ONNX files, through training, export and both methods."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import cfx_export
import cfx_runtime as cfx
import cfx_training
from tests.acceptance.architectures import (
    ARCHITECTURES,
    CLASSES,
    SIDE,
    described,
    in_both_forms,
    logits_of,
    normalised,
)
from tests.explainers import share_found
from tests.tiny_clip import CONCEPTS


@pytest.fixture(scope="module")
def photographs(data_folder):
    files = sorted((data_folder / "animals" / "val").glob("*/*"))[::8]
    return np.array([Image.open(file).convert("RGB").resize((SIDE, SIDE)) for file in files])


def trained(model, batch):
    """A few steps on made-up classes, so that the norms settle and every class is given."""
    labels = batch.mean((1, 2, 3)).argsort().argsort() * len(CLASSES) // len(batch)
    optimiser = torch.optim.Adam(model.train().parameters(), 3e-4)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 0.5
    for _ in range(40):
        optimiser.zero_grad()
        # Smoothing keeps probabilities from 1, where they would hide an error.
        nn.functional.cross_entropy(logits_of(batch, model), labels, label_smoothing=0.3).backward()
        optimiser.step()
    return model.eval()


@pytest.fixture(scope="module", params=ARCHITECTURES)
def architecture(request, photographs, tmp_path_factory):
    torch.manual_seed(0)
    model = trained(ARCHITECTURES[request.param](), batch := normalised(photographs))
    return in_both_forms(request.param, model, batch, tmp_path_factory.mktemp("onnx"))


@pytest.fixture(params=["module", "onnx"])
def classifier(request, architecture):
    return described(architecture, request.param)


def explained(run, photographs, probabilities, **options):
    cfx_export.export(run, bundle := run.with_name("bundle"))
    explainer, expected = cfx.load(bundle), probabilities(photographs).numpy()
    print("largest difference", np.abs(explainer.predict(photographs) - expected).max())
    assert explainer.predict(photographs) == pytest.approx(expected, abs=1e-4)
    results = explainer.explain_batch(photographs[:8], **options)
    assert [result.source_index for result in results] == expected[:8].argmax(1).tolist()
    print("found", share_found(results))
    return results


def test_words(classifier, photographs, tiny, tmp_path):
    keys, probabilities = classifier
    settings = {"clip": tiny.clip, "concepts": CONCEPTS, "subject": "animal"}
    cfx_training.train_countex((photographs, None), tmp_path / "run", keys, **settings)
    # An untrained CLIP's few concepts hardly move the features, so their weights get much room.
    assert share_found(explained(tmp_path / "run", photographs, probabilities, radius=40)) >= 0.75
    maps = cfx.load(tmp_path / "bundle").locate(photographs[0], CONCEPTS)
    assert maps.shape == (len(CONCEPTS), SIDE, SIDE)
    assert np.ptp(maps, axis=(1, 2)).max() > 0


def test_pictures(classifier, photographs, tmp_path, caplog):
    keys, probabilities = classifier
    cfx_training.train_clarity((photographs, None), tmp_path / "run", classifier=keys, epochs=1)
    # A VAE of one epoch can draw little, so this checks probabilities and verdicts, not how many
    # are found. So low a confidence leaves the search to the model's own gradient.
    options = {"confidence": 0.01, "max_steps": 20}
    results = explained(tmp_path / "run", photographs, probabilities, method="clarity", **options)
    results += cfx.load(tmp_path / "bundle").explain_batch(photographs[:8], **options)
    assert "cannot differentiate" not in caplog.text
    said = probabilities([result.image for result in results]).argmax(1).tolist()
    for result, index in zip(results, said, strict=True):
        assert result.status != "found" or index == result.target_index
    own = probabilities([result.image for result in results]).numpy()
    expected = own[np.arange(len(results)), [result.target_index for result in results]]
    assert [result.probability for result in results] == pytest.approx(expected, abs=1e-4)
