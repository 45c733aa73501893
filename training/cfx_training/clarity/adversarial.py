"""Adversarial training by the fast gradient sign method."""

from collections.abc import Callable

import torch
from torch import Tensor


def adversarial_loss(
    loss_of: Callable[[Tensor], Tensor], inputs: Tensor, epsilon: float, in_unit_range: bool = False
) -> Tensor:
    """The mean of the loss at x and at x + ε·sign(∇loss). With ε = 0, the plain loss."""
    if not epsilon:
        return loss_of(inputs)
    inputs = inputs.detach().requires_grad_()
    clean = loss_of(inputs)
    (gradient,) = torch.autograd.grad(clean, inputs, retain_graph=True)
    attacked = inputs.detach() + epsilon * gradient.sign()
    return (clean + loss_of(attacked.clamp(0, 1) if in_unit_range else attacked)) / 2
