"""From a bundle and a data set to the metrics of each method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Pixels
from cfx_training.data.data_sets import Data, Split
from cfx_training.evaluation.attributes import AttributeTable
from cfx_training.evaluation.concept_metrics import concept_metrics
from cfx_training.evaluation.image_metrics import ask_in_turns, outcome_metrics, picture_metrics
from cfx_training.evaluation.intervals import Estimate, Metrics, share
from cfx_training.evaluation.metric_networks import MetricNetworks
from cfx_training.evaluation.settings import Settings
from cfx_training.evaluation.subjects import Subject, Variant, other_targets
from cfx_training.torch_devices import plain_torch
from cfx_training.user_model.accuracy import class_indices

_TRAINING_BYTES = 1 << 30


@dataclass(frozen=True)
class Evaluation:
    images: int
    overall: Metrics
    methods: dict[Variant, Metrics]


@plain_torch()
def evaluate(
    subject: Subject,
    data: Data,
    variants: Sequence[Variant],
    table: AttributeTable | None,
    settings: Settings,
) -> Evaluation:
    """Each held-out image is asked for a random other class of those that the data has."""
    in_words = subject.manifest.methods[variants[0].method].answer == "concepts"
    if table and not in_words:
        raise InputError("an attribute table judges concepts, and this bundle answers in pictures")
    train, held_out = data.splits(subject.manifest.producer.get("training seed", 0))
    if subject.manifest.multi_label:
        if table:
            raise InputError("an attribute table compares two classes, and this bundle has labels")
        return _turning_labels(subject, held_out, variants, settings, in_words)
    pixels, labels = _sample(subject, held_out, settings.count, settings.seed)
    images = subject.manifest.preprocessing.framed(pixels)
    sources = subject.explainer.predict(images).argmax(1).tolist()
    overall = {"accuracy": share(sources == labels)}
    if in_words:
        among = _labels(subject, held_out).tolist()
        targets = other_targets(sources, among, settings.seed)
        methods = _concept_methods(subject, pixels, targets, variants, table, labels.tolist())
        return Evaluation(len(pixels), overall | _projector_errors(subject), methods)
    metric_networks = referees_for(subject, train, settings)
    among = _labels(subject, train).tolist()
    for source in set(sources) - set(among):
        raise InputError(f"IM1 needs training images of class {subject.manifest.classes[source]!r}")
    answers = ask_in_turns(subject, variants, pixels, other_targets(sources, among, settings.seed))
    overall["judge's accuracy"] = share(
        metric_networks.sees(torch.tensor(pixels)).numpy() == labels
    )
    methods = {
        variant: outcome_metrics(subject, given, metric_networks)
        | picture_metrics(subject, pixels, given, metric_networks)
        for variant, given in answers.items()
    }
    return Evaluation(len(pixels), overall, methods)


def _turning_labels(
    subject: Subject, split: Split, variants: Sequence[Variant], settings: Settings, in_words: bool
) -> Evaluation:
    """Each image has a random label turned over. The data's one label an image trains no judge."""
    pixels, _ = _read(subject, split, settings.count, settings.seed)
    random = np.random.default_rng(settings.seed)
    targets = random.integers(len(subject.manifest.classes), size=len(pixels)).tolist()
    if in_words:
        methods = _concept_methods(subject, pixels, targets, variants, None)
        return Evaluation(len(pixels), _projector_errors(subject), methods)
    methods = {
        variant: outcome_metrics(subject, given, None)
        | picture_metrics(subject, pixels, given, None)
        for variant, given in ask_in_turns(subject, variants, pixels, targets).items()
    }
    return Evaluation(len(pixels), {}, methods)


def referees_for(subject: Subject, train: Split, settings: Settings) -> MetricNetworks:
    most = _TRAINING_BYTES // math.prod(subject.manifest.preprocessing.shape)
    pixels, labels = map(torch.from_numpy, _sample(subject, train, most, settings.seed))
    classes = len(subject.manifest.classes)
    return MetricNetworks(
        pixels, labels, classes, settings.network_steps, settings.seed, subject.torch_device
    )


def _concept_methods(
    subject: Subject,
    pixels: Pixels,
    targets: list[int],
    variants: Sequence[Variant],
    table: AttributeTable | None,
    labels: Sequence[int] = (),
) -> dict[Variant, Metrics]:
    offered, classes = subject.manifest.methods, subject.manifest.classes
    if table:
        table.check_covers(classes, [c for each in variants for c in offered[each.method].concepts])
    features, methods = subject.inside("features", pixels), {}
    for variant in variants:
        concepts = offered[variant.method].concepts
        truth = table.aligned(classes, concepts) if table else None
        results = subject.explainer.explain_features(features, targets, **vars(variant))
        methods[variant] = concept_metrics(results, concepts, truth, labels)
    return methods


def _projector_errors(subject: Subject) -> Metrics:
    """Training measured these, since a bundle holds no CLIP to compare with."""
    quality, errors = subject.manifest.quality, Metrics()
    for name in ("projector", "inverse_projector"):
        if f"{name}_nmse" in quality:
            value, margin = quality[f"{name}_nmse"], quality[f"{name}_nmse_margin"]
            title = f"{name.replace('_', ' ')} NMSE"
            errors[title] = Estimate(value, value - margin, value + margin)
    return errors


def _sample(
    subject: Subject, split: Split, count: int, seed: int
) -> tuple[Pixels, NDArray[np.int64]]:
    _labels(subject, split)  # Refuses the labels before the images are read.
    pixels, readable = _read(subject, split, count, seed)
    return pixels, _labels(subject, readable)


def _read(subject: Subject, split: Split, count: int, seed: int) -> tuple[Pixels, Split]:
    rows = np.random.default_rng(seed).permutation(len(split))[:count]
    pixels, readable = split.subset(rows.tolist()).read(subject.manifest.preprocessing)
    if not readable:
        raise InputError("none of the images can be read")
    return pixels, readable


def _labels(subject: Subject, split: Split) -> NDArray[np.int64]:
    if not split.labels:
        raise InputError("evaluation needs labelled images, for training and held out")
    if isinstance(indices := class_indices(split, subject.manifest.classes), InputError):
        raise indices
    return np.array(indices, np.int64)
