"""Each library's own transform and model are the reference. The weights are random, and local."""

import re

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torchvision import models
from torchvision.transforms.functional import center_crop

import cfx_export
import cfx_runtime as cfx
from cfx_training.data.data_sets import Split
from cfx_training.pixels import to_unit
from cfx_training.user_model.heads import without_head
from cfx_training.user_model.loading import hubs
from cfx_training.user_model.loading.specs import load_classifier
from tests.conftest import ROOT
from tests.shapes import shapes

PHOTOGRAPH = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 41, 3), np.uint8))


def loaded(spec):
    return load_classifier(spec, Split([PHOTOGRAPH], None))


def output_of(classifier):
    return classifier.network(
        to_unit(torch.tensor(classifier.preprocessing.apply(PHOTOGRAPH))[None])
    )


@pytest.mark.parametrize("version", ["", "/IMAGENET1K_V1"])
def test_a_torchvision_model_comes_with_its_weights_transform_and_names(
    version, tmp_path, monkeypatch
):
    weights = models.get_model_weights("regnet_x_400mf")[version[1:] or "DEFAULT"]
    model = models.regnet_x_400mf().eval()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (cache := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), cache / weights.url.rpartition("/")[2])
    classifier = loaded(f"torchvision:regnet_x_400mf{version}")
    assert classifier.class_names()[:2] == ("tench", "goldfish")
    assert classifier.preprocessing.resize == (256 if version else 232)
    torch.testing.assert_close(output_of(classifier), model(weights.transforms()(PHOTOGRAPH)[None]))


def test_an_unknown_torchvision_model_is_named():
    with pytest.raises(cfx.Error, match="torchvision:resnet19"):
        loaded("torchvision:resnet19")


def tiny_vit(folder, dtype=torch.float32, **settings):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 16, "patch_size": 8}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=1, **sizes, **settings)
    model = transformers.ViTForImageClassification(config).to(dtype).eval()
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    for part in (model, processor):
        part.save_pretrained(folder)
    return model, processor(images=PHOTOGRAPH, return_tensors="pt")["pixel_values"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_hugging_face_model_in_half_precision(tmp_path, dtype):
    model, given = tiny_vit(tmp_path, dtype)
    expected = model.float()(given).logits
    torch.testing.assert_close(output_of(loaded(f"hf:{tmp_path}")), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_labels": 3},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
        {"num_labels": 1},
    ],
)
def test_a_hugging_face_model_gives_the_probabilities_of_its_pipeline(tmp_path, settings):
    tiny_vit(tmp_path, **settings)
    pipeline = transformers.pipeline("image-classification", str(tmp_path), device="cpu")
    expected = {each["label"]: each["score"] for each in pipeline(PHOTOGRAPH)}
    classifier = loaded(f"hf:{tmp_path}")
    logits = classifier.decision.logits(output_of(classifier))[0]
    ours = logits.sigmoid() if classifier.decision.multi_label else logits.softmax(0)
    named = dict(zip(classifier.class_names(), ours.tolist(), strict=True))
    assert named == pytest.approx(expected, abs=1e-3)


