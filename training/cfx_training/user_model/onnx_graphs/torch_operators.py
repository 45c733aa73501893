"""ONNX operators as PyTorch functions, from the specification of opset 18."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Call:
    """One node's inputs and attributes, and the shape of its output."""

    inputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    shape: torch.Size

    @property
    def x(self) -> Tensor:
        return self[0]

    def __getitem__(self, index: int) -> Tensor:
        value = self.inputs[index]
        assert value is not None
        return value

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, default: Any) -> Any:
        return self.attributes.get(name, default)

    def per_axis(self, name: str, default: int = 1) -> list[int]:
        return list(self.get(name, [default] * (self.x.ndim - 2)))


Operator = Callable[[Call], Tensor]


def _margins(c: Call, kernel: Sequence[int]) -> list[int]:
    """What makes the windows fit exactly, in the order of `functional.pad`. Below 0 it crops."""
    margins: list[int] = []
    for axis, size in enumerate(c.x.shape[2:]):
        reach = c.per_axis("dilations")[axis] * (kernel[axis] - 1) + 1
        total = (c.shape[2 + axis] - 1) * c.per_axis("strides")[axis] + reach - size
        same = {b"SAME_UPPER": max(total, 0) // 2, b"SAME_LOWER": (max(total, 0) + 1) // 2}
        before = same.get(c.get("auto_pad", b""), c.per_axis("pads", 0)[axis])
        margins = [before, total - before, *margins]
    return margins


def _for_rank(name: str, c: Call) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(functional, f"{name}{c.x.ndim - 2}d")
    return function


def _conv(c: Call) -> Tensor:
    padded = functional.pad(c.x, _margins(c, c[1].shape[2:]))
    geometry = c.per_axis("strides"), 0, c.per_axis("dilations"), c.get("group", 1)
    return _for_rank("conv", c)(padded, c[1], c.optional(2), *geometry)


def _conv_transpose(c: Call) -> Tensor:
    geometry = 0, c.per_axis("output_padding", 0), c.get("group", 1), c.per_axis("dilations")
    y = _for_rank("conv_transpose", c)(c.x, c[1], c.optional(2), c.per_axis("strides"), *geometry)
    for axis in range(2, y.ndim):
        y = y.narrow(axis, c.per_axis("pads", 0)[axis - 2], c.shape[axis])
    return y


def _max_pool(c: Call) -> Tensor:
    kernel = c.per_axis("kernel_shape")
    padded = functional.pad(c.x, _margins(c, kernel), value=-math.inf)
    return _for_rank("max_pool", c)(
        padded, kernel, c.per_axis("strides"), 0, c.per_axis("dilations")
    )


def _average_pool(c: Call) -> Tensor:
    kernel = c.per_axis("kernel_shape")
    margins, counted = _margins(c, kernel), torch.ones_like(c.x)
    counted_margins = [0] * len(margins)
    if c.get("count_include_pad", 0):  # What ceil_mode adds beyond the padding never counts.
        ends = c.get("pads", [])[: -len(kernel) - 1 : -1]
        counted_margins = [*margins]
        counted_margins[1::2] = ends or margins[1::2]
        if not ends and c.get("ceil_mode", 0):
            counted_margins[1::2] = [0] * len(kernel)
    counted = functional.pad(counted, counted_margins, value=1)
    rest = [total - part for total, part in zip(margins, counted_margins, strict=True)]
    pool, strides = _for_rank("avg_pool", c), c.per_axis("strides")
    total = pool(functional.pad(c.x, margins), kernel, strides)
    return total / pool(functional.pad(counted, rest), kernel, strides)


def _gemm(c: Call) -> Tensor:
    a, b = (c[i].T if c.get(name, 0) else c[i] for i, name in enumerate(("transA", "transB")))
    product: Tensor = c.get("alpha", 1.0) * a @ b
    return product if c.optional(2) is None else product + c.get("beta", 1.0) * c[2]


def _layer_norm(c: Call) -> Tensor:
    shape = c.x.shape[c.get("axis", -1) :]
    scaled = functional.layer_norm(c.x, shape, eps=c.get("epsilon", 1e-5)) * c[1]
    return scaled if c.optional(2) is None else scaled + c[2]


def _local_response_norm(c: Call) -> Tensor:
    settings = c.get("alpha", 1e-4), c.get("beta", 0.75), c.get("bias", 1.0)
    return functional.local_response_norm(c.x, c.attributes["size"], *settings)


def _clip(c: Call) -> Tensor:
    low, high = c.optional(1), c.optional(2)
    clipped = c.x if low is None and high is None else c.x.clamp(low, high)
    return c.x.where(c.x == clipped, clipped)  # A value on the bound keeps its whole gradient.


def _reduction(function: Callable[[Tensor, list[int]], Tensor]) -> Operator:
    def reduce(c: Call) -> Tensor:
        axes = [] if c.optional(1) is None else c[1].flatten().tolist()
        return function(c.x, axes or list(range(c.x.ndim))).reshape(c.shape)

    return reduce


def _of_all_inputs(function: Callable[[Tensor, Tensor], Tensor]) -> Operator:
    return lambda c: functools.reduce(function, (c[index] for index in range(len(c.inputs))))


def _elementwise(function: Callable[[Tensor], Tensor]) -> Operator:
    return lambda c: function(c.x)


_SAME_NAME = "Abs Cos Erf Exp Log Neg Reciprocal Relu Sigmoid Sin Sqrt Tanh".split()
_FUNCTIONAL = "HardSwish Mish Softplus Softsign".split()

OPERATORS: dict[str, Operator] = {
    **{name: _elementwise(getattr(torch, name.lower())) for name in _SAME_NAME},
    **{name: _elementwise(getattr(functional, name.lower())) for name in _FUNCTIONAL},
    **{
        name: _of_all_inputs(getattr(torch, name.lower()))
        for name in ("Add", "Sub", "Mul", "Div", "Pow", "MatMul")
    },
    "Sum": _of_all_inputs(torch.add),
    "Mean": lambda c: _of_all_inputs(torch.add)(c) / len(c.inputs),
    # A tie goes to the first input.
    "Max": _of_all_inputs(lambda a, b: a.where(a >= b, b)),
    "Min": _of_all_inputs(lambda a, b: a.where(a <= b, b)),
    "Where": lambda c: c[1].where(c[0], c[2]),
    "Clip": _clip,
    "LeakyRelu": lambda c: functional.leaky_relu(c.x, c.get("alpha", 0.01)),
    "PRelu": lambda c: c.x.where(c.x > 0, c.x * c[1]),
    "Elu": lambda c: functional.elu(c.x, c.get("alpha", 1.0)),
    "Celu": lambda c: functional.celu(c.x, c.get("alpha", 1.0)),
    "Selu": lambda c: functional.elu(c.x, c.get("alpha", 1.6732632)) * c.get("gamma", 1.050701),
    "HardSigmoid": lambda c: functional.hardtanh(c.x * c.get("alpha", 0.2) + c.get("beta", 0.5), 0),
    "Softmax": lambda c: c.x.softmax(c.get("axis", -1)),
    "LogSoftmax": lambda c: c.x.log_softmax(c.get("axis", -1)),
    "Transpose": lambda c: c.x.permute(*c.get("perm", range(c.x.ndim)[::-1])),
    "Einsum": lambda c: torch.einsum(c.attributes["equation"].decode(), *c.inputs),
    "Gemm": _gemm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda c: c.x.flatten(2).mean(2).reshape(c.shape),
    "GlobalMaxPool": lambda c: c.x.flatten(2).amax(2).reshape(c.shape),
    "BatchNormalization": lambda c: functional.batch_norm(
        c.x, c[3], c[4], c[1], c[2], eps=c.get("epsilon", 1e-5)
    ),
    "InstanceNormalization": lambda c: functional.instance_norm(
        c.x, weight=c[1], bias=c[2], eps=c.get("epsilon", 1e-5)
    ),
    "LayerNormalization": _layer_norm,
    "LRN": _local_response_norm,
    "ReduceSum": _reduction(torch.sum),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMin": _reduction(torch.amin),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceSumSquare": _reduction(lambda x, axes: x.square().sum(axes)),
    "ReduceL1": _reduction(lambda x, axes: x.abs().sum(axes)),
    "ReduceL2": _reduction(lambda x, axes: torch.linalg.vector_norm(x, dim=axes)),
}
