"""Clarity's encoder and decoder in float32, with their gradients written out."""

from collections.abc import Iterable

from torch import nn

from cfx_export.graphs.values import Constant, Pullback, Value, integers, is_positive, op
from cfx_export.networks.vae import Vae
from cfx_training.clarity.networks import ClarityModel, enlargement


class DifferentiableVae(Vae):
    def __init__(self, model: ClarityModel) -> None:
        super().__init__(model, half=False)

    def encode_with_pullback(self, levels: Value) -> tuple[Value, Pullback]:
        """Only a VAE that works at the picture's full size is ever the classifier."""
        return self._through(self._encoder, levels)

    def decode_with_pullback(self, latents: Value) -> tuple[Value, Pullback]:
        size, layers = self._model.size, list(self._model.decoder.layers)
        logits, pullback = self._through(layers[:-1] if size.shrink > 1 else layers, latents)
        resizes = size.shrink > 1 or any(size.padding)
        down, across = map(self._enlarging, size.image_shape[:2], size.padding)
        unit = op("Sigmoid", down.transpose(1, 0) @ (logits @ across) if resizes else logits)
        levels = unit * 255

        def to_latents(gradient: Value) -> Value:
            gradient = gradient * (levels * (1 - unit))
            return pullback(down @ (gradient @ across.transpose(1, 0)) if resizes else gradient)

        return levels, to_latents

    def _enlarging(self, length: int, padding: int) -> Constant:
        """The decoder's enlargement and crop along one axis, as a matrix."""
        return Constant(enlargement(length + padding, self._model.size.shrink)[:, :length])

    def _through(self, layers: Iterable[nn.Module], values: Value) -> tuple[Value, Pullback]:
        outputs = []
        for layer in layers:
            values = self._apply(layer, values)
            outputs.append((layer, values))

        def pullback(gradient: Value) -> Value:
            for layer, output in reversed(outputs):
                gradient = self._back(layer, output, gradient)
            return gradient

        return values, pullback

    def _back(self, layer: nn.Module, output: Value, gradient: Value) -> Value:
        size = self._model.size
        match layer:
            case nn.Linear():
                return gradient @ self._constant(layer.weight)
            case nn.Conv2d() | nn.ConvTranspose2d():
                kind = "ConvTranspose" if isinstance(layer, nn.Conv2d) else "Conv"
                weight = self._constant(layer.weight)
                return op(kind, gradient, weight, strides=[2, 2], pads=[1] * 4)
            case nn.ReLU():
                return gradient * is_positive(output)
            case nn.Flatten():
                return gradient.reshape_rows(size.channels[-1], *size.grid)
            case nn.Unflatten():
                return op("Flatten", gradient)
            case nn.ZeroPad2d():
                bounds = (0, 0), size.image_shape[:2], (2, 3)
                return op("Slice", gradient, *(integers(*pair) for pair in bounds))
        assert isinstance(layer, nn.Identity), layer
        return gradient
