"""Run a reference as another machine might have rounded it."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# The names of PyTorch's functions, methods and operators, but not of those that work in place.
_LAYER = re.compile(r"(conv\w*|linear|matmul|b?mm|addmm|baddbmm|einsum)(\.\w+)?")
_SINGULAR = re.compile(r"(r?sqrt|r?pow|exp|log|logsumexp|reciprocal|r?(true)?div|mul)(\.\w+)?")
_NOISE_SEEDS = 4
# A graph may be this much further from its reference than a noisy reference is.
TIMES_THE_SPREAD = 1.5


class Rounding(TorchFunctionMode):
    """Adds noise to what each layer computes. Two signs of one seed fall on either side of a tie.

    As in the graphs, no gradient passes a function where its derivative is infinite.
    """

    def __init__(self, noise: float = 0.0, seed: int = 0) -> None:
        super().__init__()
        self._noise, self._random = noise, torch.Generator().manual_seed(seed)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "").replace("__", "")
        if _SINGULAR.fullmatch(name):
            args = [*map(_with_a_finite_gradient, args)]
        result = func(*args, **kwargs or {})
        if self._noise and _LAYER.fullmatch(name) and result.is_floating_point():
            values = result.detach()
            noise = torch.randn(values.shape, generator=self._random) * self._noise
            # A sum of zeros is exact on any machine.
            return result + (noise * values.square().mean().sqrt() * (values != 0)).to(result.dtype)
        return result


def noisy_roundings(noise: float) -> list[Rounding]:
    return [Rounding(sign * noise, seed) for seed in range(_NOISE_SEEDS) for sign in (1, -1)]


def _with_a_finite_gradient(value: Any) -> Any:
    if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
        value = value.view_as(value)
        value.register_hook(lambda g: g if g is None else g.nan_to_num(0, 0, 0))
    return value
