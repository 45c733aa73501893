"""ReLU networks with their gradients written out."""

from collections.abc import Iterable

from torch import Tensor

from cfx_export.graphs.values import Constant, Pullback, Value, is_positive, op


class Mlp:
    """Affine layers with ReLU between them. Weights are [in, out]."""

    def __init__(self, layers: Iterable[tuple[Tensor, Tensor | Value]]) -> None:
        self._layers = [(Constant(weight), bias) for weight, bias in layers]

    def __call__(self, values: Value) -> Value:
        return self.with_pullback(values)[0]

    def with_pullback(self, values: Value) -> tuple[Value, Pullback]:
        """The output, and the function that carries a gradient from it back to the input."""
        (first, bias), *deeper = self._layers
        values, hidden = values.affine(first, bias), []
        for weight, bias in deeper:
            hidden.append(op("Relu", values))
            values = hidden[-1].affine(weight, bias)

        def pullback(gradient: Value) -> Value:
            # ONNX Runtime folds the transposes at load, so the bundle holds each weight once.
            for (weight, _), active in reversed([*zip(deeper, hidden, strict=True)]):
                gradient = gradient @ weight.transpose(1, 0) * is_positive(active)
            return gradient @ first.transpose(1, 0)

        return values, pullback
