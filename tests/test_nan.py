"""An image for which the model gives NaN has no class."""

import numpy as np
import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.datasets.labels import NO_LABELLING
from cfx_training.clarity.training_set import TrainingSet
from cfx_training.user_model.loading.specs import classifier_and_data
from tests.server.servers import serving
from tests.small_models import CLASSES, balanced_model, blotches, described, saved
from tests.tiny_clip import tiny_clip

PICTURES = (blotches(60) * 255).astype(np.uint8)
BLACK = np.zeros((24, 24), np.uint8)


class Standardise(nn.Module):
    def forward(self, x):
        return (x - x.mean((1, 2, 3), True)) / x.std((1, 2, 3), keepdim=True)


MODEL = balanced_model(torch.tensor(PICTURES)[:, None] / 255, [Standardise()])
SPEC = described(MODEL, channel_order="grey")
SAID = MODEL(torch.tensor(PICTURES)[:, None] / 255).argmax(1).tolist()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nan") / "data"
    saved(folder, [*PICTURES, BLACK, BLACK], [*SAID, 0, 0])
    return folder


@pytest.fixture(scope="module")
def bundle(data):
    how = {"words": True, "clip": tiny_clip(data.parent / "clip"), "concepts": [*CLASSES, "dark"]}
    cfx_export.build(data, data.parent / "nan", SPEC, **how)
    return data.parent / "nan"


@pytest.mark.parametrize("method", ["patch", "countex"])
def test_the_library_and_the_audit_give_it_no_class(bundle, data, tmp_path, method):
    explainer = cfx.load(bundle, "cpu")
    for target in (None, "a", "b"):
        with pytest.raises(ValueError, match="gives NaN"):
            explainer.explain(BLACK, target, method=method)
    with pytest.raises(ValueError, match=r"item 1: .* gives NaN"):
        explainer.explain_batch([PICTURES[0], BLACK], method=method)
    good, bad = explainer.explain_batch([PICTURES[0], BLACK], on_error="return", method=method)
    assert (good.source_index, bad.source_index, bad.status) == (SAID[0], None, "invalid_input")
    found = cfx.audit(explainer, data, tmp_path / "audit")
    assert (found["images"], found["correct"]) == (60, 60)
    assert [each["cause"] for each in found["skipped"]] == ["nan"] * 2


@pytest.mark.parametrize("target", ["a", None])
def test_it_has_no_map(bundle, target):
    explainer = cfx.load(bundle, "cpu")
    with pytest.warns(UserWarning, match="one colour"), pytest.raises(ValueError, match="NaN"):
        explainer.evidence(BLACK, target)


def test_the_server_and_ray_give_it_no_class(bundle):
    from cfx_runtime.ray import Explain

    rows = Explain(bundle, device="cpu")({"image": np.array([PICTURES[0], BLACK])}).to_pylist()
    assert [row["source_index"] for row in rows] == [SAID[0], None]
    with serving(bundle) as server:
        both = {"instances": [PICTURES[0].tolist(), BLACK.tolist()]}
        _, answer = server.call("/v1/models/nan:explain", both)
        status, alone = server.call("/v1/models/nan:explain", {"instances": [BLACK.tolist()]})
    assert [each["source_index"] for each in answer["explanations"]] == [SAID[0], None]
    assert status == 400
    assert "gives NaN" in alone["error"]


def test_clarity_does_not_learn_it_as_the_first_class(data):
    classifier, dataset = classifier_and_data(SPEC, data, NO_LABELLING)
    training_set = TrainingSet.from_classifier(dataset, classifier, 0, torch.device("cpu"))
    pixels = torch.cat([training_set.pixels, training_set.held_pixels])
    assert len(pixels) == len(training_set.labels) + len(training_set.held_labels) == 60
    assert pixels.flatten(1).any(1).all()
