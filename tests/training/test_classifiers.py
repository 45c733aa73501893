"""Users' models, as they really write them."""

import pytest
import torch
import transformers
from torch import nn

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.user_model.classifier import Classifier, Normalised
from cfx_training.user_model.loading.descriptions import call_factory
from cfx_training.user_model.loading.hubs import from_processor
from cfx_training.user_model.splitting import position_axes, split
from cfx_training.user_model.storing.programs import module_digest
from cfx_training.user_model.storing.stored_networks import StoredNetwork
from tests.export.layer_zoo import Apply
from tests.shapes import CLASSES, shapes
from tests.tiny_runs import shape_cases


def test_a_plain_tensor_attribute_counts_in_the_digest():
    class Centred(nn.Module):
        def __init__(self, mean):
            super().__init__()
            self.mean = torch.full((3,), mean)

        def forward(self, x):
            return x - self.mean

    for digest in (module_digest, lambda module: StoredNetwork.of(module, (3,)).digest()):
        one, same, other = (digest(Centred(x)) for x in (0.1, 0.1, 0.2))
        assert one == same != other


def test_classes_in_the_wrong_order_are_refused(tiny):
    with pytest.raises(cfx.Error, match="out of order"):
        tiny.countex("shuffled", tiny.described(classes=CLASSES[::-1]))


@pytest.mark.parametrize(
    ("layers", "places"),
    [
        ([nn.Conv2d(3, 8, 1)], (2, 3)),  # [8, 8, 6]
        ([Apply(lambda x: x.permute(0, 2, 3, 1)), nn.Linear(3, 5)], (1, 2)),
        ([nn.Flatten(2), nn.Conv1d(3, 4, 1)], (2,)),
        ([nn.Conv2d(3, 4, 1), Apply(lambda x: x.flatten(2).mT)], (1,)),
    ],
)
def test_the_channels_are_found_whatever_the_layout(layers, places):
    model = nn.Sequential(nn.Sequential(*layers), nn.Flatten(), nn.LazyLinear(2))
    model(torch.zeros(1, 3, 8, 6))
    classifier = Classifier(Normalised(model), Preprocessing(8, 6, 3), None, split="0")
    assert position_axes(split(classifier)[0], classifier.input_shape) == places


@pytest.mark.parametrize("family", ["ViT", "ConvNext", "MobileNetV2", "Siglip", "CLIP"])
def test_a_hugging_face_transform_is_reproduced(family):
    processor = getattr(transformers, f"{family}ImageProcessor")()
    assert from_processor(nn.Identity(), processor, None).preprocessing.height >= 224


@pytest.mark.parametrize("family", ["EfficientNet", "Levit"])
def test_a_hugging_face_transform_with_steps_of_its_own_is_refused(family):
    with pytest.raises(cfx.Error, match="cannot reproduce"):
        from_processor(nn.Identity(), getattr(transformers, f"{family}ImageProcessor")(), None)


def test_a_module_of_the_same_name_is_not_taken_from_another_folder(tmp_path):
    for version in ("v1", "v2"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "twice_named.py").write_text("from torch.nn import Flatten as build")
    for _ in range(2):
        call_factory("twice_named:build", {}, tmp_path / "v1")
    with pytest.raises(cfx.Error, match="already imported"):
        call_factory("twice_named:build", {}, tmp_path / "v2")


def test_a_binary_model_that_ends_in_squeeze(tiny):
    is_bar = Apply(lambda logits: (logits[:, :1] - logits[:, 1:].amax(1, True)).squeeze())
    model = nn.Sequential(*tiny.cnn, is_bar)
    described = tiny.described(factory=model, split="2", output="logit", classes=["no", "bar"])
    explainer = cfx.load(tiny.export(tiny.countex("squeezed", described)))
    assert [explainer.explain(image).source for image in shapes(3)[0]] == ["bar", "no", "no"]


def test_a_model_without_a_gradient_can_still_confirm(tiny, tmp_path):
    model = nn.Sequential(tiny.cnn, Apply(lambda logits: logits + 0 * logits.cumsum(1)))
    run, bundle = tmp_path / "run", tmp_path / "bundle"
    settings = {"classifier": tiny.described(factory=model), "reuse": tiny.clarity_run}
    cfx_training.train_clarity(shapes(600), run, epochs=2, **settings)
    with pytest.raises(cfx.Error, match=r"CumSum.*--gradient analytic"):
        cfx_export.export(run, bundle)
    cfx_export.export(run, bundle, methods=["clarity"], gradient="analytic")
    results = cfx.load(bundle).explain_batch(*shape_cases(10))
    assert sum(result.status == "found" for result in results) >= 8
