"""Published classifiers, with their own transforms and class names."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from cfx_runtime.errors import Error, InputError
from cfx_runtime.inputs.aspects import Rounding
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.pixels import to_unit
from cfx_training.user_model.classifier import ONLY_PICTURES, Classifier, Normalised
from cfx_training.user_model.decisions import Decision

_TOLERANCE = 0.03
# Blobs this wide, in the model's pixels, differ by a shift of one pixel and not by a filter.
_BLOB = 12


@contextmanager
def loading(spec: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # Each library and each network failure has a type of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load or download {spec}: {cause:.300}") from error


def timm_classifier(name: str) -> Classifier:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

    model = timm.create_model(name, pretrained=True)
    if headless := model.num_classes == 0:
        model.reset_classifier(2)
    config = resolve_model_data_config(model)
    channels, height, width = config["input_size"]
    enlarged = math.floor(height / config["crop_pct"]), math.floor(width / config["crop_pct"])
    if config["crop_mode"] != "squash" and (config["crop_mode"] != "center" or height != width):
        raise InputError(f"cfx cannot reproduce the {config['crop_mode']} crop of timm:{name}")
    resize = enlarged if config["crop_mode"] == "squash" else enlarged[0]
    classes = model.pretrained_cfg.get("label_names")
    if classes is None and (subset := infer_imagenet_subset(model)):
        classes = map(_first_name, ImageNetInfo(subset).label_descriptions())
    return Classifier(
        Normalised(model, config["mean"], config["std"]),
        Preprocessing(height, width, channels, resize, config["interpolation"]),
        None if classes is None else tuple(classes),
        headless=headless,
    )


def torchvision_classifier(name: str) -> Classifier:
    from torchvision import models

    architecture, _, version = name.partition("/")
    weights = models.get_model_weights(architecture)[version or "DEFAULT"]
    transform = weights.transforms()
    side, interpolation = transform.crop_size[0], transform.interpolation.value
    return Classifier(
        Normalised(models.get_model(architecture, weights=weights), transform.mean, transform.std),
        Preprocessing(side, side, 3, transform.resize_size[0], interpolation),
        tuple(weights.meta["categories"]),
    )


def hugging_face_classifier(name: str) -> Classifier:
    from transformers import AutoImageProcessor, AutoModelForImageClassification, logging
    from transformers.utils import find_adapter_config_file

    logging.disable_progress_bar()
    if find_adapter_config_file(name):
        raise InputError(
            f"hf:{name} is an adapter, such as a LoRA, and not a whole model; merge it. Load its "
            "base model as in training, with your id2label, and run peft.PeftModel.from_pretrained"
            f"(base, {name!r}).merge_and_unload().save_pretrained(FOLDER). Save the image "
            "processor there too, and give hf:FOLDER"
        )
    model, report = AutoModelForImageClassification.from_pretrained(name, output_loading_info=True)
    missing = sorted(report["missing_keys"])
    if lost := [key for key in missing if "classifier" not in key.partition(".")[0]]:
        raise InputError(f"hf:{name} lacks {len(lost)} of the model's weights, such as {lost[0]}")
    labels = [label for _, label in sorted(model.config.id2label.items())]
    # ImageNet's labels list synonyms. Elsewhere, a comma is part of the name.
    names = map(_first_name, labels) if "tench, Tinca tinca" in labels else labels
    processor = AutoImageProcessor.from_pretrained(name)
    channels = getattr(getattr(model.config, "vision_config", model.config), "num_channels", 3)
    classifier = from_processor(model, processor, tuple(names), channels)
    if missing:
        return replace(classifier, headless=True)
    # These are the rules of transformers' own pipeline.
    if model.config.problem_type == "regression":
        raise InputError(
            f"hf:{name} is a regression model, so it has no class to change; in a TOML file, give "
            'it output = "score" and the threshold that production compares it with'
        )
    if model.config.problem_type == "multi_label_classification" or len(labels) == 1:
        return replace(classifier, decision=Decision("label_logits"))
    return classifier


def from_processor(
    model: Any, processor: Any, classes: tuple[str, ...] | None, channels: int = 3
) -> Classifier:
    """A model under a Hugging Face image processor's transform."""
    if channels not in (1, 3):
        raise InputError(f"the model takes {channels} channels, and {ONLY_PICTURES}")
    settings = processor.to_dict()
    size = settings["size"]
    resize = size.get("shortest_edge") or (size["height"], size["width"])
    if settings.get("crop_pct") and isinstance(resize, int):
        crop = resize, resize
        resize = int(resize / settings["crop_pct"]) if resize < 384 else None
    elif settings.get("do_center_crop"):
        crop = settings["crop_size"]["height"], settings["crop_size"]["width"]
    else:
        crop, resize = resize, None
    given = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (np.atleast_1d(each).tolist() for each in given)
    if max(len(mean), len(std)) > channels or (channels == 1 and settings.get("do_convert_rgb")):
        raise InputError(
            "the model takes grey pictures, and its image processor makes RGB ones; save the "
            "processor with one image_mean, one image_std and do_convert_rgb=False"
        )
    interpolation: Any = Image.Resampling(processor.resample).name.lower()
    scale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    rounding: Rounding | None = "down" if resize else None  # As transformers centres a crop.
    classifier = Classifier(
        Normalised(model, mean, std, scale, bgr=bool(settings.get("do_flip_channel_order"))),
        Preprocessing(
            crop[0], crop[1], 1 if channels == 1 else 3, resize, interpolation, rounding=rounding
        ),
        classes,
    )
    _check_transform(classifier, processor)
    return classifier


def _check_transform(classifier: Classifier, processor: Any) -> None:
    """Processors have settings of their own, so only running one shows that cfx matches it."""
    for probe in _probes(classifier.preprocessing):
        theirs = processor(images=probe, return_tensors="pt")["pixel_values"]
        pixels = torch.tensor(classifier.preprocessing.apply(probe))
        ours = classifier.network.prepared(to_unit(pixels[None]))
        if ours.shape != theirs.shape or (ours - theirs).abs().mean() > _TOLERANCE * theirs.std():
            raise InputError(
                f"cfx cannot reproduce {type(processor).__name__}, which does more than resize, "
                "crop and normalise; describe the model in a TOML file, with any other steps in a "
                "module around it, and check the result with cfx-export --expect"
            )


def _probes(preprocessing: Preprocessing) -> Iterator[Image.Image]:
    """Wide and tall pictures, whose crops leave every remainder that a rounding can tell apart."""
    side, random = preprocessing.framed_shape[0], np.random.default_rng(0)
    blobs = max(4, side // _BLOB)
    for extra in range(4):
        colours = Image.fromarray(random.integers(0, 256, (blobs, 2 * blobs, 3), np.uint8))
        wide = colours.resize((2 * (side * 16 // 9 + extra), 2 * side), Image.Resampling.BILINEAR)
        wide = wide.convert("L") if preprocessing.channels == 1 else wide
        yield from (wide, wide.transpose(Image.Transpose.TRANSPOSE))


def _first_name(synonyms: str) -> str:
    return synonyms.partition(",")[0]
