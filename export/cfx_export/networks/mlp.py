"""A ReLU network with its gradient written out."""

from collections.abc import Iterable

from torch import Tensor

from cfx_export.graphs.values import Constant, Pullback, Value, is_positive, op


class Mlp:
    """Affine layers with ReLU between them. Weights are [in, out], or stacked as [M, in, out]."""

    def __init__(self, layers: Iterable[tuple[Tensor, Tensor | Value]]) -> None:
        self._layers = []
        for weight, bias in layers:
            forward = Constant(weight)
            # ONNX Runtime folds the transpose at load, so the bundle holds each weight once.
            backward = forward.transpose(*((0, 2, 1) if weight.ndim == 3 else (1, 0)))
            self._layers.append((forward, backward, bias))

    def __call__(self, values: Value) -> Value:
        return self.with_pullback(values)[0]

    def with_pullback(self, values: Value) -> tuple[Value, Pullback]:
        """The output, and the function that carries a gradient from it back to the input."""
        gates: list[Value | None] = []
        for weight, _, bias in self._layers:
            if gates:
                values = op("Relu", values)
            gates.append(is_positive(values) if gates else None)
            values = values @ weight + bias

        def pullback(gradient: Value) -> Value:
            for (_, transposed, _), gate in reversed([*zip(self._layers, gates, strict=True)]):
                gradient = gradient @ transposed
                if gate is not None:
                    gradient = gradient * gate
            return gradient

        return values, pullback
