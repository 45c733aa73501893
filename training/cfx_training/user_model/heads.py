"""Features as one vector for each image, and a linear head fitted to them."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from cfx_runtime.errors import InputError
from cfx_training.data.sizing import for_own_model
from cfx_training.user_model.classifier import Classifier
from cfx_training.user_model.decisions import Decision
from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.splitting import position_axes, split, split_graph
from cfx_training.user_model.storing.stored_networks import StoredNetwork

_WEIGHT_PENALTY = 10.0


class Pool(nn.Module):
    """Average over positions. Concepts move every position alike, so only this is projected."""

    def __init__(self, spatial_axes: tuple[int, ...]) -> None:
        super().__init__()
        self.spatial_axes = spatial_axes

    def forward(self, features: Tensor) -> Tensor:
        return features.mean(self.spatial_axes) if self.spatial_axes else features


def in_halves(
    classifier: Classifier,
) -> tuple[nn.Module, nn.Module, tuple[int, ...], tuple[int, ...]]:
    """f_bottom, f_top, the features' shape, and those of their axes that are positions."""
    if isinstance(classifier.network.model, OnnxModule) or not (parts := split(classifier)):
        return split_graph(classifier)
    bottom, top, shape = parts
    return bottom, top, shape, position_axes(bottom, classifier.input_shape)


def stored_bottom(classifier: Classifier, bottom: nn.Module) -> StoredNetwork:
    is_graph = any(isinstance(each, OnnxModule) for each in bottom.modules())
    return StoredNetwork.of(bottom, classifier.input_shape, prune=not is_graph)


def with_own_head(classifier: Classifier) -> Classifier:
    return replace(classifier, preprocessing=for_own_model(classifier.preprocessing))


def without_head(
    classifier: Classifier, labels: Sequence[str]
) -> tuple[Classifier, nn.Module, tuple[int, ...]]:
    """The classifier as a new head needs it, its f_bottom with pooling, and the features' shape."""
    classifier = with_own_head(replace(classifier, headless=False))
    classifier.class_names(labels)  # The names go with the head, but this also checks the model.
    bottom, _, shape, axes = in_halves(classifier)
    if axes:
        bottom = nn.Sequential(bottom, Pool(axes)).eval()
        shape = tuple(Pool(axes)(torch.zeros(1, *shape)).shape[1:])
    return replace(classifier, decision=Decision()), bottom, shape


@torch.enable_grad()
def fit_linear_head(features: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """Logistic regression with an L2 penalty, on centred features of unit spread."""
    present = len(labels.unique())
    if present < classes:
        raise InputError(
            f"only {present} of the {classes} classes have a training image that can be read; "
            "mend or remove the files and rows that were skipped"
        )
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
