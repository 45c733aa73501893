"""A float16 or quantised graph without its rounding. Its gradient stands in for the graph's."""

from collections.abc import Container, Iterator
from itertools import takewhile
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from cfx_runtime.bundle.manifest import Precision
from cfx_training.user_model.onnx_graphs.editing import Arrays, Builder, attributes, dependents
from cfx_training.user_model.onnx_graphs.executing import EveryTensor

_HALVES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
_COARSE = {*_HALVES, TensorProto.UINT8, TensorProto.INT8}
_CASTS = {"Cast", "Identity", "QuantizeLinear", "DequantizeLinear"}
RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_ENDINGS = {"Softmax", "LogSoftmax", "Sigmoid"}


def precision_of(model: onnx.ModelProto) -> Precision:
    """The coarsest that it computes in."""
    if any(node.op_type.endswith("QuantizeLinear") for node in model.graph.node):
        return "8-bit"
    return "float16" if _casts_to(model, _HALVES) else "float32"


def is_rounded(model: onnx.ModelProto) -> bool:
    return precision_of(model) != "float32"


def last_operator(model: onnx.ModelProto) -> str:
    """The last one that does more than round or reshape."""
    operators = (node.op_type for node in _backwards(model.graph))
    return next((name for name in operators if name not in _CASTS | RESHAPES), "")


def dequantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """In float32 throughout. Quantising still clips, since a ReLU is often folded into it."""
    if not (is_rounded(model) or _casts_to(model, _COARSE)):
        return model
    graph, arrays = model.graph, EveryTensor(model).of_noise(2)
    varying, skipped = dependents(graph, on_shape=True), _rounding_of_the_output(graph)
    new = Builder("dequantised")
    for node in graph.node:
        if node.output[0] in skipped:
            new.add("Identity", node.input[0], output=node.output[0])
        elif varying.intersection(node.input):
            for name in node.input:
                if name and name not in varying:
                    new.constant(_widened(arrays[name]), name)
            _add_dequantised(new, node, arrays)
    return new.model(graph.input, graph.output)


def _casts_to(model: onnx.ModelProto, types: Container[int]) -> bool:
    casts = (node for node in model.graph.node if node.op_type == "Cast")
    return any(attributes(node)["to"] in types for node in casts)


def _backwards(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """From the output, by way of each node's first input."""
    name = graph.output[0].name
    for node in reversed(graph.node):
        if name in node.output and node.input:
            yield node
            name = node.input[0]


def _rounding_of_the_output(graph: onnx.GraphProto) -> set[str]:
    """Clipping there would leave an unlikely class without a gradient."""
    tail = takewhile(lambda node: node.op_type in _CASTS | RESHAPES | _ENDINGS, _backwards(graph))
    steps = [node.output[0] for node in tail if node.op_type.endswith("uantizeLinear")]
    return set(steps[: len(steps) // 2 * 2])


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    kept = array.dtype in (np.int64, np.int32, np.bool_)
    return array if kept else array.astype(np.float32)


def _add_dequantised(new: Builder, node: onnx.NodeProto, arrays: Arrays) -> None:
    inputs, output, settings = [*node.input, "", "", ""], node.output[0], attributes(node)

    def spread(index: int, axis: int, of: int = 0) -> str:
        """A scale or zero point, ready to broadcast. There may be one for each channel."""
        if inputs[index] and arrays[inputs[index]].size > 1:
            after = len(arrays[inputs[of]].shape[axis:]) - 1
            return new.constant(_widened(arrays[inputs[index]]).reshape(-1, *[1] * after))
        return inputs[index] or new.constant(np.float32(0))

    axis = settings.get("axis", 1)
    match node.op_type:
        case "QuantizeLinear":
            levels = new.add("Add", new.add("Div", inputs[0], spread(1, axis)), spread(2, axis))
            limits = np.iinfo(arrays[output].dtype)
            zero = arrays[inputs[2]].min() if inputs[2] else 0
            # Half a level past either end is mere rounding, unless that end is a ReLU's 0.
            ends = limits.min - 0.5 * (zero > limits.min), limits.max + 0.5
            bounds = (new.constant(np.float32(end)) for end in ends)
            new.add("Clip", levels, *bounds, output=output)
        case "DequantizeLinear":
            levels = new.add("Sub", inputs[0], spread(2, axis))
            new.add("Mul", levels, spread(1, axis), output=output)
        case "DynamicQuantizeLinear":
            new.add("Identity", inputs[0], output=output)
            new.constant(np.float32(1), node.output[1])
            new.constant(np.float32(0), node.output[2])
        case "MatMulInteger" | "ConvInteger":
            operator = node.op_type.removesuffix("Integer")
            left = new.add("Sub", inputs[0], spread(2, -2))
            right = new.add("Sub", inputs[1], spread(3, 0 if operator == "Conv" else -1, of=1))
            new.add(operator, left, right, output=output, **settings)
        case "Round":
            new.add("Identity", inputs[0], output=output)
        case "Cast" if settings["to"] in _COARSE:
            new.add("Cast", inputs[0], output=output, to=TensorProto.FLOAT)
        case "ConstantOfShape" if settings:
            value = numpy_helper.from_array(_widened(numpy_helper.to_array(settings["value"])))
            new.add("ConstantOfShape", inputs[0], output=output, value=value)
        case _:
            new.nodes.append(node)
