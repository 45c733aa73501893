"""Whether an image is like the training images, as the classifier's features tell."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from cfx_training.k_means import k_means

_IMAGES_FOR_A_CENTRE = 4
_MOST_CENTRES = 128
_MOST_AXES = 16
_ROUNDS = 10
_FOLDS = 4
# For each of the two distances.
_SHARE_WITHIN = 0.997
# Where the features hardly vary, rounding alone would pass a lower limit.
_LEAST_LIMITS = (1e-4, 1.0)


@dataclass(frozen=True)
class Distribution:
    """Two distances from the training images' features, each with its limit.

    A large network answers an unknown picture faintly, so its features lie near the mean, and only
    their angle to the nearest of `centres` tells. A small one has few directions, and there the
    picture lies far along one of the main `axes`, which are scaled by their spread.
    """

    centres: Tensor
    axes: Tensor
    offsets: Tensor
    limits: Tensor

    @classmethod
    def fit(cls, features: Tensor, seed: int) -> "Distribution":
        """The limits come from images that played no part in what they are held against."""
        order = torch.randperm(len(features), generator=torch.Generator().manual_seed(seed))
        features, fold = features[order], torch.arange(len(order)) % _FOLDS
        unseen = [
            cls._of(features[fold != each]).distances(features[fold == each])
            for each in range(_FOLDS)
        ]
        limits = torch.cat(unseen).quantile(_SHARE_WITHIN, dim=0, interpolation="higher")
        return replace(cls._of(features), limits=limits.maximum(torch.tensor(_LEAST_LIMITS)))

    @classmethod
    def _of(cls, features: Tensor) -> "Distribution":
        mean = features.mean(0)
        centred = (features - mean).double()  # In float32, a tiny spread underflows to NaN.
        variances, axes = (x.float() for x in torch.linalg.eigh(centred.T @ centred / len(centred)))
        least = 1e-4 * variances[-1] + 1e-6 * mean.square().sum() + 1e-12
        spreads = (variances[-_MOST_AXES:].relu() + least).sqrt()
        axes = axes[:, -_MOST_AXES:] / spreads
        unit = functional.normalize(features)
        count = min(_MOST_CENTRES, 1 + len(unit) // _IMAGES_FOR_A_CENTRE)
        centres, _ = k_means(unit, unit[:count], _ROUNDS)
        return cls(centres, axes, -mean @ axes, torch.ones(2))

    def distances(self, features: Tensor) -> Tensor:
        """[N, 2], as multiples of the limits: 1 − the cosine, and Mahalanobis's."""
        nearest = (functional.normalize(features) @ self.centres.T).amax(1)
        along: Tensor = (features @ self.axes + self.offsets).norm(dim=1)
        return torch.stack([1 - nearest, along], 1) / self.limits

    def ood_score(self, features: Tensor) -> Tensor:
        """The out-of-distribution score, [N, 1]: 1, or more for an image unlike the others."""
        return self.distances(features).amax(1, keepdim=True).clamp(min=1)
