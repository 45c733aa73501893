"""What Clarity learns from: pixels, with the data's labels or the user's classifier's answers."""

import logging
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.data.data_sets import Data, Split, set_aside
from cfx_training.fitting import in_batches
from cfx_training.pixels import to_unit
from cfx_training.torch_devices import moved
from cfx_training.user_model.accuracy import check_class_order, labelled_accuracy, one_answer
from cfx_training.user_model.classifier import Classifier
from cfx_training.user_model.onnx_graphs.editing import location
from cfx_training.user_model.onnx_graphs.in_torch import without_a_gradient
from cfx_training.user_model.storing.stored_classifier import StoredClassifier

log = logging.getLogger(__name__)

_FEWEST_IMAGES = 20
_TUNING_IMAGES = 3000


@dataclass(frozen=True)
class TrainingSet:
    """`quality` holds the classifier's accuracy on the data's labels, where both exist."""

    classes: tuple[str, ...]
    preprocessing: Preprocessing
    pixels: Tensor
    labels: Tensor
    held_pixels: Tensor
    held_labels: Tensor
    classifier: StoredClassifier | None = None
    quality: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_labels(cls, dataset: Data, preprocessing: Preprocessing, seed: int) -> "TrainingSet":
        classes = dataset.classes()
        (pixels, train), (held_pixels, held_out) = _read(dataset, preprocessing, seed)
        missing = set(classes) - set(train.labels or ())
        if missing:
            raise InputError(f"class {min(missing)!r} has no readable training image")
        labels, held_labels = (torch.from_numpy(s.indices(classes)) for s in (train, held_out))
        return cls(classes, preprocessing, pixels, labels, held_pixels, held_labels)

    @classmethod
    def from_classifier(
        cls, dataset: Data, classifier: Classifier, seed: int, device: torch.device
    ) -> "TrainingSet":
        classes = classifier.class_names(dataset.label_names())
        stored = StoredClassifier.of(classifier)
        _check_gradient(stored)
        (pixels, train), (held_pixels, held_out) = _read(dataset, classifier.preprocessing, seed)
        network, decision = moved(classifier.network, device), classifier.decision

        def logits_of(batch: Tensor) -> Tensor:
            return decision.logits(network(to_unit(batch.to(device)))).cpu()

        def classified(pixels: Tensor, split: Split) -> tuple[Tensor, Split, Tensor]:
            logits = in_batches(logits_of, pixels, 64, "classifying")
            kept, rows = split.with_a_class(logits)
            pixels = pixels if len(kept) == len(split) else pixels[rows]  # A copy is large.
            return pixels, kept, decision.said(logits[rows])

        log.info("asking the classifier about every image")
        pixels, train, labels = classified(pixels, train)
        held_pixels, held_out, held_labels = classified(held_pixels, held_out)
        check_class_order(*((labels, train) if train.labels else (held_labels, held_out)), classes)
        quality = labelled_accuracy(held_labels, held_out, classes)
        if quality:
            log.info(f"it gets {quality['accuracy']:.2%} of the held-out labels right")
        if problem := one_answer(labels, train, classes):
            raise InputError(problem)
        if labels.ndim == 2:
            for index in (labels == labels[0]).all(0).nonzero()[:, 0].tolist():
                log.warning(f"{classes[index]!r} never changes; no search will turn it over")
        elif 1 < len(labels.unique()) < len(classes):
            seen = len(labels.unique())
            log.warning(
                f"it gives {seen} of its {len(classes)} classes; no search will reach the others"
            )
        training_set = cls(
            classes, classifier.preprocessing, pixels, labels, held_pixels, held_labels
        )
        return replace(training_set, classifier=stored, quality=quality)

    def fitting_and_tuning_rows(self, seed: int) -> tuple[list[int], list[int]]:
        alike = [0] * len(self.labels) if self.labels.ndim == 2 else self.labels.tolist()
        names = [self.classes[label] for label in alike]
        rows = set_aside(Split(names, names), min(0.05, _TUNING_IMAGES / len(names)), seed)
        if not rows[1]:
            raise InputError("too few images: no class has two")
        return rows


def _check_gradient(classifier: StoredClassifier) -> None:
    """The export would find this out only after the training."""
    network = classifier.network
    if node := without_a_gradient(network.onnx.dequantised):
        flag = ", and cfx-export will need --gradient analytic" if network.program else ""
        log.warning(
            f"cfx has no gradient for {node.op_type} in {location(node)}, so the classifier will "
            f"confirm answers and guide no search{flag}; for better answers, replace it first"
        )


def _read(dataset: Data, preprocessing: Preprocessing, seed: int) -> list[tuple[Tensor, Split]]:
    (pixels, train), (held_pixels, held_out) = (s.read(preprocessing) for s in dataset.splits(seed))
    if len(train) < _FEWEST_IMAGES or not held_out:
        raise InputError(
            f"too few readable images: {len(train)} to train on and {len(held_out)} held out; "
            f"Clarity needs {_FEWEST_IMAGES} to run, and thousands to do well"
        )
    return [(torch.from_numpy(pixels), train), (torch.from_numpy(held_pixels), held_out)]
