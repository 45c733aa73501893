"""Labels are a class for each image, [N], or for a multi-label model those that are on, [N, L]."""

from torch import Tensor
from torch.nn import functional


def label_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy of an image. That of several labels is their sum."""
    if labels.ndim == 1:
        return functional.cross_entropy(logits, labels)
    each = functional.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none")
    return each.sum(1).mean()


def membership(labels: Tensor, classes: int) -> Tensor:
    """Whether each image has each class, [N, classes]."""
    return labels if labels.ndim == 2 else functional.one_hot(labels, classes).bool()


def chance(labels: Tensor) -> float:
    """The share of answers that always giving the commonest one gets right."""
    if labels.ndim == 1:
        return int(labels.bincount().max()) / len(labels)
    return float((labels.float().mean(0) - 0.5).abs().mean() + 0.5)
