"""Bring any classifier's ONNX file into the one form that the rest of cfx works on.

That form has standard operators of opset 18, weights as initializers, one float32 input and one
float32 output [N, columns]. Its batch size is open if, and only if, rows do not affect each other.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, inliner, version_converter

from cfx_runtime.errors import InputError
from cfx_training.user_model.onnx_graphs.dequantising import is_rounded
from cfx_training.user_model.onnx_graphs.editing import (
    OPSET,
    Builder,
    attributes,
    batch_port,
    location,
    stated_shape,
)
from cfx_training.user_model.onnx_graphs.executing import as_function, in_chunks, open_session
from cfx_training.user_model.onnx_graphs.ml_operators import DEFINITIONS, ML_DOMAIN
from cfx_training.user_model.onnx_graphs.quantised import add_definition, works_on_levels

_INPUT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.UINT8)
_OPTIMISERS_DOMAINS = ("com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")
_RANDOM = ("Bernoulli", "Multinomial", "Random")
_NOT_STANDARD = (
    "it is not standard ONNX, in any opset; export the model without the layer that made it, if "
    "only training needs that, as with random augmentation, or else write it in standard operators"
)
# Of the largest output. A rounded model may land on a neighbouring level.
_TOLERANCE, _ROUNDED_TOLERANCE = 1e-3, 5e-2
_PROBE_ROWS = 3


def image_input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in model.graph.initializer}
    ports: list[onnx.ValueInfoProto] = [x for x in model.graph.input if x.name not in weights]
    if len(ports) == 1:
        kind = ports[0].type.tensor_type
        if kind.elem_type in _INPUT_TYPES and len(kind.shape.dim) in (0, 4):
            return ports[0]
    found = ", ".join(map(helper.printable_value_info, ports)) or "nothing"
    raise InputError(
        f"the ONNX model must take one batch of float or uint8 images, with four axes, not {found}"
    )


def standardised(original: onnx.ModelProto, row: Sequence[int], output: int = 0) -> onnx.ModelProto:
    """`row` is the input's shape after the batch axis. The result is checked against `original`."""
    source, result = image_input(original), original.graph.output[output]
    kind, rows = source.type.tensor_type.elem_type, (*stated_shape(source), None)[0]
    new = Builder("file")
    images = "cfx/images"
    levels = new.add("Round", images) if kind == TensorProto.UINT8 else images
    new.add("Cast", levels, output=source.name, to=kind)
    _add_standard_nodes(new, _at_our_opset(_in_order(original, row)).graph)
    scores = new.add("Cast", result.name, to=TensorProto.FLOAT)
    unshaped = helper.make_empty_tensor_value_info(scores)
    check_operators(new.model([batch_port(images, rows, row)], [unshaped]).graph)

    # Rows of unlike contrast, since it is their ranges that couple them in some models.
    probe = np.random.default_rng(0).random((_PROBE_ROWS, *row), np.float32)
    probe *= np.linspace(0.3, 1, _PROBE_ROWS, dtype=np.float32)[:, None, None, None]
    probe = (probe * 255).round() if kind == TensorProto.UINT8 else probe
    try:
        given = probe.astype(helper.tensor_dtype_to_np_dtype(kind))
        expected = in_chunks(as_function(original, result.name), given, rows or 1)
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        raise _failure(row, error) from error
    columns = expected.shape[1]
    table = new.add("Reshape", scores, new.constant([-1, columns]), output="cfx/scores")
    sizes: list[int | None] = [rows or 1]
    if all(node.op_type != "DynamicQuantizeLinear" for node in new.nodes):
        sizes.insert(0, None)  # Many files fix a batch size on which nothing depends.
    for size in sizes:
        model = new.model([batch_port(images, size, row)], [batch_port(table, size, [columns])])
        if _reproduces(model, probe, expected, size):
            return model
    raise _unconvertible("its answers change")


def output_widths(model: onnx.ModelProto, row: Sequence[int], names: list[str]) -> dict[str, int]:
    """How many values each of these outputs has for one image. A file may leave that open."""
    source = image_input(model)
    rows = (*stated_shape(source), None)[0] or 1
    blank = np.ones(
        (rows, *row), helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
    )
    try:
        outputs = open_session(model).run(names, {source.name: blank})
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        raise _failure(row, error) from error
    return {name: np.size(output) // rows for name, output in zip(names, outputs, strict=True)}


def check_known_operators(model: onnx.ModelProto) -> None:
    """Before anything runs or converts the file, since neither would name the cause."""
    defined = {(function.domain, function.name) for function in model.functions}
    bodies = [model.graph.node, *(function.node for function in model.functions)]
    for node in (node for body in bodies for node in body):
        is_standard = node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type)
        is_checked_later = node.domain in (ML_DOMAIN, *_OPTIMISERS_DOMAINS)
        if not (is_standard or is_checked_later or (node.domain, node.op_type) in defined):
            raise _refusal(node, _NOT_STANDARD)


