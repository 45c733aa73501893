"""From a `SPEC` to a classifier."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from cfx_runtime.datasets.labels import Classes, Labelling
from cfx_runtime.errors import InputError
from cfx_training.data.data_sets import Data, Split
from cfx_training.data.sizing import preprocessing_for
from cfx_training.data.sources import DataSource, read_data
from cfx_training.user_model.classifier import ZERO_SHOT, Classifier, Normalised
from cfx_training.user_model.loading import hubs
from cfx_training.user_model.loading.calibration import calibrated
from cfx_training.user_model.loading.descriptions import (
    call_factory,
    described_classifier,
    toml_classifier,
)
from cfx_training.user_model.loading.readings import (
    as_its_library_reads,
    in_the_depth_of,
    with_whole_arrays,
)
from cfx_training.user_model.loading.weight_digests import tensor_digest
from cfx_training.user_model.loading.wordnet import wordnet_ids

log = logging.getLogger(__name__)

ClassifierSpec = str | os.PathLike[str] | nn.Module | Mapping[str, Any]

_HUBS = {
    "timm": hubs.timm_classifier,
    "torchvision": hubs.torchvision_classifier,
    "hf": hubs.hugging_face_classifier,
}
_WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".pkl", ".bin", ".tar", ".safetensors")
_LARGEST_ASSUMED_SIDE = 1024


def load_classifier(spec: ClassifierSpec, images: Split) -> Classifier:
    """`images` give a bare module's input size, and show how a score or a label varies."""
    return calibrated(_described(spec) or _bare(spec, images), images)


def classifier_and_data(
    spec: ClassifierSpec,
    source: DataSource,
    labelling: Labelling,
    fit_head: bool = False,
    keep_16_bits: bool = True,
) -> tuple[Classifier, Data]:
    """The model's classes tell which folders or columns hold the labels, as in an audit."""
    described = _described(spec, fit_head)
    if described and (names := described.classes) and not fit_head:
        classes = Classes(names, wordnet_ids(names), described.decision.multi_label)
        labelling = replace(labelling, classes=classes)
    data = read_data(source, labelling)
    classifier = described or _bare(spec, data.train)
    if not classifier.weight_digests:
        classifier = replace(classifier, weight_digests=tensor_digest(classifier.network.model))
    if keep_16_bits:
        classifier = in_the_depth_of(data.train, classifier, fit_head)
    data = with_whole_arrays(data, classifier)
    return calibrated(classifier, data.train), data


def _described(spec: ClassifierSpec, fit_head: bool = False) -> Classifier | None:
    """`None` for a bare module, or a factory of one."""
    if isinstance(spec, Mapping):
        return described_classifier(spec, Path(), "classifier")
    if not isinstance(spec, nn.Module):
        spec = os.fspath(spec)
        if spec.lower().endswith(".toml"):
            return toml_classifier(Path(spec))
        if spec.lower().endswith(".onnx"):
            raise InputError(f"describe {spec} in a TOML file, under the key onnx, and give that")
        if spec.lower().endswith(_WEIGHT_SUFFIXES) and Path(spec).is_file():
            raise InputError(
                f"cfx builds no model from {spec}, since that would run code from a file; in a "
                "TOML file, give the model's class as factory and its state dict as weights"
            )
        source, _, name = spec.partition(":")
        if source in _HUBS:
            with hubs.loading(spec):
                classifier = _HUBS[source](name)
            return classifier if fit_head else as_its_library_reads(classifier, source)
        if source == "open_clip":
            raise InputError(f"{spec} has no classes of its own. {ZERO_SHOT}")
        if not name:
            raise InputError(
                f"unknown classifier {spec!r}; give timm:NAME, torchvision:NAME, hf:NAME, "
                "package.module:factory, a .toml file that describes your model, or, for "
                "cfx-train countex and cfx build --words, linear"
            )
    return None


def _bare(spec: Any, images: Split) -> Classifier:
    factory = spec if isinstance(spec, nn.Module) else os.fspath(spec)
    network = Normalised(call_factory(factory, {}, Path()))
    preprocessing = preprocessing_for(images, limit=_LARGEST_ASSUMED_SIDE)
    preprocessing = replace(preprocessing, exif=None, transparency=None)
    classifier = Classifier(network, preprocessing, None, output_stated=False)
    log.warning(
        f"assuming that the classifier takes NCHW floats in 0..1 of shape {classifier.input_shape} "
        "and returns logits; a TOML file can say otherwise"
    )
    return classifier
