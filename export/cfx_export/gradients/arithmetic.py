"""Gradients of activations, arithmetic and reductions."""

import math

import numpy as np

from cfx_export.gradients.contexts import NodeContext, NoRuleError, Rule
from cfx_export.gradients.probing import VARIES
from cfx_export.graphs.values import Value, integers, is_positive, op, where, zeros_like

_SELU = {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}


def _finite(gradient: Value) -> Value:
    """0 at the edge of a function's domain, where one NaN would spoil the whole gradient."""
    return where(abs(gradient) < math.inf, gradient, 0.0)


def _two_slopes(x: Value, below_zero: Value | float) -> Value:
    above = is_positive(x)
    return above + (1 - above) * below_zero


def _hard_swish(s: NodeContext) -> Value:
    inside = is_positive(3 - abs(s.x))
    return s.g * (op("HardSigmoid", s.x, alpha=1 / 6, beta=0.5) + inside * s.x * (1 / 6))


def _mish(s: NodeContext) -> Value:
    tanh = op("Tanh", op("Softplus", s.x))
    return s.g * (tanh + s.x * (1 - tanh * tanh) * op("Sigmoid", s.x))


def _selu(s: NodeContext) -> Value:
    alpha, gamma = (float(s.attribute(name, default)) for name, default in _SELU.items())
    return s.g * _two_slopes(s.x, s.y / gamma + alpha) * gamma


def _prelu(s: NodeContext) -> Value:
    s.only_first_input()
    return s.g * _two_slopes(s.x, s.input(1))


def _power(s: NodeContext) -> Value:
    if s.index:
        return s.unbroadcast(_finite(s.g * s.y * op("Log", s.input(0))))
    exponent = s.input(1).to_float()
    gradient = s.g * exponent * op("Pow", s.x, exponent - 1)
    is_smooth = not s.varies(1) and np.isin(s.array(1), (1, 2, 3)).all()
    return s.unbroadcast(gradient if is_smooth else _finite(gradient))


def _product(s: NodeContext) -> Value:
    """A model may take x·log x everywhere, and afterwards choose 0 where x is."""
    other = s.input(1 - s.index)
    has_a_pole = other.node and other.node.operator in ("Log", "Reciprocal")
    return s.unbroadcast(_finite(s.g * other) if has_a_pole else s.g * other)


def _quotient(s: NodeContext) -> Value:
    gradient = (-s.g * s.y if s.index else s.g) / s.input(1)
    return s.unbroadcast(_finite(gradient) if s.varies(1) else gradient)


def _clip(s: NodeContext) -> Value:
    s.only_first_input()
    return s.g * op("Equal", s.x, s.y).to_float()


def _extreme(s: NodeContext) -> Value:
    """A tie goes to the first input."""
    wins = op("Equal", s.x, s.y).to_float()
    for earlier in range(s.index):
        wins = wins * (1 - op("Equal", s.input(earlier), s.y).to_float())
    return s.unbroadcast(s.g * wins)


def _where(s: NodeContext) -> Value:
    return s.unbroadcast(where(s.input(0), *((s.g, 0.0) if s.index == 1 else (0.0, s.g))))


def _softmax(s: NodeContext) -> Value:
    return s.y * (s.g - (s.g * s.y).sum(s.attribute("axis", -1)))


def _log_softmax(s: NodeContext) -> Value:
    return s.g - op("Exp", s.y) * s.g.sum(s.attribute("axis", -1))


def _axes(s: NodeContext) -> list[int]:
    rank = len(s.x_shape)
    if s.node.op_type.startswith("Global"):
        return [*range(2, rank)]
    given = s.array(1).reshape(-1).tolist() if s.has(1) else []
    axes = [axis % rank for axis in given or range(rank)]
    if any(s.x_shape[axis] == VARIES for axis in axes):
        raise NoRuleError("it mixes the rows of a batch")
    return axes


