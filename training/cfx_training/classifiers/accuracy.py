"""Compare a classifier's answers with a data set's labels."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from cfx_runtime.auditing.statistics import sign_test
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.labels import Classes
from cfx_training.classifiers.wordnet import wordnet_ids
from cfx_training.data.splits import Split

log = logging.getLogger(__name__)

_IMAGES_TO_JUDGE_A_CLASS = 4
_ACCURACY_WHEN_RENAMED, _GAIN_WHEN_RENAMED = 0.8, 0.25
_GAIN_AS_TEXT, _BY_CHANCE = 0.05, 0.001


def class_indices(split: Split, classes: Sequence[str]) -> list[int] | InputError:
    """Each image's class, with the labels read as an audit reads them, or why one has none."""
    if not split.labels:
        return InputError("there are no labels")
    ids = () if {*split.labels} <= {*classes} else wordnet_ids(classes)
    found = Classes(classes, ids).indices(split.labels)
    for error in (x for x in found.values() if isinstance(x, InputError)):
        return InputError(f"{error}; --map LABEL=CLASS renames a label")
    return [index for label in split.labels if isinstance(index := found[label], int)]


def labelled_accuracy(
    predictions: Tensor, split: Split, classes: Sequence[str]
) -> dict[str, float]:
    """Empty where the labels are not the classifier's."""
    if predictions.ndim == 2:
        log.warning("the classifier's accuracy is not checked: it gives several labels an image")
        return {}
    if isinstance(truths := class_indices(split, classes), InputError):
        log.warning(f"the classifier's accuracy is not checked: {truths}")
        return {}
    check_text_order(predictions, split, classes)
    pairs = Counter(zip(predictions.tolist(), truths, strict=True))
    accuracy = sum(count for (given, truth), count in pairs.items() if given == truth) / len(split)
    _check_order(pairs, accuracy, classes)
    return {"accuracy": accuracy}


def check_text_order(predictions: Tensor, split: Split, classes: Sequence[str]) -> None:
    """cfx orders numbered folders by value, and torchvision as text: 1, 10, 11, 2."""
    is_numbered = all(map(str.isdecimal, classes))
    by_value = [*classes] if is_numbered else [*map(str, range(len(classes)))]
    if predictions.ndim == 2 or not split.labels or not {*split.labels} <= {*by_value}:
        return
    as_text, pairs = sorted(by_value), [*zip(predictions.tolist(), split.labels, strict=True)]
    now, other = (np.array([x[i] == label for i, label in pairs]) for x in (by_value, as_text))
    mended, made = int((other & ~now).sum()), int((now & ~other).sum())
    is_clear = other.mean() >= now.mean() + _GAIN_AS_TEXT
    if is_clear and sign_test(mended, made)[0] < _BY_CHANCE:
        raise InputError(
            f"the classes seem out of order: the classifier gets {now.mean():.0%} right, and "
            f"{other.mean():.0%} if its outputs are in the order {', '.join(as_text):.60}, as "
            "torchvision's ImageFolder sorts folders; in a TOML file, list the folders' names as "
            "classes, in the order of its outputs"
        )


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
        answer, truths = repr(classes[index := int(predictions[0])]), class_indices(split, classes)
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


def _check_order(pairs: Counter[tuple[int, int]], accuracy: float, classes: Sequence[str]) -> None:
    """Refuse a good classifier whose classes have each other's names."""
    usual = {name: label for (name, label), _ in reversed(pairs.most_common())}
    renamed = sum(pairs[pair] for pair in usual.items()) / pairs.total()
    if (
        len(set(usual.values())) == len(usual) > 1
        and pairs.total() >= _IMAGES_TO_JUDGE_A_CLASS * len(usual)
        and renamed >= max(_ACCURACY_WHEN_RENAMED, accuracy + _GAIN_WHEN_RENAMED)
    ):
        name, label = next((classes[x], classes[y]) for x, y in usual.items() if x != y)
        raise InputError(
            f"the classes seem out of order: the classifier says {name!r} for images of {label!r}, "
            f"and renaming would take its accuracy from {accuracy:.0%} to {renamed:.0%}; "
            "list classes in the order of its outputs, in a TOML file"
        )
