"""Features as one vector for each image, and a linear head fitted to them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_WEIGHT_PENALTY = 10.0


class Pool(nn.Module):
    """Average over positions. Concepts move every position alike, so only this is projected."""

    def __init__(self, spatial_axes: tuple[int, ...]) -> None:
        super().__init__()
        self.spatial_axes = spatial_axes

    def forward(self, features: Tensor) -> Tensor:
        return features.mean(self.spatial_axes) if self.spatial_axes else features


@torch.enable_grad()
def fit_linear_head(features: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """Logistic regression with an L2 penalty, on centred features of unit spread."""
    mean = features.mean(0)
    spread = (features - mean).square().mean().sqrt().clamp(min=1e-12)
    standard = (features - mean) / spread
    head = nn.Linear(features.shape[1], classes)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        penalty = _WEIGHT_PENALTY * head.weight.square().sum() / len(labels)
        loss = functional.cross_entropy(head(standard), labels) + penalty
        loss.backward()
        return loss

    optimiser.step(closure)
    head.requires_grad_(False).eval()
    head.bias.sub_(head.weight.div_(spread) @ mean)
    return head
