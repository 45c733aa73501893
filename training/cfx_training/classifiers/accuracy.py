"""Compare a classifier's answers with a data set's labels."""

from collections.abc import Sequence

from torch import Tensor

from cfx_training.data.splits import Split


def label_spelling(split: Split, classes: Sequence[str]) -> Sequence[str] | None:
    """How the labels write each class: as its name or as its index. `None` if as neither."""
    for names in (classes, [str(index) for index in range(len(classes))]):
        if split.labels and set(split.labels) <= set(names):
            return names
    return None


def labelled_accuracy(said: Tensor, split: Split, classes: Sequence[str]) -> dict[str, float]:
    """Empty where the labels are not the classifier's."""
    if not (names := label_spelling(split, classes)):
        return {}
    pairs = zip(said.tolist(), split.labels or (), strict=True)
    return {"accuracy": sum(names[index] == label for index, label in pairs) / len(split)}
