"""Each library's own code for an architecture, at a small size, for 32×32 pictures of 3 classes."""

import warnings
from functools import partial
from types import SimpleNamespace

import timm
import torch
import transformers
from torchvision import models

from tests.export.layer_zoo import Apply
from tests.onnx_files import as_input, exported, in_production

SIDE, CLASSES = 32, ["a", "b", "c"]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def torchvision_model(kind, *settings, **named):
    return partial(kind, *settings, num_classes=3, **named)


def timm_model(name, **settings):
    return partial(timm.create_model, name, num_classes=3, **settings)


def transformers_model(family, **settings):
    def build():
        config = getattr(transformers, f"{family}Config")(num_labels=3, **settings)
        return transformers.AutoModelForImageClassification.from_config(config)

    return build


_stage, _block = models.convnext.CNBlockConfig, models.efficientnet.MBConvConfig
_SWIN = [2, 2], 16, [2, 1], [2, 2], [4, 4]
_VIT = {"img_size": SIDE, "patch_size": 8, "depth": 2, "embed_dim": 48}
_ENCODER = {
    **{"image_size": SIDE, "patch_size": 8, "hidden_size": 32, "intermediate_size": 64},
    **{"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.1},
}
_TWO_STAGES = {"hidden_sizes": [16, 32], "depths": [1, 1]}

ARCHITECTURES = {
    "torchvision-resnet": torchvision_model(models.ResNet, models.resnet.BasicBlock, [1, 1, 1, 1]),
    "torchvision-squeezenet": torchvision_model(models.squeezenet1_1),
    "torchvision-densenet": torchvision_model(models.DenseNet, 8, (2, 2), 16),
    "torchvision-shufflenet": torchvision_model(
        models.ShuffleNetV2, [2, 1, 1], [8, 16, 32, 64, 64]
    ),
    "torchvision-efficientnet": torchvision_model(
        models.EfficientNet, [_block(1, 3, 1, 16, 16, 1), _block(4, 5, 2, 16, 24, 2)], 0.2
    ),
    "torchvision-convnext": torchvision_model(
        models.ConvNeXt, [_stage(16, 32, 1), _stage(32, None, 1)], layer_scale=1
    ),
    "torchvision-swin": torchvision_model(models.SwinTransformer, *_SWIN),
    "torchvision-vit": torchvision_model(models.VisionTransformer, SIDE, 8, 2, 2, 32, 64),
    "timm-mobilenetv3": timm_model("tf_mobilenetv3_small_075"),
    "timm-nfnet": timm_model("test_nfnet"),
    "timm-deit-distilled": timm_model("deit_tiny_distilled_patch16_224", **_VIT),
    "timm-eva02": timm_model("eva02_tiny_patch14_224", **_VIT),
    "timm-xcit": timm_model("xcit_nano_12_p8_224", **_VIT | {"depth": 1, "cls_attn_layers": 1}),
    "timm-mlp-mixer": partial(
        timm.models.MlpMixer, 3, SIDE, patch_size=8, num_blocks=2, embed_dim=32
    ),
    "timm-poolformer": partial(timm.models.MetaFormer, num_classes=3, depths=[1, 1], dims=[16, 32]),
    "transformers-beit": transformers_model("Beit", use_relative_position_bias=True, **_ENCODER),
    "transformers-dinov2": transformers_model("Dinov2", **_ENCODER),
    "transformers-convnextv2": transformers_model("ConvNextV2", num_stages=2, **_TWO_STAGES),
    "transformers-segformer": transformers_model(
        "Segformer", num_encoder_blocks=2, sr_ratios=[2, 1], **_TWO_STAGES
    ),
    "transformers-regnet": transformers_model("RegNet", groups_width=8, **_TWO_STAGES),
}


def normalised(images):
    return (as_input(images) - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


def logits_of(batch, model):
    return getattr(output := model(batch), "logits", output)


def in_both_forms(name, model, batch, folder):
    file, plain = folder / "model.onnx", Apply(logits_of, model).eval()
    # PyTorch's two exporters take turns: the older with an open batch, the newer as it comes.
    if [*ARCHITECTURES].index(name) % 2:
        exported(plain, batch[:2], file)
    else:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(plain, (batch[:1],), file, verbose=False)
    return SimpleNamespace(module=model, file=str(file))


def described(architecture, form):
    """Its description, and its own probabilities as a function of images."""
    keys = {"classes": CLASSES, "mean": MEAN, "std": STD}
    if form == "onnx":
        file = architecture.file
        return keys | {"onnx": file}, lambda x: in_production(file, normalised(x)).softmax(1)
    keys |= {"factory": architecture.module, "height": SIDE, "width": SIDE}
    return keys, lambda x: logits_of(normalised(x), architecture.module).softmax(1).detach()
