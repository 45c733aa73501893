"""Compare a classifier's answers with a data set's labels."""

from collections.abc import Sequence

from torch import Tensor

from cfx_training.data.splits import Split


def labelled_accuracy(said: Tensor, split: Split, classes: Sequence[str]) -> dict[str, float]:
    """Labels may be the classifier's names or its indices. For any others, the result is empty."""
    for names in (classes, [str(index) for index in range(len(classes))]):
        if split.labels and set(split.labels) <= set(names):
            pairs = zip(said.tolist(), split.labels, strict=True)
            return {"accuracy": sum(names[index] == label for index, label in pairs) / len(split)}
    return {}
