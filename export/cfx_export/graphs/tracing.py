"""Bring a PyTorch module into an expression."""

import copy

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from cfx_export.graphs.serialise import OPSET
from cfx_export.graphs.values import Constant, Value, op, op_with_outputs
from cfx_runtime.errors import Error
from cfx_training.classifiers.programs import quiet


class ExportError(Error, RuntimeError):
    """A model cannot be exported, or its graph disagrees with PyTorch."""


class Network:
    """An ONNX graph that can be applied to values, any number of times."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph = graph
        self._constants: dict[str, Value] = {
            tensor.name: Constant(numpy_helper.to_array(tensor)) for tensor in graph.initializer
        }

    def __call__(self, *inputs: Value) -> Value:
        return self.outputs(*inputs)[0]

    def outputs(self, *inputs: Value) -> list[Value]:
        ports = [port.name for port in self._graph.input if port.name not in self._constants]
        values = self._constants | dict(zip(ports, inputs, strict=True))
        for node in self._graph.node:
            if any(attribute.HasField("g") for attribute in node.attribute) or node.domain:
                raise ExportError(f"the model uses {node.op_type}, which CUDA graphs cannot replay")
            attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
            operands = [values[name] if name else None for name in node.input]
            outputs = op_with_outputs(node.op_type, len(node.output), *operands, **attributes)
            values |= dict(zip(node.output, outputs, strict=True))
        return [values[port.name] for port in self._graph.output]


class _HalfNetwork(Network):
    def outputs(self, *inputs: Value) -> list[Value]:
        halves = [op("Cast", value, to=TensorProto.FLOAT16) for value in inputs]
        return [value.to_float() for value in super().outputs(*halves)]


def trace(module: nn.Module, *rows: tuple[int, ...], half: bool = False) -> Network:
    """Export a module whose float inputs have these shapes after the batch axis."""
    examples: tuple[Tensor, ...] = tuple(torch.rand(3, *row) for row in rows)
    if half:
        module, examples = copy.deepcopy(module).half(), tuple(x.half() for x in examples)
    batch = torch.export.Dim.DYNAMIC
    try:
        with quiet():
            program = torch.onnx.export(
                module,
                examples,
                dynamic_shapes=tuple({0: batch} for _ in examples),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ExportError(f"PyTorch cannot export the model to ONNX: {cause}") from error
    assert program is not None
    return (_HalfNetwork if half else Network)(program.model_proto.graph)
