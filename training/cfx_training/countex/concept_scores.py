"""Which concepts an image shows, and which a class has."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from cfx_training.countex.grounding import Grounding

# An image shows the concepts whose strength is above SHOWN, up to MOST_SHOWN of them.
SHOWN, MOST_SHOWN = 1.2, 12
# A class has a concept that this share of its training images show.
_SHARE_OF_A_CLASS = 0.4
# With all of the mean taken off, what every image shows (fur) would count no more than what none
# does (a desert). With none taken off, every image would show the same.
_OF_THE_MEAN = 0.75
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Evidence:
    """`projected` is g_proj of some images' features. It varies less than CLIP's own embeddings.

    The rows of `prevalence`, `typical` and `has` are the classes, or the labels and then their
    absences. One that no training image was given has nothing.
    """

    grounding: Grounding
    bank: Tensor
    projected: Tensor
    classes: int

    def affine(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """W and b such that pW + b are the strengths, whose root mean square over these is 1."""
        # What all prompts share is no evidence for any. One concept alone keeps its direction.
        directions = functional.normalize(self.bank - self.bank.sum(0) / (len(self.bank) + 1)).T
        origin = _OF_THE_MEAN * self.grounding.embeddings.mean(0)
        some = embeddings[:: 1 + len(embeddings) // _ROWS_AT_ONCE]
        weight = directions / ((some - origin) @ directions).square().mean().sqrt().clamp(min=1e-9)
        return weight, -origin @ weight

    @cached_property
    def of_projected(self) -> tuple[Tensor, Tensor]:
        return self.affine(self.projected)

    @property
    def prevalence(self) -> Tensor:
        """Of each class's training images, the share that show each concept, as CLIP sees them."""
        return self._class_means[0]

    @property
    def typical(self) -> Tensor:
        """Each concept's mean strength in each class."""
        return self._class_means[1]

    @property
    def has(self) -> Tensor:
        return (self.prevalence >= _SHARE_OF_A_CLASS).float()

    @cached_property
    def _class_means(self) -> Tensor:
        embeddings, predictions = self.grounding.embeddings, self.grounding.predictions
        weight, bias = self.affine(embeddings)
        sums, counts = torch.zeros(()), torch.zeros(())
        for rows in torch.arange(len(predictions)).split(_ROWS_AT_ONCE):
            members, strengths = self._members(predictions[rows]), embeddings[rows] @ weight + bias
            sums = sums + members.T @ torch.stack([shown(strengths).float(), strengths])
            counts = counts + members.sum(0)[:, None]
        return sums / counts.clamp(min=1)

    def _members(self, predictions: Tensor) -> Tensor:
        if predictions.ndim == 2:
            return torch.cat([predictions, ~predictions], 1).float()
        return functional.one_hot(predictions, self.classes).float()


def shown(strengths: Tensor) -> Tensor:
    """[N, concepts] of strengths, to whether each concept is shown."""
    least = strengths.topk(min(MOST_SHOWN, strengths.shape[1])).values[:, -1:]
    return (strengths > SHOWN) & (strengths >= least)
