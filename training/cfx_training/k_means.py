"""Spherical k-means: groups of unit vectors, by their cosines."""

from torch import Tensor
from torch.nn import functional

# So a centre that no point chooses keeps its direction.
_INERTIA = 1e-6


def k_means(points: Tensor, centres: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    """Lloyd's algorithm, from these `centres`: the new ones [K, D], and each point's own [N]."""
    for _ in range(rounds):
        nearest = (points @ centres.T).argmax(1)
        centres = functional.normalize((centres * _INERTIA).index_add(0, nearest, points))
    return centres, nearest
