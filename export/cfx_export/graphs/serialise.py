"""Turn expressions into ONNX models that share one file of weights."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cfx_export.graphs.values import Body, Constant, Node, Port, Value
from cfx_runtime.bundle.manifest import WEIGHTS_FILE
from cfx_runtime.drivers.sessions import BATCH_AXIS
from cfx_training.user_model.onnx_graphs.editing import IR_VERSION, OPSET
from cfx_training.user_model.onnx_graphs.packing import INLINE_BYTES, WeightsFile


class Weights:
    """The external data of a bundle. Equal tensors are stored once."""

    def __init__(self) -> None:
        self.file = WeightsFile(WEIGHTS_FILE)
        self._in_file: dict[str, onnx.TensorProto] = {}
        self._tensors: dict[int, tuple[NDArray[Any], onnx.TensorProto]] = {}

    def tensor(self, array: NDArray[Any]) -> onnx.TensorProto:
        if id(array) not in self._tensors:  # Every graph asks again, and digests are slow.
            self._tensors[id(array)] = array, self._stored(array)
        return self._tensors[id(array)][1]

    def _stored(self, array: NDArray[Any]) -> onnx.TensorProto:
        raw = array.tobytes()
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + raw).hexdigest()
        name = f"w{digest[:12]}"
        if len(raw) <= INLINE_BYTES:
            return numpy_helper.from_array(array, name)
        if name not in self._in_file:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            self._in_file[name] = onnx.TensorProto(name=name, dims=array.shape, data_type=kind)
            self.file.append(self._in_file[name], raw)
        return self._in_file[name]


def serialise(outputs: Mapping[Port, Value], weights: Weights) -> bytes:
    """The model that computes `outputs`. Its inputs are the ports that they depend on."""
    writer = _Writer(weights)
    nodes = writer.nodes(in_order(outputs.values()), outputs)
    graph = helper.make_graph(
        nodes,
        "cfx",
        [_declare(port) for port in writer.inputs.values()],
        [_declare(port) for port in outputs],
        list(writer.initializers.values()),
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    )
    return bytes(model.SerializeToString())


class _Writer:
    def __init__(self, weights: Weights) -> None:
        self.inputs: dict[str, Port] = {}
        self.initializers: dict[str, onnx.TensorProto] = {}
        self._weights = weights
        self._names: dict[tuple[Node | Value, int], str] = {}

    def nodes(self, order: list[Node], outputs: Mapping[Port, Value]) -> list[onnx.NodeProto]:
        copies, computed_here = {}, set(order)
        for port, value in outputs.items():
            if value.node in computed_here and (value.node, value.index) not in self._names:
                self._names[value.node, value.index] = port.name
            else:
                copies[port] = value
        written = [self._node(node) for node in order]
        return written + [
            helper.make_node("Identity", [self._name(value)], [port.name])
            for port, value in copies.items()
        ]

    def _node(self, node: Node) -> onnx.NodeProto:
        attributes = dict(node.attributes)
        body = attributes.get("body")
        if isinstance(body, Body):
            self._names |= {(port, 0): port.name for port in body.inputs}
            attributes["body"] = helper.make_graph(
                self.nodes(_inside(body), body.outputs),
                "step",
                [_declare(port) for port in body.inputs],
                [_declare(port) for port in body.outputs],
            )
        inputs = ["" if value is None else self._name(value) for value in node.inputs]
        outputs = [self._name(Value(node, index)) for index in range(node.outputs)]
        return helper.make_node(node.operator, inputs, outputs, **attributes)

    def _name(self, value: Value) -> str:
        key = (value.node or value, value.index)
        if key not in self._names:
            if isinstance(value, Constant):
                tensor = self._weights.tensor(value.array)
                self.initializers[tensor.name] = tensor
                self._names[key] = tensor.name
            elif isinstance(value, Port):
                self.inputs[value.name] = value
                self._names[key] = value.name
            else:
                self._names[key] = f"t{len(self._names)}"
        return self._names[key]


def _needs(node: Node) -> list[Value]:
    """A node's inputs and, for a loop, everything that its body takes from outside."""
    values = [value for value in node.inputs if value is not None]
    body = node.attributes.get("body")
    if isinstance(body, Body):
        inside = _inside(body)
        used = [value for inner in inside for value in _needs(inner)] + [*body.outputs.values()]
        values += [value for value in used if value.node not in inside]
    return values


def in_order(values: Iterable[Value]) -> list[Node]:
    """Nodes after the nodes that they need. Unrolled graphs are too deep for recursion."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(value.node, False) for value in values if value.node]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(value.node, False) for value in _needs(node) if value.node]
    return order


def _inside(body: Body) -> list[Node]:
    varying: dict[Node, None] = {}
    for node in in_order(body.outputs.values()):
        if any(value in body.inputs or value.node in varying for value in _needs(node)):
            varying[node] = None
    return list(varying)


def _declare(port: Port) -> onnx.ValueInfoProto:
    if port.dtype == onnx.TensorProto.UNDEFINED:  # In a loop's body, ONNX infers it.
        return helper.make_empty_tensor_value_info(port.name)
    shape: list[str | int] = [] if port.row is None else [BATCH_AXIS, *port.row]
    return helper.make_tensor_value_info(port.name, port.dtype, shape)
