"""Modules that flatten, or hold weights of another precision."""

import pytest
import torch
from torch import nn

from cfx_training.classifiers.specs import load_classifier
from cfx_training.classifiers.stored import StoredClassifier
from cfx_training.data.splits import Split
from cfx_training.pixels import to_unit
from tests.export.layer_zoo import Apply
from tests.shapes import CLASSES, shapes, shapes_cnn

PIXELS = torch.tensor(shapes(6)[0])
IMAGES = PIXELS.permute(0, 3, 1, 2).contiguous() / 255


def loaded(spec, labels=None):
    return load_classifier(spec, Split(list(PIXELS.numpy()), labels))


def described(model, **keys):
    return {"factory": model, "height": 14, "width": 18, "classes": CLASSES} | keys


@pytest.mark.parametrize("flatten", [nn.Flatten(), Apply(lambda x: x.view(x.size(0), -1))])
@pytest.mark.parametrize("channel_order", ["rgb", "bgr"])
def test_a_colour_model_may_flatten_its_map(flatten, channel_order):
    model = nn.Sequential(nn.Conv2d(3, 2, 3), flatten, nn.Linear(2 * 12 * 16, 3))
    classifier = loaded(described(model, channel_order=channel_order))
    expected = model(IMAGES.flip(1) if channel_order == "bgr" else IMAGES)
    torch.testing.assert_close(classifier.network(to_unit(PIXELS)), expected)
    torch.testing.assert_close(StoredClassifier.of(classifier).logits(to_unit(PIXELS)), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_of_any_precision_are_run_in_float32(dtype):
    model = shapes_cnn().to(dtype)
    outputs = [loaded(spec).network(IMAGES) for spec in (model, described(model))]
    assert model.stem[0].weight.dtype == dtype, "the caller's module is left as it was"
    torch.testing.assert_close(outputs, [model.float()(IMAGES)] * 2)