PROCESSORS = {
    "ConvNextImageProcessor": {"size": {"shortest_edge": 224}, "crop_pct": 0.875},
    "CLIPImageProcessor": {},
    "DeiTImageProcessor": {"size": {"height": 231, "width": 231}},
    "MobileViTImageProcessor": {"size": {"shortest_edge": 288}},
    "EfficientNetImageProcessor": {"include_top": False},
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_hugging_face_crop_is_in_its_place_for_any_shape(name):
    processor = getattr(transformers, name)(**PROCESSORS[name])
    classifier = hubs.from_processor(torch.nn.Identity(), processor, None)
    for size in ((640, 360), (360, 640), (500, 333), (403, 301)):
        picture = PHOTOGRAPH.resize(size)
        theirs = processor(images=picture, return_tensors="pt")["pixel_values"]
        pixels = torch.tensor(classifier.preprocessing.apply(picture))[None]
        assert (classifier.network.prepared(to_unit(pixels)) - theirs).abs().mean() < 0.01
    assert "rounding" not in repr(classifier.preprocessing)  # Runs know their CLIP by it.


def test_a_processor_that_is_a_pixel_off_for_some_shapes_is_refused():
    class Nearest(transformers.CLIPImageProcessor):
        def center_crop(self, image, size, **_):
            return center_crop(image, [size.height, size.width])

    with pytest.raises(cfx.Error, match="cannot reproduce"):
        hubs.from_processor(torch.nn.Identity(), Nearest(), None)


def test_a_hugging_face_regression_is_refused(tmp_path):
    tiny_vit(tmp_path, num_labels=1, problem_type="regression")
    with pytest.raises(cfx.Error, match="regression"):
        loaded(f"hf:{tmp_path}")


@pytest.mark.parametrize("mean", [0.4, [0.4]])
def test_a_grey_hugging_face_model_gets_grey_pictures(tmp_path, mean):
    model, _ = tiny_vit(tmp_path, num_channels=1)
    with pytest.raises(cfx.Error, match="one image_mean"):
        loaded(f"hf:{tmp_path}")
    size = {"height": 16, "width": 16}
    processor = transformers.ViTImageProcessor(size=size, image_mean=mean, image_std=mean)
    processor.save_pretrained(tmp_path)
    given = processor(images=PHOTOGRAPH.convert("L"), return_tensors="pt")["pixel_values"]
    ours = output_of(loaded(f"hf:{tmp_path}"))
    torch.testing.assert_close(ours, model(given).logits, atol=1e-3, rtol=0)


def test_an_adapter_is_refused_even_beside_its_base_model(tmp_path):
    tiny_vit(tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    with pytest.raises(cfx.Error, match=r"adapter.*merge_and_unload"):
        loaded(f"hf:{tmp_path}")


def test_a_hugging_face_model_without_a_head_can_be_given_one(tmp_path):
    model, _ = tiny_vit(tmp_path)
    model.vit.save_pretrained(tmp_path)
    with pytest.raises(cfx.Error, match=r"no trained classifier.*--fit-head.*zero-shot.*factory"):
        loaded(f"hf:{tmp_path}").class_names()
    assert without_head(loaded(f"hf:{tmp_path}"), ["a", "b", "c"])[2] == (8,)


def test_the_documented_zero_shot_module_gives_clips_own_probabilities(tmp_path):
    torch.manual_seed(0)
    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    small |= {"intermediate_size": 8}
    words = {"<|startoftext|>": 0, "a</w>": 1, "b</w>": 2, "<|endoftext|>": 3}
    config = transformers.CLIPConfig(
        text_config=small | {"vocab_size": 4, "bos_token_id": 0, "eos_token_id": 3},
        vision_config=small | {"image_size": 16, "patch_size": 8},
        projection_dim=8,
    )
    clip, tokenizer = transformers.CLIPModel(config).eval(), transformers.CLIPTokenizer(words, [])
    for part in (clip, tokenizer):
        part.save_pretrained(tmp_path / "clip")
    page = (ROOT / "docs/classifiers.md").read_text()
    (tmp_path / "zero_shot.py").write_text(re.search(r"(?s)python\n(import torch.*?)```", page)[1])
    (tmp_path / "model.toml").write_text(
        'factory = "zero_shot:ZeroShot"\nclasses = ["a", "b"]\nheight = 16\nwidth = 16\n'
        f'arguments = {{ name = "{tmp_path}/clip", prompts = ["a", "a b"] }}'
    )
    images = shapes(12, 16, 16)[0]
    cfx_export.build((images, None), tmp_path / "bundle", tmp_path / "model.toml")
    prompts = tokenizer(["a", "a b"], padding=True, return_tensors="pt")
    logits = clip(pixel_values=to_unit(torch.tensor(images)), **prompts).logits_per_image
    ours = cfx.load(tmp_path / "bundle").predict(images)
    np.testing.assert_allclose(ours, logits.softmax(1).detach(), atol=1e-4)
