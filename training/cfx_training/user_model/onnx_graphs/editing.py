"""Small questions about a graph, and small changes to one."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

# Later opsets lose CUDA kernels, and their nodes then move to the CPU without a word.
OPSET = 18
IR_VERSION = 10
# Where PyTorch's exporter notes the modules around a node.
SCOPES = "pkg.torch.onnx.name_scopes"

Arrays = Mapping[str, NDArray[Any]]

# What `Builder.include` puts before a name.
_INCLUDED = r"^(cfx/\w+/\d+/)+"
_STEPS = {"Ceil", "Floor", "Round", "Sign"}


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def stated_shape(port: onnx.ValueInfoProto) -> tuple[int | None, ...]:
    """`None` stands for a size that the file leaves open."""
    sizes = (axis.dim_value for axis in port.type.tensor_type.shape.dim)
    return tuple(size if size > 0 else None for size in sizes)


def row_shape(port: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(axis.dim_value for axis in port.type.tensor_type.shape.dim[1:])


def fixed_batch(model: onnx.ModelProto) -> int | None:
    return stated_shape(model.graph.input[0])[0]


def batch_port(name: str, rows: int | None, row: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows or "batch", *row])


def dependents(graph: onnx.GraphProto, on_shape: bool = False) -> set[str]:
    """The inputs, and the tensors that depend on their values or, with `on_shape`, their shapes."""
    found = {port.name for port in graph.input}
    for node in graph.node:
        if found.intersection(node.input) and (on_shape or node.op_type not in ("Shape", "Size")):
            found.update(filter(None, node.output))
    return found


def carrying_a_gradient(graph: onnx.GraphProto, arrays: Arrays) -> set[str]:
    """The tensors that change smoothly with the first input."""
    found = {graph.input[0].name}
    for node in graph.node:
        if node.op_type not in _STEPS and found.intersection(node.input):
            found.update(name for name in node.output if name and _is_float(arrays[name]))
    return found


def _is_float(tensor: NDArray[Any] | list[Any]) -> bool:
    return isinstance(tensor, list) or tensor.dtype.kind == "f"


def location(node: onnx.NodeProto) -> str:
    """Where a node is, in the terms of whoever wrote the model."""
    for entry in node.metadata_props:
        if entry.key == SCOPES:
            return module_location(ast.literal_eval(entry.value))
    return f"node {re.sub(_INCLUDED, '', node.name or node.output[0])!r}"


def module_location(scopes: Sequence[str]) -> str:
    """From the paths of the modules around an operator, and then the call's name."""
    *_, module, call = ["", "", *scopes]
    name = re.sub(r"^(network\b\.?)*(model\b\.?)?", "", module)  # cfx's own wrappers.
    return f"module {name!r} (at {call})" if name else f"the model's own forward (at {call})"


class Builder:
    """Collects the nodes and weights of a new graph, and names the tensors that it adds."""

    def __init__(self, prefix: str, weights: Iterable[TensorProto] = ()) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights = {tensor.name: tensor for tensor in weights}
        self._prefix = f"cfx/{prefix}"

    def add(self, operator: str, *inputs: str, output: str = "", **settings: Any) -> str:
        output = output or f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **settings))
        return output

    def constant(self, value: Any, name: str = "") -> str:
        name = name or f"{self._prefix}/constant{len(self.weights)}"
        self.weights[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def array(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.weights[name])

    def include(self, graph: onnx.GraphProto, source: str) -> str:
        """Add a copy of `graph` that starts from `source`, and return the name of its output."""
        prefix = f"{self._prefix}/{len(self.nodes)}/"

        def renamed(name: str) -> str:
            return source if name == graph.input[0].name else name and prefix + name

        for tensor in graph.initializer:
            weight = TensorProto()
            weight.CopyFrom(tensor)
            weight.name = renamed(tensor.name)
            self.weights[weight.name] = weight
        for node in graph.node:
            copy = onnx.NodeProto()
            copy.CopyFrom(node)
            copy.input[:], copy.output[:] = map(renamed, node.input), map(renamed, node.output)
            copy.name = node.name and prefix + node.name
            self.nodes.append(copy)
        return renamed(graph.output[0].name)

    def model(
        self, sources: Sequence[onnx.ValueInfoProto], results: Sequence[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """The graph from `sources` to `results`, and no more."""
        given = {"", *(port.name for port in sources)}
        needed, kept = {port.name for port in results}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output) - given:
                needed.update(node.input)
                kept.append(node)
        weights = [tensor for name, tensor in self.weights.items() if name in needed]
        graph = helper.make_graph(kept[::-1], "cfx", sources, results, weights)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
