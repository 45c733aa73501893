"""Modules that flatten, hold weights of another precision, or return more than their logits."""

import re
from collections import namedtuple
from dataclasses import make_dataclass

import pytest
import torch
from torch import nn

import cfx_runtime as cfx
from cfx_training.data.data_sets import Split
from cfx_training.pixels import to_unit
from cfx_training.user_model.loading.specs import load_classifier
from cfx_training.user_model.storing.stored_classifier import StoredClassifier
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


@pytest.mark.parametrize("cast", [torch.Tensor.half, lambda x: x.to(dtype=torch.bfloat16)])
def test_a_half_model_may_cast_its_own_input(cast):
    model = shapes_cnn().to(cast(IMAGES).dtype)
    stored = StoredClassifier.of(loaded(described(nn.Sequential(Apply(cast), model))))
    assert not stored.network.is_rounded
    torch.testing.assert_close(stored.network.onnx(IMAGES), model.float()(IMAGES))


def test_a_compiled_module_is_run_as_written():
    model = shapes_cnn()
    classifier = loaded(described(torch.compile(model, backend="eager")))
    assert type(classifier.network.model) is nn.Sequential
    torch.testing.assert_close(classifier.network(IMAGES), model(IMAGES))


class Packed(nn.Module):
    def __init__(self, pack):
        super().__init__()
        torch.manual_seed(0)
        self.cnn, self.pack = shapes_cnn(), pack

    def forward(self, images):
        features = self.cnn[:3](images)
        return self.pack(self.cnn.head(features), features)


PACKS = {
    "pair": lambda y, f: (y, f),
    "features first": lambda y, f: [f, y],
    "logits": lambda y, f: {"aux": y * 2, "logits": y},
    "auxiliary head": lambda y, f: {"aux_head": y * 2, "out": y},
    "any name": lambda y, f: {"embedding": f, "out": y, "loss": None},
    "nested": lambda y, f: (y, [f, f.detach()], y.argmax(1), y.amax(1)),
    "named tuple": namedtuple("Output", "logits features"),
    "record": make_dataclass("Output", ["scores", "features"]),
    "alone": lambda y, f: (y,),
}


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("pack", PACKS)
def test_the_scores_are_found_in_a_structured_output(pack, bare):
    model = Packed(PACKS[pack])
    classifier = loaded(model if bare else described(model))
    if bare and pack == "nested":  # Without classes, nothing tells a detached copy from scores.
        with pytest.raises(cfx.Error, match="set output_key"):
            classifier.class_names()
        return
    assert len(classifier.class_names()) == 3
    torch.testing.assert_close(classifier.network(IMAGES), model.cnn(IMAGES))


def test_of_a_tuple_the_first_is_not_guessed():
    model = Packed(lambda y, f: (f[:, :3], y))
    with pytest.raises(cfx.Error, match=r'output_key.*"0".*"1"'):
        loaded(described(model)).class_names()
    (classifier := loaded(described(model, output_key=1))).class_names()
    torch.testing.assert_close(classifier.network(IMAGES), model.cnn(IMAGES))


def test_between_two_heads_none_is_guessed():
    model = Packed(lambda y, f: {"shape": y, "colour": f[:, :3]})
    with pytest.raises(cfx.Error, match=r'output_key.*"shape".*"colour"'):
        loaded(described(model)).class_names()
    (classifier := loaded(described(model, output_key="shape"))).class_names()
    torch.testing.assert_close(StoredClassifier.of(classifier).logits(IMAGES), model.cnn(IMAGES))


@pytest.mark.parametrize("keys", [{}, {"mean": [0.5] * 4}, {"channel_order": "RGBA"}])
def test_four_channels_are_refused(keys):
    model = nn.Sequential(nn.Conv2d(4, 3, 1), shapes_cnn())
    with pytest.raises(cfx.Error, match="grey or RGB pictures"):
        loaded(described(model, **keys)).class_names()


def test_a_grey_model_is_told_from_a_colour_one():
    model = nn.Sequential(nn.Conv2d(1, 3, 1), shapes_cnn())
    with pytest.raises(cfx.Error, match='channel_order = "grey"'):
        loaded(described(model)).class_names()


ENDINGS = {
    "softmax": (3, lambda y: y.softmax(1), "probabilities"),
    "8-bit softmax": (3, lambda y: (y.softmax(1) * 255).floor() / 255, "probabilities"),
    "one sigmoid": (1, torch.sigmoid, "probabilities"),
    "sigmoids": (3, torch.sigmoid, "label_probabilities"),
    "one logit": (1, lambda y: y, "logit"),
    "logits": (3, lambda y: y, "logits"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_wrong_output_is_refused_and_the_first_advice_is_right(ending):
    columns, end, right = ENDINGS[ending]
    torch.manual_seed(0)
    model = nn.Sequential(shapes_cnn(columns), Apply(lambda y: end(20 * y)))
    keys = {"classes": CLASSES[: max(2, columns)]}
    for wrong in {"logits", "probabilities", "logit"} - {right}:
        with pytest.raises(cfx.Error) as refusal:
            loaded(described(model, output=wrong, **keys)).class_names()
        assert re.search(r'set output = "(\w+)"', str(refusal.value))[1] == right
    assert loaded(described(model, output=right, **keys)).class_names() == keys["classes"]


@pytest.mark.parametrize(("columns", "output"), [(1, "probabilities"), (3, "label_probabilities")])
def test_a_saturated_sigmoid_keeps_its_logits(columns, output):
    logits = nn.Sequential(shapes_cnn(columns), Apply(lambda y: y + 30))
    model = nn.Sequential(logits, Apply(lambda y: y.sigmoid().squeeze()))
    stored = StoredClassifier.of(loaded(described(model, output=output)))
    torch.testing.assert_close(stored.logits(IMAGES)[:, -columns:], logits(IMAGES))
    torch.testing.assert_close(stored.network.onnx(IMAGES), logits(IMAGES))
