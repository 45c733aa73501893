"""`--expect` in a build or an export, which writes nothing unless production agrees."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from cfx_export.errors import ExportError
from cfx_export.methods.margins import prediction_tensor
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.expectations import Expectations, MismatchError, Rule, read_expectations
from cfx_training.data.sources import DataSource, read_data
from cfx_training.pixels import to_unit
from cfx_training.user_model.decisions import Decision
from cfx_training.user_model.loading.specs import ClassifierSpec, classifier_and_data


def rule_of(decision: Decision) -> Rule:
    return Rule(decision.multi_label, decision.probability_threshold, decision.formula)


def check_before_writing(
    expected: Expectations, actual: np.ndarray, classes: Sequence[str], decision: Decision
) -> None:
    try:
        expected.check(actual, classes, rule_of(decision))
    except MismatchError as error:
        raise ExportError(f"{error}; nothing was written") from error


@torch.no_grad()
def check_before_training(
    path: Path, data: DataSource, spec: ClassifierSpec, labelling: Labelling, fit_head: bool
) -> None:
    """Against the model itself, so that a wrong description costs no pass over the images."""
    if fit_head:  # There is no model yet.
        read_expectations(path, read_data(data, labelling).classes(), Rule())
        return
    model, dataset = classifier_and_data(spec, data, labelling)
    classes = model.class_names(dataset.label_names())
    expected = read_expectations(path, classes, rule_of(model.decision))
    pictures = (to_unit(torch.tensor(model.preprocessing.apply(x)[None])) for x in expected.files)
    logits = model.decision.logits(torch.cat([*map(model.network, pictures)]))
    prediction = prediction_tensor(logits, model.decision.boundary(len(classes)))
    check_before_writing(expected, prediction.probabilities.numpy(), classes, model.decision)