def _with_axes(s: NodeContext, reduced: Value) -> Value:
    """A reduction's output or its gradient, ready to broadcast against x."""
    axes = _axes(s)
    return reduced if s.attribute("keepdims", 1) else op("Unsqueeze", reduced, integers(*axes))


def _spread(s: NodeContext, gradient: Value) -> Value:
    return op("Expand", _with_axes(s, gradient), integers(*np.maximum(s.x_shape, 1)))


def _reduce_extreme(s: NodeContext) -> Value:
    winners = op("Equal", s.x, _with_axes(s, s.y)).to_float()
    return winners * (_with_axes(s, s.g) / winners.sum(*_axes(s)))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Identity", "Cast", "Dropout"), lambda s: s.g),
    "CastLike": lambda s: zeros_like(s.x) if s.index else s.g,
    "Neg": lambda s: -s.g,
    "Abs": lambda s: s.g * op("Sign", s.x),
    "Exp": lambda s: _finite(s.g * s.y),
    "Log": lambda s: _finite(s.g / s.x),
    "Sqrt": lambda s: _finite(s.g / (s.y * 2)),
    "Reciprocal": lambda s: _finite(-s.g * s.y * s.y),
    "Sin": lambda s: s.g * op("Cos", s.x),
    "Cos": lambda s: -s.g * op("Sin", s.x),
    "Erf": lambda s: s.g * op("Exp", -s.x * s.x) * (2 / math.sqrt(math.pi)),
    "Tanh": lambda s: s.g * (1 - s.y * s.y),
    "Sigmoid": lambda s: s.g * s.y * op("Sigmoid", -s.x),
    "Softplus": lambda s: s.g * op("Sigmoid", s.x),
    "Softsign": lambda s: s.g * op("Pow", 1 - abs(s.y), 2.0),
    "Relu": lambda s: s.g * is_positive(s.y),
    "LeakyRelu": lambda s: s.g * _two_slopes(s.x, s.attribute("alpha", 0.01)),
    "PRelu": _prelu,
    "Elu": lambda s: s.g * _two_slopes(s.x, s.y + s.attribute("alpha", 1.0)),
    "Celu": lambda s: s.g * _two_slopes(s.x, s.y / s.attribute("alpha", 1.0) + 1),
    "Selu": _selu,
    "HardSigmoid": lambda s: s.g * is_positive(s.y * (1 - s.y)) * s.attribute("alpha", 0.2),
    "HardSwish": _hard_swish,
    "Mish": _mish,
    "Clip": _clip,
    "Add": lambda s: s.unbroadcast(s.g),
    "Sum": lambda s: s.unbroadcast(s.g),
    "Mean": lambda s: s.unbroadcast(s.g / len(s.node.input)),
    "Sub": lambda s: s.unbroadcast(-s.g if s.index else s.g),
    "Mul": _product,
    "Div": _quotient,
    "Pow": _power,
    "Max": _extreme,
    "Min": _extreme,
    "Where": _where,
    "Softmax": _softmax,
    "LogSoftmax": _log_softmax,
    "ReduceSum": lambda s: _spread(s, s.g),
    "ReduceMean": lambda s: _spread(s, s.g / math.prod(s.x_shape[axis] for axis in _axes(s))),
    "ReduceSumSquare": lambda s: _with_axes(s, s.g * 2) * s.x,
    "GlobalAveragePool": lambda s: _spread(s, s.g / math.prod(s.x_shape[2:])),
    "GlobalMaxPool": _reduce_extreme,
    "ReduceMax": _reduce_extreme,
    "ReduceMin": _reduce_extreme,
    "ReduceL1": lambda s: _with_axes(s, s.g) * op("Sign", s.x),
    # The tiny length makes the gradient at 0 come out as 0, as PyTorch's does.
    "ReduceL2": lambda s: _with_axes(s, s.g) * (s.x / _with_axes(s, s.y + 1e-30)),
    "ReduceLogSumExp": lambda s: _with_axes(s, s.g) * _finite(op("Exp", s.x - _with_axes(s, s.y))),
}
