"""An ensemble of ReLU networks on one input, with its gradient written out."""

from collections.abc import Sequence

from torch import Tensor

from cfx_export.graphs.forms import Either
from cfx_export.graphs.values import Constant, Pullback, Value, integers, is_positive, op


class StackedMlps:
    """[N, in] to [M, N, out]. Weights are [M, in, out].

    ONNX Runtime folds each rearrangement of a weight at load, so the bundle holds it once.
    """

    def __init__(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        self._members, _, self._width = weights[0].shape
        # The first layers stand side by side, and are one product.
        self._first = Constant(weights[0].transpose(0, 1).flatten(1))
        self._bias = Constant(biases[0].flatten())
        self._deeper = [*zip(map(Constant, weights[1:]), map(Constant, biases[1:]), strict=True)]

    def __call__(self, values: Value) -> Value:
        return self.with_pullback(values)[0]

    def with_pullback(self, values: Value) -> tuple[Value, Pullback]:
        logits, back = self._by_convolutions(values)
        on_cuda, cuda_back = self._by_products(values)
        return Either(logits, cuda=on_cuda), lambda g: Either(back(g), cuda=cuda_back(g))

    def _by_products(self, values: Value) -> tuple[Value, Pullback]:
        values = op("Relu", values.affine(self._first, self._bias))
        hidden = [values.reshape_rows(self._members, self._width).transpose(1, 0, 2)]
        for weight, bias in self._deeper[:-1]:
            hidden.append(op("Relu", hidden[-1] @ weight + bias))
        weight, bias = self._deeper[-1]

        def pullback(gradient: Value) -> Value:
            for (weight, _), active in reversed([*zip(self._deeper, hidden, strict=True)]):
                gradient = gradient @ weight.transpose(0, 2, 1) * is_positive(active)
            return op("Flatten", gradient.transpose(1, 0, 2)) @ self._first.transpose(1, 0)

        return hidden[-1] @ weight + bias, pullback

    def _by_convolutions(self, values: Value) -> tuple[Value, Pullback]:
        """With the rows as pixels, a grouped convolution is a layer of every member, and takes in
        its bias and ReLU. On the CPU, those cost as much as the product."""
        members, (inputs, units) = self._members, self._first.array.shape
        outputs = self._deeper[-1][0].array.shape[2]

        def layer(
            pixels: Value, weight: Value, columns: int, *bias: Value, group: int = members
        ) -> Value:
            return op("Conv", pixels, weight.reshape_rows(columns, 1, 1), *bias, group=group)

        def pixels(rows: Value, order: tuple[int, ...], channels: int) -> Value:
            return op("Reshape", rows.transpose(*order), integers(1, channels, 1, -1))

        values = pixels(values, (1, 0), inputs)
        values = layer(values, self._first.transpose(1, 0), inputs, self._bias, group=1)
        hidden = []
        for weight, bias in self._deeper:
            hidden.append(op("Relu", values))
            turned, columns = weight.transpose(0, 2, 1), weight.array.shape[1]
            values = layer(hidden[-1], turned, columns, bias.reshape_rows())

        def pullback(gradient: Value) -> Value:
            gradient = pixels(gradient, (0, 2, 1), members * outputs)
            for (weight, _), active in reversed([*zip(self._deeper, hidden, strict=True)]):
                gradient = layer(gradient, weight, weight.array.shape[2]) * is_positive(active)
            gradient = layer(gradient, self._first, units, group=1)
            return op("Reshape", gradient, integers(inputs, -1)).transpose(1, 0)

        return op("Reshape", values, integers(members, outputs, -1)).transpose(0, 2, 1), pullback
