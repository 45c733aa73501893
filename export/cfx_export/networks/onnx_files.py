"""Bring a model that exists only as an ONNX file into an expression."""

from collections.abc import Callable

import onnx
from onnx import inliner, version_converter

from cfx_export.errors import ExportError
from cfx_export.graphs.serialise import OPSET
from cfx_export.graphs.values import Value, integers, op
from cfx_export.networks.imported import Network


def onnx_function(content: bytes, fixed_batch: int | None) -> Callable[[Value], Value]:
    """The model's first output, in floats. With a fixed batch, it takes one row at a time."""
    model = _at_our_opset(onnx.load_from_string(content))
    weights = {tensor.name for tensor in model.graph.initializer}
    kind = next(port.type.tensor_type for port in model.graph.input if port.name not in weights)
    network = Network(model)

    def function(images: Value) -> Value:
        if kind.elem_type == onnx.TensorProto.UINT8:
            images = op("Round", images)
        rows = op("Cast", images, to=kind.elem_type)
        if fixed_batch is None:
            return network(rows).to_float()
        output = network(op("Concat", *[rows] * fixed_batch, axis=0)).to_float()
        by_row = op("Reshape", output, integers(fixed_batch, -1))
        return op("Slice", by_row, integers(0), integers(1), integers(0))

    return function


def _at_our_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        model = inliner.inline_local_functions(model)
        if too_new := {node.op_type for node in model.graph.node if _is_too_new(node.op_type)}:
            model = onnx.shape_inference.infer_shapes(model)
            names = [("", name) for name in too_new]
            model = inliner.inline_selected_functions(model, names, inline_schema_functions=True)
        return version_converter.convert_version(model, OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise ExportError(
            f"cannot convert the ONNX model to opset {OPSET}; export it at that opset: {error}"
        ) from error


def _is_too_new(operator: str) -> bool:
    return bool(onnx.defs.has(operator) and not onnx.defs.has(operator, OPSET))
