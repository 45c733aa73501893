"""An ONNX model as a function of values, with its gradient."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import onnx
from onnx import numpy_helper

from cfx_export.gradients.probing import VARIES, Probe
from cfx_export.gradients.reverse import pull_back
from cfx_export.graphs.values import Constant, Pullback, Value, integers, op, op_with_outputs
from cfx_training.user_model.onnx_graphs.editing import attributes
from cfx_training.user_model.onnx_graphs.standard import check_operators


class Network:
    """It can be applied any number of times. Gradients are for its first input.

    Where the model rounds, what comes with a pullback is of `dequantised`, the model without that.
    """

    def __init__(self, model: onnx.ModelProto, dequantised: "Network | None" = None) -> None:
        check_operators(model.graph)
        self._model, self._graph, self._dequantised = model, model.graph, dequantised
        self._constants: dict[str, Value] = {
            tensor.name: Constant(numpy_helper.to_array(tensor))
            for tensor in model.graph.initializer
        }

    def __call__(self, *inputs: Value) -> Value:
        return self._apply(inputs, None)[self._graph.output[0].name]

    def outputs(self, *inputs: Value) -> list[Value]:
        values = self._apply(inputs, None)
        return [values[port.name] for port in self._graph.output]

    def with_pullback(self, *inputs: Value) -> tuple[Value, Pullback]:
        return self.outputs_with_pullbacks(*inputs)[0]

    def outputs_with_pullbacks(self, *inputs: Value) -> list[tuple[Value, Pullback]]:
        if self._dequantised:
            return self._dequantised.outputs_with_pullbacks(*inputs)
        values = self._apply(inputs, self._probe)
        back = partial(pull_back, self._graph, self._probe, values)
        return [(values[port.name], partial(back, port.name)) for port in self._graph.output]

    def with_inner_pullback(
        self, source: Value
    ) -> tuple[Mapping[str, Value], Callable[[Value, str], Value]]:
        """Every tensor by name, and from the first output's gradient, that of a named one.

        It is for an attribution, so what `held_still` names passes on no gradient.
        """
        values, output = self._apply((source,), self._probe), self._graph.output[0].name
        return values, partial(pull_back, self._graph, self._probe, values, output, holding=True)

    @cached_property
    def _probe(self) -> Probe:
        return Probe(self._model)

    def _apply(self, inputs: tuple[Value, ...], probe: Probe | None) -> dict[str, Value]:
        ports = [port.name for port in self._graph.input if port.name not in self._constants]
        values = self._constants | dict(zip(ports, inputs, strict=True))
        for node in self._graph.node:
            settings = attributes(node)
            operands = [values[name] if name else None for name in node.input]
            if probe and node.op_type == "Reshape":
                # A settled shape spares every step of a search the arithmetic behind it.
                shape = probe.shapes[node.output[0]]
                if shape.count(VARIES) == 1:
                    operands[1] = integers(*shape)
            if node.op_type == "Celu":  # CUDA has no kernel for it.
                alpha = settings.get("alpha", 1.0)
                outputs = [op("Elu", values[node.input[0]] / alpha) * alpha]
            else:
                outputs = op_with_outputs(node.op_type, len(node.output), *operands, **settings)
            values |= dict(zip(node.output, outputs, strict=True))
        return values
