"""Compare a classifier's answers with a data set's labels."""

import logging
from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from cfx_runtime.errors import InputError
from cfx_training.data.splits import Split

log = logging.getLogger(__name__)

_IMAGES_TO_JUDGE_A_CLASS = 4
_ACCURACY_WHEN_RENAMED, _GAIN_WHEN_RENAMED = 0.8, 0.25


def label_spelling(split: Split, classes: Sequence[str]) -> Sequence[str] | None:
    """How the labels write each class: as its name or as its index. `None` if as neither."""
    for names in (classes, [str(index) for index in range(len(classes))]):
        if split.labels and set(split.labels) <= set(names):
            return names
    return None


def labelled_accuracy(
    predictions: Tensor, split: Split, classes: Sequence[str]
) -> dict[str, float]:
    """Empty where the labels are not the classifier's."""
    if predictions.ndim == 2:
        log.warning("the classifier's accuracy is not checked: it gives several labels an image")
        return {}
    if not (names := label_spelling(split, classes)):
        strangers = set(split.labels or ()) - set(classes)
        cause = f"it has no class {min(strangers)!r}" if strangers else "there are no labels"
        log.warning(f"the classifier's accuracy is not checked: {cause}")
        return {}
    pairs = Counter(zip((names[i] for i in predictions.tolist()), split.labels or (), strict=True))
    accuracy = sum(count for (name, label), count in pairs.items() if name == label) / len(split)
    _check_order(pairs, accuracy)
    return {"accuracy": accuracy}


def one_answer(predictions: Tensor, classes: Sequence[str]) -> str | None:
    """What to tell the user if the classifier says the same of every image."""
    if (predictions != predictions[0]).any():
        return None
    answer = repr(classes[int(predictions[0])]) if predictions.ndim == 1 else "the same labels"
    return (
        f"the classifier says {answer} for every image; "
        "check its weights, output, scale, mean and std"
    )


def _check_order(pairs: Counter[tuple[str, str]], accuracy: float) -> None:
    """Refuse a good classifier whose classes have each other's names."""
    usual = {name: label for (name, label), _ in reversed(pairs.most_common())}
    renamed = sum(pairs[pair] for pair in usual.items()) / pairs.total()
    if (
        len(set(usual.values())) == len(usual) > 1
        and pairs.total() >= _IMAGES_TO_JUDGE_A_CLASS * len(usual)
        and renamed >= max(_ACCURACY_WHEN_RENAMED, accuracy + _GAIN_WHEN_RENAMED)
    ):
        name, label = next(pair for pair in usual.items() if pair[0] != pair[1])
        raise InputError(
            f"the classes seem out of order: the classifier says {name!r} for images of {label!r}, "
            f"and renaming would take its accuracy from {accuracy:.0%} to {renamed:.0%}; "
            "list classes in the order of its outputs, in a TOML file"
        )
