"""The class names of a PyTorch data set that wraps others, as `random_split` makes."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import ConcatDataset, Dataset

# A data set that lists its classes, and a row of it.
Origin = tuple[Any, int]


def inherited_names(dataset: Any, labels: Sequence[Any]) -> tuple[list[str], list[str]] | None:
    """Each label's name, and the classes in order. `None` where the wrapped sets do not tell.

    A wrapper may number its labels anew, so each is held against the wrapped set's own.
    """
    origins = _origins(dataset)
    if origins is None or len(origins) != len(labels):
        return None
    names = []
    for (source, row), label in zip(origins, labels, strict=True):
        is_index = isinstance(label, int) and 0 <= label < len(source.classes)
        if not is_index or label != _label_of(source, row):
            return None
        names.append(str(source.classes[label]))
    sources = {id(source): source for source, _ in origins}.values()
    orders = {tuple(map(str, source.classes)) for source in sources}
    return names, [*orders.pop()] if len(orders) == 1 else []


def _origins(dataset: Any) -> list[Origin] | None:
    if hasattr(dataset, "classes") and hasattr(dataset, "__len__"):
        return [(dataset, row) for row in range(len(dataset))]
    if isinstance(dataset, ConcatDataset):
        parts = [_origins(part) for part in dataset.datasets]
        return None if None in parts else [origin for part in parts for origin in part or ()]
    wrapped = [x for x in getattr(dataset, "__dict__", {}).values() if isinstance(x, Dataset)]
    origins = _origins(wrapped[0]) if len(wrapped) == 1 else None
    if origins is None or getattr(dataset, "indices", None) is None:
        return origins
    rows = [int(row) for row in dataset.indices]
    return [origins[row] for row in rows] if max(rows, default=0) < len(origins) else None


def _label_of(dataset: Any, row: int) -> Any:
    """torchvision's `targets` spare reading the image."""
    targets = getattr(dataset, "targets", None)
    return dataset[row][1] if targets is None else targets[row]
