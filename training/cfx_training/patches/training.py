"""`cfx-train patches`: from a classifier and its images to a run."""

import logging
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cfx_runtime.datasets.labels import Labelling, LabelMap, Location
from cfx_training.data.data_sets import Data, Split
from cfx_training.data.sources import DataSource
from cfx_training.patches.image_pass import Observer, check_count
from cfx_training.patches.stored import Model
from cfx_training.runs import RunIndex, check_run_folder, write_run
from cfx_training.torch_devices import plain_torch
from cfx_training.user_model.accuracy import check_class_order, labelled_accuracy, one_answer
from cfx_training.user_model.decisions import Decision
from cfx_training.user_model.heads import fit_linear_head, stored_bottom, without_head
from cfx_training.user_model.loading.specs import ClassifierSpec, classifier_and_data
from cfx_training.user_model.storing.stored_classifier import StoredClassifier
from cfx_training.user_model.storing.stored_networks import StoredNetwork

log = logging.getLogger(__name__)

_IMAGES_TO_CHECK = 128


@plain_torch()
def train_patches(
    data: DataSource,
    out: str | os.PathLike[str],
    classifier: ClassifierSpec,
    *,
    fit_head: bool = False,
    seed: int = 0,
    labels: Location | None = None,
    file_column: str | None = None,
    label_column: str | None = None,
    label_map: LabelMap | None = None,
) -> dict[str, float]:
    """Classify a sample of the images, write a run with some of them, and return its quality.

    Args:
        data: A path, a pair of arrays (images, labels), or a data set of (image, label) items.
            Only a fitted head needs the labels.
        out: A new or empty folder, or an earlier run, which is replaced at the end.
        classifier: The model to explain: a SPEC, a module, or a mapping with a TOML file's keys.
        fit_head: Replace the classifier's head by a linear one, fitted to the labels.
        seed: Settles which pictures are kept.
        labels, file_column, label_column, label_map: As for `cfx_runtime.audit`.

    Raises:
        ValueError: The data or the model cannot be used.
        FileNotFoundError: The data, or a file that it or the classifier names, is not there.
        FileExistsError: `out` holds files that cfx did not write.
    """
    check_run_folder(Path(out))
    labelling = Labelling(labels, file_column, label_column, label_map)
    loaded, dataset = classifier_and_data(classifier, data, labelling, fit_head)
    check_count(len(dataset.train))
    classes = dataset.classes() if fit_head else dataset.label_names()
    log.info("turning the classifier into a graph")
    if fit_head:
        loaded, headless, shape = without_head(loaded, classes)
        bottom = stored_bottom(loaded, headless)
        observer = Observer(bottom, loaded.preprocessing)
        observed = observer.observe(dataset.train, lambda features: features)
        truths = torch.from_numpy(observed.split.indices(classes))
        head = fit_linear_head(observed.kept, truths, len(classes))
        model = Model(bottom, StoredNetwork.of(head, shape), Decision())
        quality = _accuracy(observer, model, dataset, classes)
        predicted = model.predicted(observed.kept)
    else:
        classes, whole = loaded.class_names(classes), StoredClassifier.of(loaded)
        model = Model(whole.network, None, whole.decision)
        observer = Observer(model.bottom, loaded.preprocessing)
        quality = _accuracy(observer, model, dataset, classes)
        observed = observer.observe_sample(dataset.train, model.predicted, len(classes), seed)
        predicted = observed.kept
        check_class_order(predicted, observed.split, classes)
    _warn_of_missing_classes(predicted, observed.split, classes)
    patches = observer.patches(observed, predicted, classes, seed)
    description = patches.description() | {"decision": asdict(model.decision), "seed": seed}
    index = RunIndex(
        "patches",
        classes,
        loaded.preprocessing,
        description,
        quality,
        weight_digests=loaded.weight_digests,
    )
    write_run(Path(out), index, patches.files() | model.files())
    return quality


def _accuracy(
    observer: Observer, model: Model, dataset: Data, classes: tuple[str, ...]
) -> dict[str, float]:
    """On a sample of the held-out images."""
    split = dataset.held_out
    if not (split and split.labels):
        return {}
    rows = np.random.default_rng(0).permutation(len(split))[:_IMAGES_TO_CHECK].tolist()
    observed = observer.observe(split.subset(rows), model.predicted)
    if not dataset.train.labels:
        check_class_order(observed.kept, observed.split, classes)
    quality = labelled_accuracy(observed.kept, observed.split, classes)
    if not quality:
        return {}
    return quality | {"images_checked": len(observed.split)}


def _warn_of_missing_classes(predicted: Tensor, split: Split, classes: tuple[str, ...]) -> None:
    if problem := one_answer(predicted, split, classes):
        log.warning(f"warning: {problem}")
    elif predicted.ndim == 1 and 1 < len(predicted.unique()) < len(classes):
        given = len(predicted.unique())
        log.warning(
            f"warning: the classifier gives these images {given} of its {len(classes)} classes, "
            "so there is nothing to add for the others"
        )
