"""What a gradient rule is told about the node that it differentiates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from cfx_export.gradients.probing import VARIES, Probe, Shape
from cfx_export.graphs.values import Value, integers, op
from cfx_training.user_model.onnx_graphs.editing import attributes
from cfx_training.user_model.onnx_graphs.executing import one_node


class NoRuleError(Exception):
    """A rule does not cover this use of its operator. The message says what is unusual."""


@dataclass(frozen=True)
class NodeContext:
    """A node, one of whose inputs (`index`) is to get a gradient from those of the outputs.

    With `holding`, it is for an attribution, which holds a norm's spread still.
    """

    node: onnx.NodeProto
    index: int
    values: Mapping[str, Value]
    gradients: Mapping[str, Value]
    probe: Probe
    holding: bool = False

    @property
    def x(self) -> Value:
        return self.input(self.index)

    @property
    def y(self) -> Value:
        return self.values[self.node.output[0]]

    @property
    def g(self) -> Value:
        return self.gradients[self.node.output[0]]

    @property
    def x_shape(self) -> Shape:
        return self.shape(self.index)

    @property
    def y_shape(self) -> Shape:
        return self.probe.shapes[self.node.output[0]]

    def input(self, index: int) -> Value:
        return self.values[self.node.input[index]]

    def shape(self, index: int) -> Shape:
        return self.probe.shapes[self.node.input[index]]

    def varies(self, index: int) -> bool:
        """Whether an input depends on the values of the graph's own."""
        return self.node.input[index] in self.probe.on_values

    def has(self, index: int) -> bool:
        return index < len(self.node.input) and bool(self.node.input[index])

    def array(self, index: int) -> NDArray[Any]:
        """An input's value in the probe: for axes, pads and the like, which are settled."""
        return self.probe.arrays[self.node.input[index]]

    def attribute(self, name: str, default: Any = None) -> Any:
        return attributes(self.node).get(name, default)

    def as_function(self) -> Callable[[NDArray[Any]], NDArray[Any]]:
        """The node as a function of its first input, with the others as in the probe."""
        function, first = one_node(self.node, self.probe.arrays), self.node.input[0]
        return lambda array: function({first: np.ascontiguousarray(array, np.float32)})[0]

    def only_first_input(self) -> None:
        if self.index:
            raise NoRuleError("its weights or settings depend on the input")

    def shaped_like_x(self, value: Value) -> Value:
        settled = self.x_shape.count(VARIES) <= 1
        return op("Reshape", value, integers(*self.x_shape) if settled else op("Shape", self.x))

    def unbroadcast(self, gradient: Value) -> Value:
        """Sum a gradient of the output's shape over the axes along which x was repeated."""
        if extra := len(self.y_shape) - len(self.x_shape):
            gradient = gradient.sum(*range(extra), keep=False)
        pairs = enumerate(zip(self.x_shape, self.y_shape[extra:], strict=True))
        repeated = [axis for axis, (x, y) in pairs if x == 1 != y]
        return gradient.sum(*repeated) if repeated else gradient


Rule = Callable[[NodeContext], Value]
