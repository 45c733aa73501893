"""Cut a graph into f_bottom and f_top, at a tensor through which all of its signal passes."""

import difflib
import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from cfx_runtime.errors import InputError
from cfx_training.onnx_graphs.editing import Arrays, Builder, batch_port, dependents, fixed_batch
from cfx_training.onnx_graphs.running import EveryTensor

CONVOLUTIONS = {"Conv", "ConvInteger", "ConvTranspose"}
_LAYERS = {*CONVOLUTIONS, "Einsum", "Gemm", "MatMul", "MatMulInteger"}
_TENSORS_LISTED = 12
_FEATURES = "cfx/features"


@dataclass(frozen=True)
class CutGraph:
    """`width` is the number of channels that the last layer before the cut makes, if any."""

    bottom: onnx.ModelProto
    top: onnx.ModelProto
    width: int | None


def cut(model: onnx.ModelProto, name: str | None) -> CutGraph:
    """At a tensor, or the output of a node. By default, f_top has the last layer with weights."""
    graph, rows, every_tensor = model.graph, fixed_batch(model), EveryTensor(model)
    two, three = every_tensor.of_noise(2), every_tensor.of_noise(3)
    varying = dependents(graph)
    positions = {
        tensor: index
        for tensor, index in bottlenecks(graph, varying).items()
        if np.ndim(two[tensor]) > 1
        and two[tensor].dtype.kind == "f"
        and (len(two[tensor]), len(three[tensor])) == (rows or 2, rows or 3)
    }
    layers = layers_with_weights(graph, varying)
    tensor = _default(positions, layers) if name is None else _named(graph, positions, name)
    kind = onnx.helper.np_dtype_to_tensor_dtype(two[tensor].dtype)
    row = two[tensor].shape[1:]
    # A map of one position is a vector.
    features = batch_port(_FEATURES, rows, (max(row),) if max(row) == math.prod(row) else row)
    shape = [-1, *(axis.dim_value for axis in features.type.tensor_type.shape.dim[1:])]

    bottom = Builder("bottom", graph.initializer)
    bottom.nodes.extend(graph.node)
    floats = bottom.add("Cast", tensor, to=TensorProto.FLOAT)
    bottom.add("Reshape", floats, bottom.constant(shape), output=_FEATURES)

    top = Builder("top", graph.initializer)
    top.add("Cast", top.add("Reshape", _FEATURES, top.constant([-1, *row])), output=tensor, to=kind)
    for index, node in enumerate(graph.node):
        if node.op_type in ("Shape", "Size") and node.input[0] in varying:
            _add_size(top, node.output[0], two, three)
        elif index > positions[tensor] or not varying.intersection(node.output):
            top.nodes.append(node)

    earlier = [graph.node[index] for index in layers if index <= positions[tensor]]
    widths = [two[x.output[0]].shape[1 if x.op_type in CONVOLUTIONS else -1] for x in earlier]
    return CutGraph(
        bottom.model(graph.input, [features]),
        top.model([features], graph.output),
        widths[-1] if widths else None,
    )


def layers_with_weights(graph: onnx.GraphProto, varying: set[str]) -> list[int]:
    return [
        index
        for index, node in enumerate(graph.node)
        if node.op_type in _LAYERS and len(varying.intersection(node.input[:2])) == 1
    ]


def bottlenecks(graph: onnx.GraphProto, varying: set[str]) -> dict[str, int]:
    """The tensors that no signal goes around, each with the place of the node that makes it."""
    last_use = {graph.output[0].name: len(graph.node)}
    for index, node in reversed([*enumerate(graph.node)]):
        if varying.intersection(node.output) & last_use.keys():
            last_use = dict.fromkeys(varying.intersection(node.input), index) | last_use
    found, in_use = {}, {graph.input[0].name}
    for index, node in enumerate(graph.node):
        in_use = {name for name in (*in_use, *node.output) if last_use.get(name, -1) > index}
        if len(in_use) == 1 and in_use <= set(node.output):
            found[min(in_use)] = index
    return found


def _default(positions: dict[str, int], layers: list[int]) -> str:
    before = [tensor for tensor, index in positions.items() if index < max(layers, default=0)]
    if not before:
        raise InputError("the ONNX model has no layer with weights before which to split it")
    return before[-1]


def _named(graph: onnx.GraphProto, positions: dict[str, int], name: str) -> str:
    tensors: dict[str, str] = {node.name: node.output[0] for node in graph.node if node.name}
    tensors |= {tensor: tensor for node in graph.node for tensor in node.output}
    if tensors.get(name) in positions:
        return tensors[name]
    names = [tensor for tensor in positions if not tensor.startswith("cfx/")]
    close = difflib.get_close_matches(name, names, n=3)
    listed = ", ".join(dict.fromkeys([*close, *names[-_TENSORS_LISTED:]]))
    problem = (
        f"tensor {name!r} is not a batch of floats that carries all of the model's signal"
        if name in tensors
        else f"unknown tensor {name!r}"
    )
    raise InputError(f"{problem}; split at one of {listed}")


def _add_size(top: Builder, name: str, two: Arrays, three: Arrays) -> None:
    """f_top may use the size of a tensor of f_bottom, so sizes come from the number of rows."""
    per_row = three[name] - two[name]
    if not per_row.any():
        top.constant(two[name], name)
        return
    rows = top.add("Gather", top.add("Shape", _FEATURES), top.constant(0))
    grown = top.add("Mul", rows, top.constant(per_row))
    top.add("Add", grown, top.constant(two[name] - 2 * per_row), output=name)
