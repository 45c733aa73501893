"""ReLU networks with their gradients written out."""

from collections.abc import Iterable, Sequence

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


class StackedMlps:
    """M networks on one input: [N, in] to [M, N, out]. Weights are [M, in, out].

    The first layers stand side by side, and are one product.
    """

    def __init__(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        self._members, _, self._width = weights[0].shape
        self._first = Constant(weights[0].transpose(0, 1).flatten(1))
        self._bias = Constant(biases[0].flatten())
        self._deeper = [*zip(map(Constant, weights[1:]), map(Constant, biases[1:]), strict=True)]

    def __call__(self, values: Value) -> Value:
        return self.with_pullback(values)[0]

    def with_pullback(self, values: Value) -> tuple[Value, Pullback]:
        values = op("Relu", values.affine(self._first, self._bias))
        values = values.reshape_rows(self._members, self._width).transpose(1, 0, 2)
        hidden: list[Value] = []
        for weight, bias in self._deeper:
            hidden.append(op("Relu", values) if hidden else values)
            values = hidden[-1] @ weight + bias

        def pullback(gradient: Value) -> Value:
            for (weight, _), active in reversed([*zip(self._deeper, hidden, strict=True)]):
                gradient = gradient @ weight.transpose(0, 2, 1) * is_positive(active)
            side_by_side = gradient.transpose(1, 0, 2).reshape_rows(self._members * self._width)
            return side_by_side @ self._first.transpose(1, 0)

        return values, pullback
