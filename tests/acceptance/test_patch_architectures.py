"""Twenty architectures, as modules and as ONNX files, through `cfx build` and `patch`.

Each learns to tell plain plates from those with a red or a blue spot, so its evidence is known.
"""

import numpy as np
import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
from tests.acceptance.architectures import (
    ARCHITECTURES,
    SIDE,
    described,
    in_both_forms,
    logits_of,
    normalised,
)

SPOT, COLOURS = 6, np.array([(0, 0, 0), (110, -90, -90), (-90, -90, 110)])
# Tops and lefts, which a map would miss if it were transposed, mirrored or turned.
CORNERS = np.array([(1, 17), (1, 25), (9, 25), (17, 1), (25, 1), (25, 9), (9, 1), (25, 17)])
KINDS = 1 + np.arange(len(CORNERS)) % 2
IMPRECISE = ("timm-mobilenetv3", "timm-poolformer", "transformers-dinov2", "transformers-segformer")


def plates(labels, random, corners=None):
    count = len(labels)
    images = random.normal(random.uniform(120, 135, (count, 1, 1, 1)), 4, (count, SIDE, SIDE, 3))
    corners = random.integers(SIDE - SPOT + 1, size=(count, 2)) if corners is None else corners
    for image, label, (y, x) in zip(images, labels, corners, strict=True):
        image[y : y + SPOT, x : x + SPOT] += COLOURS[label]
    return images.clip(0, 255).astype(np.uint8)


LABELS = np.arange(18) % 3
TRAINING = plates(LABELS, np.random.default_rng(1))
FLAWED = plates(KINDS, np.random.default_rng(2), CORNERS)


def trained(model):
    """Until it is sure of plates that it has not descended on."""
    optimiser, random = torch.optim.Adam(model.parameters()), np.random.default_rng(0)
    unseen, truths = normalised([*TRAINING, *FLAWED]), torch.tensor([*LABELS, *KINDS])
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    for rate in [1e-3] * 10 + [5e-3] * 20:
        optimiser.param_groups[0]["lr"] = rate
        for _ in range(10):
            logits = logits_of(normalised(plates(LABELS, random)), model.train())
            optimiser.zero_grad()
            # Smoothing keeps probabilities from 1, where they would hide an error.
            nn.functional.cross_entropy(logits, truths[:18], label_smoothing=0.1).backward()
            optimiser.step()
        with torch.no_grad():
            logits_of(unseen, model)  # Settles the norms.
            right = logits_of(unseen, model.eval()).softmax(1).gather(1, truths[:, None])
        if right.min() > 0.6:
            return model
    pytest.fail(f"the model did not learn the plates: {right.flatten()}")


@pytest.fixture(scope="module", params=ARCHITECTURES)
def architecture(request, tmp_path_factory):
    torch.manual_seed(0)
    model, folder = trained(ARCHITECTURES[request.param]()), tmp_path_factory.mktemp(request.param)
    return in_both_forms(request.param, model, normalised(TRAINING), folder)


@pytest.mark.parametrize("form", ["module", "onnx"])
def test_patch_finds_the_spot_erases_it_and_adds_one(architecture, form, tmp_path, caplog, request):
    keys, probabilities = described(architecture, form)
    cfx_export.build((TRAINING, None), tmp_path, keys)
    assert "hiding each in turn" not in caplog.text
    explainer = cfx.load(tmp_path, "cpu")
    images, targets = [*FLAWED, *TRAINING[::9]], [0] * len(FLAWED) + [1, 2]
    results = explainer.explain_batch(images, targets)
    peaks = np.array([divmod(explainer.evidence(image).argmax(), SIDE) for image in FLAWED])
    misses = np.maximum(CORNERS - peaks, peaks - (CORNERS + SPOT - 1)).max(1).clip(0)
    steps = [[change.kind for change in result.changes] for result in results]
    print("pixels from the spot", misses, [result.status.value for result in results], steps)

    own = probabilities([result.image for result in results]).numpy()
    expected = own[np.arange(len(images)), targets]
    assert [result.probability for result in results] == pytest.approx(expected, abs=1e-4)
    assert [result.status for result in results] == ["found"] * len(images)
    assert own.argmax(1).tolist() == targets
    assert (misses > 4).sum() <= 1  # A turned map would miss most spots.
    assert [kinds[-1] for kinds in steps] == ["erased"] * len(FLAWED) + ["added"] * 2
    if request.node.callspec.params["architecture"] in IMPRECISE:
        # Marked only here, so that a wrong answer above still fails.
        request.applymarker(pytest.mark.xfail(reason="one peak lies 5 to 9 pixels from its spot"))
    assert misses.max() <= 4  # Half of a token, or of a window of attention.
    assert [{*kinds} for kinds in steps] == [{"erased"}] * len(FLAWED) + [{"added"}] * 2
