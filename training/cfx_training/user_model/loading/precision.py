"""Run in float32 a model whose weights came in another precision."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_OTHER_FLOATS = (torch.float16, torch.bfloat16, torch.float64)
_CASTS = (Tensor.half, Tensor.bfloat16, Tensor.double)


def has_other_floats(model: nn.Module) -> bool:
    return any(weight.dtype in _OTHER_FLOATS for weight in model.parameters())


class InFloat32(TorchFunctionMode):
    """The model's own code may still cast to the precision that its weights had."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        named = {name: _widened(value) for name, value in (kwargs or {}).items()}
        return (Tensor.float if func in _CASTS else func)(*map(_widened, args), **named)


def _widened(value: Any) -> Any:
    return torch.float32 if isinstance(value, torch.dtype) and value in _OTHER_FLOATS else value
