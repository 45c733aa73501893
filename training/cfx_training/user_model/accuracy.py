"""Compare a classifier's answers with a data set's labels."""

import json
import logging
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from cfx_runtime.datasets.class_order import Indices, Reordering, better_order, label_pairs
from cfx_runtime.datasets.labels import Classes
from cfx_runtime.errors import InputError
from cfx_training.data.data_sets import Split
from cfx_training.user_model.loading.wordnet import wordnet_ids

log = logging.getLogger(__name__)

_MOST_NAMES_SHOWN = 100


def class_indices(split: Split, classes: Sequence[str]) -> list[int] | InputError:
    """Each image's class, with the labels read as an audit reads them, or why one has none."""
    if not split.labels:
        return InputError("there are no labels")
    ids = () if {*split.labels} <= {*classes} else wordnet_ids(classes)
    found = Classes(classes, ids).indices(split.labels)
    indices = {}
    for label, index in found.items():
        if isinstance(index, InputError):
            return InputError(f"{index}; --map LABEL=CLASS renames a label")
        indices[label] = index
    return [indices[label] for label in split.labels]


def labelled_accuracy(
    predictions: Tensor, split: Split, classes: Sequence[str]
) -> dict[str, float]:
    """Empty where the labels are not the classifier's."""
    if predictions.ndim == 2:
        log.warning("the classifier's accuracy is not checked: it gives several labels an image")
        return {}
    truths = class_indices(split, classes)
    if isinstance(truths, InputError):
        log.warning(f"the classifier's accuracy is not checked: {truths}")
        return {}
    return {"accuracy": float(np.mean(predictions.numpy() == truths))}


def check_class_order(predictions: Tensor, split: Split, classes: Sequence[str]) -> None:
    """Refuse a classifier whose classes have each other's names.

    The training images tell best. On others, a model that learnt a shortcut may swap two classes.
    """
    if not split.labels:
        return
    labels, outputs = _pairs(predictions, split.labels, classes)
    found = better_order(labels, outputs, classes)
    if found is None:
        return
    label, output = next(iter(found.moves.items()))
    if predictions.ndim == 2:
        evidence = f"the classifier turns {classes[output]!r} on for images of {classes[label]!r}"
    else:
        before = float(np.mean(labels == outputs))
        after = before + (found.mended - found.made) / len(labels)
        evidence = (
            f"the classifier says {classes[output]!r} for images of {classes[label]!r}, and "
            f"another order takes it from {before:.0%} to {after:.0%} right"
        )
    raise InputError(
        f"the classes seem out of order: {evidence}; in a TOML file, list classes in the order of "
        f"its outputs{_suggestion(found, classes)}. If it is the labels that are mixed up, rename "
        "them with --map LABEL=CLASS"
    )


def _pairs(
    predictions: Tensor, cells: Sequence[str], names: Sequence[str]
) -> tuple[Indices, Indices]:
    """The true and the predicted classes. A label that is no class, as `unsure`, has no say."""
    multi_label = predictions.ndim == 2
    classes = Classes(names, () if {*cells} <= {*names} else wordnet_ids(names), multi_label)
    parts = {cell: classes.parts(cell) if multi_label else [cell] for cell in {*cells}}
    labels = sorted({label for each in parts.values() for label in each})
    usable = [x for x in labels if classes.named(x)] or [x for x in labels if x.isdecimal()]
    index_of = {x: index for x, index in classes.indices(usable).items() if isinstance(index, int)}
    if multi_label:
        truth = np.zeros(predictions.shape, np.bool_)
        for row, cell in enumerate(cells):
            truth[row, [index_of[x] for x in parts[cell] if x in index_of]] = True
        return label_pairs(truth, predictions.numpy())
    rows = [row for row, cell in enumerate(cells) if cell in index_of]
    return np.array([index_of[cells[row]] for row in rows], np.int64), predictions.numpy()[rows]


def _suggestion(found: Reordering, classes: Sequence[str]) -> str:
    """The whole list, where the images settle it and it is short enough to read."""
    class_at = {output: label for label, output in found.moves.items()}
    if class_at.keys() != found.moves.keys() or len(classes) > _MOST_NAMES_SHOWN:
        return ""
    names = [classes[class_at.get(output, output)] for output in range(len(classes))]
    return f", which seems to be classes = {json.dumps(names, ensure_ascii=False)}"


def one_answer(predictions: Tensor, split: Split, classes: Sequence[str]) -> str | None:
    """What to tell the user if the classifier says the same of every image, and should not.

    An anomaly detector's images are often all good, and then it only logs what follows from that.
    """
    if (predictions != predictions[0]).any():
        return None
    is_one_kind = len({*(split.labels or ())}) <= 1
    if predictions.ndim == 2:
        answer, may_be_right = "the same labels", is_one_kind and not predictions.any()
    else:
        index = int(predictions[0])
        answer, truths = repr(classes[index]), class_indices(split, classes)
        if isinstance(truths, InputError):
            may_be_right = is_one_kind and len(classes) == 2
        else:
            may_be_right = {*truths} == {index}
    said, keys = f"the classifier says {answer} for every image", "threshold, scale, mean and std"
    if not may_be_right:
        return f"{said}; check its weights, output, {keys}"
    log.warning(
        f"warning: {said}. If they are all of that kind, answers will lead toward it, and seldom "
        f"away; if not, check its {keys}"
    )
    return None
