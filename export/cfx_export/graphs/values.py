"""Symbolic tensors. Arithmetic on them records ONNX nodes, and `serialise` keeps those in use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import TensorProto


@dataclass(eq=False)
class Node:
    operator: str
    inputs: tuple["Value | None", ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1


class Value:
    """The output of a node, or, in the subclasses, a leaf."""

    def __init__(self, node: Node | None = None, index: int = 0) -> None:
        self.node, self.index = node, index

    def __add__(self, other: "Operand") -> "Value":
        return op("Add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return op("Sub", self, other)

    def __rsub__(self, other: "Operand") -> "Value":
        return op("Sub", other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return op("Mul", self, other)

    def __truediv__(self, other: "Operand") -> "Value":
        return op("Div", self, other)

    def __matmul__(self, other: "Operand") -> "Value":
        return op("MatMul", self, other)

    def __neg__(self) -> "Value":
        return op("Neg", self)

    def __abs__(self) -> "Value":
        return op("Abs", self)

    def __gt__(self, other: "Value | float") -> "Value":
        return op("Greater", self, other)

    def __lt__(self, other: "Value | float") -> "Value":
        return op("Less", self, other)

    def __le__(self, other: "Operand") -> "Value":
        return op("LessOrEqual", self, other)

    def __and__(self, other: "Value") -> "Value":
        return op("And", self, other)

    def affine(self, weight: "Operand", bias: "Operand") -> "Value":
        """[N, in] @ [in, out] + bias, in one node."""
        return op("Gemm", self, weight, bias)

    def sum(self, *axes: int, keep: bool = True) -> "Value":
        return self.reduce("Sum", *axes, keep=keep)

    def reduce(self, kind: str, *axes: int, keep: bool = True) -> "Value":
        return op(f"Reduce{kind}", self, integers(*axes), keepdims=int(keep))

    def transpose(self, *order: int) -> "Value":
        return op("Transpose", self, perm=order)

    def reshape_rows(self, *shape: int) -> "Value":
        return op("Reshape", self, integers(-1, *shape))

    def to_float(self) -> "Value":
        return op("Cast", self, to=TensorProto.FLOAT)


class Constant(Value):
    def __init__(self, array: NDArray[Any] | torch.Tensor | float) -> None:
        super().__init__()
        if isinstance(array, torch.Tensor):
            array = array.detach().numpy()
        self.array = array if isinstance(array, np.ndarray) else np.array(array, np.float32)


class Port(Value):
    """A graph's input or output. `row` is its shape after the batch axis, or `None` if a scalar."""

    def __init__(self, name: str, row: tuple[int, ...] | None, dtype: int = TensorProto.FLOAT):
        super().__init__()
        self.name, self.row, self.dtype = name, row, dtype

    def renamed(self, name: str) -> "Port":
        return Port(name, self.row, self.dtype)


@dataclass(frozen=True, eq=False)
class Body:
    """The body of a `Loop`, as its attribute. Nodes that need none of its inputs stay outside."""

    inputs: tuple[Port, ...]
    outputs: dict[Port, Value]


Operand = Value | NDArray[Any] | torch.Tensor | float
# Carries a gradient from a function's output back to its input.
Pullback = Callable[[Value], Value]
Differentiable = Callable[[Value], tuple[Value, Pullback]]


def op(operator: str, *inputs: Operand | None, **attributes: Any) -> Value:
    return op_with_outputs(operator, 1, *inputs, **attributes)[0]


def op_with_outputs(
    operator: str, outputs: int, *inputs: Operand | None, **attributes: Any
) -> list[Value]:
    values = tuple(x if x is None or isinstance(x, Value) else Constant(x) for x in inputs)
    node = Node(operator, values, attributes, outputs)
    return [Value(node, index) for index in range(outputs)]


def integers(*values: int) -> Constant:
    return Constant(np.array(values, np.int64))


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return op("Where", condition, chosen, otherwise)


def argmax(rows: Value) -> Value:
    """[N, width] to [N, 1]. Indices are floats, for which CUDA has every kernel."""
    return op("ArgMax", rows, axis=1).to_float()


def one_hot(index: Value, width: int) -> Value:
    return op("Equal", index, np.arange(width, dtype=np.float32)).to_float()


def is_positive(values: Value, by: float = 0.0) -> Value:
    """1 or 0. A steep ramp is one vectorised node, and several times faster than `Sign`."""
    return op("HardSigmoid", values, alpha=1e30, beta=0.0 - 1e30 * by)


def zeros_like(values: Value) -> Value:
    """Also where they are infinite, unlike a product with 0."""
    return is_positive(values) * 0
