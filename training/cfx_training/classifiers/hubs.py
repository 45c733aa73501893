"""Published classifiers, with their own transforms and class names."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import Image

from cfx_runtime.errors import Error, InputError
from cfx_runtime.images import Preprocessing
from cfx_training.classifiers.classifier import Classifier, Normalised


@contextmanager
def loading(spec: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # Each library and each network failure has a type of its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load or download {spec}: {cause:.300}") from error


def timm_classifier(name: str) -> Classifier:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset, resolve_model_data_config

    model = timm.create_model(name, pretrained=True)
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
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    model, report = AutoModelForImageClassification.from_pretrained(name, output_loading_info=True)
    if report["missing_keys"]:
        raise InputError(f"hf:{name} has no trained classifier; for a CLIP model, use 'linear'")
    labels = model.config.id2label
    return from_processor(
        model,
        AutoImageProcessor.from_pretrained(name),
        tuple(_first_name(labels[index]) for index in range(len(labels))),
    )


def from_processor(model: Any, processor: Any, classes: tuple[str, ...] | None) -> Classifier:
    """A model under a Hugging Face image processor's transform."""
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
    mean, std = (
        (processor.image_mean, processor.image_std) if processor.do_normalize else ([0], [1])
    )
    interpolation: Any = Image.Resampling(processor.resample).name.lower()
    scale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    return Classifier(
        Normalised(model, mean, std, scale),
        Preprocessing(crop[0], crop[1], 3, resize, interpolation),
        classes,
    )


def _first_name(synonyms: str) -> str:
    return synonyms.partition(",")[0]
