"""An attribution by autograd, for the parity check."""

import torch
from torch import Tensor

from cfx_runtime.bundle.declarations import LOWEST
from cfx_training.patches.stored import Model
from cfx_training.user_model.onnx_graphs.editing import fixed_batch
from cfx_training.user_model.onnx_graphs.in_torch import GraphInTorch
from cfx_training.user_model.onnx_graphs.positions import FeatureMap


@torch.enable_grad()
def attribution_in_torch(model: Model, picture: Tensor, goal: Tensor, at: FeatureMap) -> Tensor:
    """Of one picture, [1, channels, height, width] in 0..1, and the class that `goal` marks."""
    graph = model.bottom.onnx.dequantised
    batch = picture.expand(fixed_batch(graph) or 1, -1, -1, -1)
    tensors = GraphInTorch(graph).from_inside(batch, at.tensor)
    logits = model.logits(tensors[graph.graph.output[0].name][:1])
    log_odds = (logits * goal).sum()
    if not model.decision.multi_label:
        log_odds = log_odds - (logits + goal * LOWEST).logsumexp(1).sum()
    (gradient,) = torch.autograd.grad(log_odds, tensors[at.tensor])
    a, g = (
        x[0].reshape(at.channels, -1) if at.channels_first else x[0].reshape(-1, at.channels).T
        for x in (tensors[at.tensor].detach().float(), gradient.float())
    )
    summed = ((a - a.mean(1, keepdim=True)) * g).sum(0)
    return summed[slice(*at.span)].reshape(1, *at.grid)
