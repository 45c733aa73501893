"""An ONNX model as a function of values, with its gradient."""

from collections.abc import Callable
from functools import cached_property, partial

import onnx
from onnx import TensorProto, helper, numpy_helper

from cfx_export.errors import ExportError
from cfx_export.gradients.probing import VARIES, Probe
from cfx_export.gradients.reverse import pull_back
from cfx_export.graphs.values import Constant, Pullback, Value, integers, op, op_with_outputs


class Network:
    """It can be applied any number of times. Gradients are for its first input."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._graph = model, model.graph
        self._constants: dict[str, Value] = {
            tensor.name: Constant(numpy_helper.to_array(tensor))
            for tensor in model.graph.initializer
        }

    def __call__(self, *inputs: Value) -> Value:
        return self._apply(inputs, None)[self._graph.output[0].name]

    def with_pullback(self, *inputs: Value) -> tuple[Value, Pullback]:
        return self.outputs_with_pullbacks(*inputs)[0]

    def outputs_with_pullbacks(self, *inputs: Value) -> list[tuple[Value, Pullback]]:
        values = self._apply(inputs, self._probe)
        back = partial(pull_back, self._graph, self._probe, values)
        return [(values[port.name], partial(back, port.name)) for port in self._graph.output]

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._model)

    def _apply(self, inputs: tuple[Value, ...], probe: Probe | None) -> dict[str, Value]:
        ports = [port.name for port in self._graph.input if port.name not in self._constants]
        values = self._constants | dict(zip(ports, inputs, strict=True))
        for node in self._graph.node:
            if any(item.HasField("g") for item in node.attribute):
                raise ExportError(f"the model uses {node.op_type}, which CUDA graphs cannot replay")
            if node.domain not in ("", "ai.onnx"):
                raise ExportError(f"the model uses {node.domain}.{node.op_type}, not standard ONNX")
            attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
            operands = [values[name] if name else None for name in node.input]
            if probe and node.op_type == "Reshape":
                # A settled shape spares every step of a search the arithmetic behind it.
                shape = probe.shapes[node.output[0]]
                operands[1] = integers(*shape) if shape.count(VARIES) == 1 else operands[1]
            if node.op_type == "Celu":  # CUDA has no kernel for it.
                alpha = attributes.get("alpha", 1.0)
                outputs = [op("Elu", values[node.input[0]] / alpha) * alpha]
            else:
                outputs = op_with_outputs(node.op_type, len(node.output), *operands, **attributes)
            values |= dict(zip(node.output, outputs, strict=True))
        return values


def in_half_precision(network: Network) -> Callable[[Value], Value]:
    return lambda value: network(op("Cast", value, to=TensorProto.FLOAT16)).to_float()
