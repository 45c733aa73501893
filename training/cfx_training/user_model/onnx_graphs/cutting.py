"""Cut a graph into f_bottom and f_top, at tensors through which all of its signal passes."""

import difflib
import itertools
import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from cfx_runtime.errors import InputError
from cfx_training.user_model.onnx_graphs.editing import (
    Arrays,
    Builder,
    batch_port,
    dependents,
    fixed_batch,
)
from cfx_training.user_model.onnx_graphs.executing import EveryTensor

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
    """At a tensor, or the output of a node. By default, f_top has the last layer with weights.

    Where networks run side by side it has the last of each, and their features are joined.
    """
    graph, rows, every_tensor = model.graph, fixed_batch(model), EveryTensor(model)
    two, three = every_tensor.of_noise(2), every_tensor.of_noise(3)
    varying = dependents(graph)
    batches = {
        tensor
        for tensor in varying
        if np.ndim(two[tensor]) > 1
        and two[tensor].dtype.kind == "f"
        and (len(two[tensor]), len(three[tensor])) == (rows or 2, rows or 3)
    }
    positions = {x: index for x, index in bottlenecks(graph, varying).items() if x in batches}
    layers = layers_with_weights(graph, varying)
    if name is None:
        vectors = {tensor for tensor in batches if _is_vector(two[tensor].shape[1:])}
        tensors = _default(positions, layers, _branch_ends(graph, varying, layers), vectors)
    else:
        tensors = [_named(graph, positions, name, layers)]
    sizes = [two[tensor][0].size for tensor in tensors]
    row = two[tensors[0]].shape[1:]
    features = batch_port(_FEATURES, rows, (sum(sizes),) if _is_vector(row) else row)

    bottom, top = Builder("bottom", graph.initializer), Builder("top", graph.initializer)
    bottom.nodes.extend(graph.node)
    parts: list[str] = []
    for tensor, size, end in zip(tensors, sizes, itertools.accumulate(sizes), strict=True):
        floats = bottom.add("Cast", tensor, to=TensorProto.FLOAT)
        shape = bottom.constant([-1, size] if _is_vector(row) else [-1, *row])
        output, part = _FEATURES if len(tensors) == 1 else "", _FEATURES
        parts.append(bottom.add("Reshape", floats, shape, output=output))
        if len(tensors) > 1:
            part = top.add("Slice", _FEATURES, *map(top.constant, ([end - size], [end], [1])))
        shaped = top.add("Reshape", part, top.constant([-1, *two[tensor].shape[1:]]))
        kind = onnx.helper.np_dtype_to_tensor_dtype(two[tensor].dtype)
        top.add("Cast", shaped, output=tensor, to=kind)
    if len(tensors) > 1:
        bottom.add("Concat", *parts, output=_FEATURES, axis=1)

    later = set(tensors)
    for node in graph.node:
        if node.op_type in ("Shape", "Size") and node.input[0] in varying:
            _add_size(top, node.output[0], two, three)
        elif not varying.intersection(node.output):
            top.nodes.append(node)
        elif later.intersection(node.input):
            top.nodes.append(node)
            later.update(filter(None, node.output))

    earlier = [graph.node[index] for index in layers if later.isdisjoint(graph.node[index].input)]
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


def _is_vector(row: tuple[int, ...]) -> bool:
    """A map of one position is one too."""
    return max(row) == math.prod(row)


def _branch_ends(graph: onnx.GraphProto, varying: set[str], layers: list[int]) -> list[str]:
    """What flows into the layers with weights that no other follows, and into all after them."""
    feeding = {name for index in layers for name in graph.node[index].input}
    for node in reversed(graph.node):
        if feeding.intersection(varying.intersection(node.output)):
            feeding.update(node.input)
    ends: list[str] = []
    after: set[str] = set()
    for index, node in enumerate(graph.node):
        is_last = index in layers and feeding.isdisjoint(node.output)
        if varying.intersection(node.output) and (is_last or after.intersection(node.input)):
            ends += [name for name in node.input if name in varying and name not in after]
            after.update(filter(None, node.output))
    return [*dict.fromkeys(ends)]


def _default(
    positions: dict[str, int], layers: list[int], ends: list[str], vectors: set[str]
) -> list[str]:
    if not layers:
        raise InputError("the model has no layer with weights before which to split it")
    before = [tensor for tensor, index in positions.items() if index < layers[-1]]
    passed = sum(index <= positions[before[-1]] for index in layers) if before else 0
    if 2 * passed < len(layers) and len(ends) > 1 and vectors.issuperset(ends):
        return ends
    if passed or (before and len(layers) == 1):
        return before[-1:]
    # The mean of raw pixels is three numbers, from which no concept can be told.
    raise InputError(
        "the model's signal takes several branches from its pixels on, and they do not each end in "
        "one vector an image, so it has no features to split at; give one of its networks alone, "
        "or explain it with pictures, by cfx build without --words or --fit-head"
    )


def _named(graph: onnx.GraphProto, positions: dict[str, int], name: str, layers: list[int]) -> str:
    tensors: dict[str, str] = {node.name: node.output[0] for node in graph.node if node.name}
    tensors |= {tensor: tensor for node in graph.node for tensor in node.output}
    if tensors.get(name) in positions:
        return tensors[name]
    first = min(layers, default=0)
    names = [x for x, index in positions.items() if index >= first and not x.startswith("cfx/")]
    close = difflib.get_close_matches(name, names, n=3)
    listed = ", ".join(dict.fromkeys([*close, *names[-_TENSORS_LISTED:]]))
    problem = (
        f"tensor {name!r} is not a batch of floats that carries all of the model's signal"
        if name in tensors
        else f"unknown tensor {name!r}"
    )
    advice = f"split at one of {listed}" if names else "leave split out"
    raise InputError(f"{problem}; {advice}")


def _add_size(top: Builder, name: str, two: Arrays, three: Arrays) -> None:
    """f_top may use the size of a tensor of f_bottom, so sizes come from the number of rows."""
    per_row = three[name] - two[name]
    if not per_row.any():
        top.constant(two[name], name)
        return
    rows = top.add("Gather", top.add("Shape", _FEATURES), top.constant(0))
    grown = top.add("Mul", rows, top.constant(per_row))
    top.add("Add", grown, top.constant(two[name] - 2 * per_row), output=name)
