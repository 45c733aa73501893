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


@dataclass(frozen=True)
class _Questions:
    """`sources` are the predicted classes and `labels` the true ones, unless it is multi-label."""

    pixels: Pixels
    targets: Sequence[int]
    sources: Sequence[int] = ()
    labels: Sequence[int] = ()


@plain_torch()
def evaluate(
    subject: Subject,
    data: Data,
    variants: Sequence[Variant],
    table: AttributeTable | None,
    settings: Settings,
) -> Evaluation:
    """Each held-out image is asked for a random other class of those that the data has."""
    in_words = [variant for variant in variants if subject.answers_in_words(variant)]
    in_pictures = [variant for variant in variants if variant not in in_words]
    if table and not in_words:
        raise InputError("an attribute table judges concepts, and these methods answer in pictures")
    if table and subject.manifest.multi_label:
        raise InputError("an attribute table compares two classes, and this bundle has labels")
    train, held_out = data.splits(subject.manifest.producer.get("training seed", 0))
    if subject.manifest.multi_label:
        questions = _label_questions(subject, held_out, settings)
    else:
        # An answer in pictures is judged by networks that know the training images' classes.
        among = _labels(subject, train if in_pictures else held_out).tolist()
        questions = _class_questions(subject, held_out, among, settings)
        if in_pictures and subject.has_a_vae:
            _check_trained_on(subject, questions.sources, among)
    pixels, labels = questions.pixels, questions.labels
    overall: Metrics = {"accuracy": share(np.equal(questions.sources, labels))} if labels else {}
    methods: dict[Variant, Metrics] = {}
    if in_words:
        methods |= _concept_methods(subject, questions, in_words, table)
        overall |= _projector_errors(subject)
    if in_pictures:
        # A multi-label model's data has one label an image at most, which trains no judge.
        networks = metric_networks_for(subject, train, settings) if labels else None
        answers = ask_in_turns(subject, in_pictures, pixels, questions.targets)
        if networks:
            seen = networks.sees(torch.tensor(pixels)).numpy()
            overall["judge's accuracy"] = share(seen == labels)
        for variant, given in answers.items():
            methods[variant] = outcome_metrics(subject, given, networks)
            methods[variant] |= picture_metrics(subject, pixels, given, networks)
    return Evaluation(len(pixels), overall, {variant: methods[variant] for variant in variants})


def _class_questions(
    subject: Subject, split: Split, among: Sequence[int], settings: Settings
) -> _Questions:
    pixels, labels = _sample(subject, split, settings.count, settings.seed)
    images = subject.manifest.preprocessing.framed(pixels)
    sources = subject.explainer.predict(images).argmax(1).tolist()
    targets = other_targets(sources, among, settings.seed)
    return _Questions(pixels, targets, sources, labels.tolist())


def _label_questions(subject: Subject, split: Split, settings: Settings) -> _Questions:
    """Each image has a random label turned over."""
    pixels, _ = _read(subject, split, settings.count, settings.seed)
    random = np.random.default_rng(settings.seed)
    targets = random.integers(len(subject.manifest.classes), size=len(pixels))
    return _Questions(pixels, targets.tolist())


def _check_trained_on(subject: Subject, sources: Sequence[int], trained: Sequence[int]) -> None:
    missing = set(sources) - set(trained)
    if missing:
        name = subject.manifest.classes[min(missing)]
        raise InputError(f"IM1 needs training images of class {name!r}")


def metric_networks_for(subject: Subject, train: Split, settings: Settings) -> MetricNetworks:
    most = _TRAINING_BYTES // math.prod(subject.manifest.preprocessing.shape)
    pixels, labels = map(torch.from_numpy, _sample(subject, train, most, settings.seed))
    classes = len(subject.manifest.classes)
    return MetricNetworks(
        pixels, labels, classes, settings.network_steps, settings.seed, subject.torch_device
    )


def _concept_methods(
    subject: Subject,
    questions: _Questions,
    variants: Sequence[Variant],
    table: AttributeTable | None,
) -> dict[Variant, Metrics]:
    offered, classes = subject.manifest.methods, subject.manifest.classes
    if table:
        table.check_covers(classes, [c for each in variants for c in offered[each.method].concepts])
    features, methods = subject.inside("features", questions.pixels), {}
    for variant in variants:
        concepts = offered[variant.method].concepts
        truth = table.aligned(classes, concepts) if table else None
        results = subject.explainer.explain_features(features, questions.targets, **vars(variant))
        methods[variant] = concept_metrics(results, concepts, truth, questions.labels)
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
    indices = class_indices(split, subject.manifest.classes)
    if isinstance(indices, InputError):
        raise indices
    return np.array(indices, np.int64)