def check_operators(graph: onnx.GraphProto) -> None:
    """Refuse what a bundle cannot hold."""
    for node in graph.node:
        if _has_body(node):
            problem = "CUDA graphs cannot replay it; export the model without that control flow"
        elif node.domain in _OPTIMISERS_DOMAINS:
            problem = (
                "only ONNX Runtime has it; give the file as it was before ONNX Runtime's "
                "optimiser, or, if a quantiser wrote it, deploy and give one in 8-bit QDQ format"
            )
        elif node.domain == ML_DOMAIN:
            problem = f"of that domain, it has only ZipMap, {', '.join(DEFINITIONS)}"
        elif node.domain not in ("", "ai.onnx"):
            problem = _NOT_STANDARD
        elif node.op_type.startswith(_RANDOM):
            problem = "it makes the answers random; export the model in evaluation mode"
        else:
            continue
        raise _refusal(node, problem)


def _refusal(node: onnx.NodeProto, problem: str) -> InputError:
    name = f"{node.domain}.{node.op_type}".lstrip(".")
    return InputError(f"cfx cannot run {name} in {location(node)}: {problem}")


def _has_body(node: onnx.NodeProto) -> bool:
    return any(item.HasField("g") for item in node.attribute)


def _in_order(model: onnx.ModelProto, row: Sequence[int]) -> onnx.ModelProto:
    """A copy whose nodes follow their inputs, which those of a float16 converter do not.

    PyTorch's older exporter writes `squeeze` as an `If` on a size, and `row` settles that.
    """
    from onnxscript import ir, optimizer

    editable = ir.from_proto(model)
    editable.graph.sort()
    copy: onnx.ModelProto = ir.to_proto(editable)
    if not any(map(_has_body, copy.graph.node)):
        return copy
    for axis, size in zip(image_input(copy).type.tensor_type.shape.dim[1:], row, strict=False):
        axis.dim_value = size
    return optimizer.optimize(copy)


def _at_our_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
        if too_new := {node.op_type for node in model.graph.node if _is_too_new(node.op_type)}:
            model = onnx.shape_inference.infer_shapes(model)
            names = [("", name) for name in too_new]
            model = inliner.inline_selected_functions(model, names, inline_schema_functions=True)
        return version_converter.convert_version(model, OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise _unconvertible(f"{error!s:.300}") from error


def _is_too_new(operator: str) -> bool:
    if operator == "GroupNormalization":  # Opset 18's was withdrawn.
        return True
    return bool(onnx.defs.has(operator) and not onnx.defs.has(operator, OPSET))


def _add_standard_nodes(new: Builder, graph: onnx.GraphProto) -> None:
    new.weights |= {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and "value" in (settings := attributes(node)):
            new.constant(onnx.numpy_helper.to_array(settings["value"]), node.output[0])
        elif works_on_levels(node):
            add_definition(new, node)
        elif node.domain == ML_DOMAIN and node.op_type in DEFINITIONS:
            DEFINITIONS[node.op_type](new, node)
        else:
            new.nodes.append(node)


def _reproduces(
    model: onnx.ModelProto, probe: NDArray[Any], expected: NDArray[Any], size: int | None
) -> bool:
    """With an open `size`: both as one batch and alone, and unmoved by other rows."""
    limit = (_ROUNDED_TOLERANCE if is_rounded(model) else _TOLERANCE) * np.abs(expected).max()
    try:
        function = as_function(model)
        outputs = [in_chunks(function, probe, each) for each in {size, size or 1}]
        if not size and not np.array_equal(function(probe)[1], function(probe[[1, 1, 1]])[1]):
            return False
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        if size:
            raise _unconvertible(f"{error!s:.300}") from error
        return False
    return all(x.shape == expected.shape and np.allclose(x, expected, 0, limit) for x in outputs)


def _failure(row: Sequence[int], error: Exception) -> InputError:
    return InputError(
        f"the ONNX model fails on images of shape {tuple(row)}; check height, width, "
        f"channel_order and layout: {error!s:.300}"
    )


def _unconvertible(cause: str) -> InputError:
    return InputError(
        f"cannot convert the ONNX model to opset {OPSET}; export it at that opset: {cause}"
    )
