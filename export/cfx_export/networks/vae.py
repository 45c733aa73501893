"""Clarity's encoder and decoder, written out in the forms that ONNX Runtime runs fastest."""

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor, nn

from cfx_export.graphs.values import Constant, Value, integers, op
from cfx_training.clarity.models import ClarityModel


class Vae:
    """Pictures are levels: floats from 0 to 255, [N, C, H, W]."""

    def __init__(self, model: ClarityModel, half: bool) -> None:
        self._model, self._half = model, half
        self._constants: dict[Tensor, Constant] = {}
        first = next(x for x in model.encoder.trunk if isinstance(x, nn.Conv2d))
        if not half:  # In half precision, the scaled weights would lose digits.
            self._constants[first.weight] = Constant(first.weight / 255)

    def encode(self, levels: Value) -> Value:
        values = op("Cast", levels / 255, to=TensorProto.FLOAT16) if self._half else levels
        for layer in (*self._model.encoder.trunk, self._model.encoder.mean):
            values = self._apply(layer, values)
        return values.to_float() if self._half else values

    def decode(self, latents: Value) -> Value:
        size, layers = self._model.size, list(self._model.decoder.layers)
        enlarge = layers.pop() if size.shrink > 1 else None
        *early, first, _, second = layers
        assert isinstance(first, nn.ConvTranspose2d)
        assert isinstance(second, nn.ConvTranspose2d)
        if isinstance(early[-2], nn.Unflatten):  # Next to the product, the ReLU fuses with it.
            early[-2:] = early[-1], early[-2]
        values = op("Cast", latents, to=TensorProto.FLOAT16) if self._half else latents
        for layer in early:
            values = self._apply(layer, values)
        grid = [side << (len(size.channels) - 2) for side in size.grid]
        values = self._two_doublings(values, first, second, grid)
        values = values.to_float() if self._half else values
        if enlarge:
            scales = np.array([1, 1, size.shrink, size.shrink], np.float32)
            values = op("Resize", values, None, scales, mode="linear")
        if any(size.padding):
            bounds = (0, 0), size.image_shape[:2], (2, 3)
            values = op("Slice", values, *(integers(*pair) for pair in bounds))
        return op("Sigmoid", values) * 255

    def _apply(self, layer: nn.Module, values: Value) -> Value:
        match layer:
            case nn.Linear():
                return op("Gemm", values, *self._weights(layer), transB=1)
            case nn.Conv2d() | nn.ConvTranspose2d():
                operator = "Conv" if isinstance(layer, nn.Conv2d) else "ConvTranspose"
                return op(operator, values, *self._weights(layer), strides=[2, 2], pads=[1] * 4)
            case nn.ReLU():
                return op("Relu", values)
            case nn.Flatten():
                return op("Flatten", values)
            case nn.Unflatten():
                return values.reshape_rows(*layer.unflattened_size)
            case nn.ZeroPad2d():
                return op("Pad", values, integers(*[0] * 6, *self._model.size.padding))
            case nn.AvgPool2d():
                window = [self._model.size.shrink] * 2
                return op("AveragePool", values, kernel_shape=window, strides=window)
        assert isinstance(layer, nn.Identity), layer
        return values

    def _two_doublings(
        self, values: Value, first: nn.ConvTranspose2d, second: nn.ConvTranspose2d, grid: list[int]
    ) -> Value:
        """Two transposed convolutions and the ReLU between them, as plain ones on the small grid.

        Each cell holds its block of the larger picture as channels. The middle blocks are shifted
        by one, with rows 2i − 1 and 2i, so that both kernels are 2×2. What lies outside is masked.
        """
        cells, two, four = np.arange(2), np.arange(2), np.arange(4)
        # Row r of a doubled picture takes tap r + 1 − 2s from row s, if that is within 0..3.
        taps = (two[:, None, None] - 1) + 1 - 2 * (cells - 1)
        values = op("Relu", op("Conv", values, *self._blocked(first, taps), pads=[1] * 4))
        rows, columns = (np.pad(np.ones(2 * side), 1).reshape(-1, 2).T for side in grid)
        inside = np.einsum("pi,qj->pqij", rows, columns).reshape(4, grid[0] + 1, grid[1] + 1)
        channels = np.arange(4).repeat(first.out_channels)
        values = values * op("Gather", self._constant(torch.from_numpy(inside).float()), channels)
        taps = four[:, None, None] + 1 - 2 * (2 * cells + two[:, None] - 1)
        return op("DepthToSpace", op("Conv", values, *self._blocked(second, taps)), blocksize=4)

    def _blocked(self, layer: nn.ConvTranspose2d, taps: np.ndarray) -> tuple[Value, Value]:
        """`taps` is [row in the output's block, row in the input's block, cell of the kernel].

        ONNX Runtime folds these nodes at load, so the bundle holds no larger copy of the weights.
        """
        weight, bias = self._weights(layer)
        taps = np.where((taps >= 0) & (taps < 4), taps, 4)
        padded = op("Pad", weight, integers(*[0] * 6, 1, 1))
        picked = op("Gather", op("Gather", padded, taps, axis=3), taps, axis=2)
        blocks = len(taps) ** 2
        kernel = picked.transpose(2, 5, 1, 3, 6, 0, 4, 7)
        shape = integers(blocks * layer.out_channels, -1, 2, 2)
        return op("Reshape", kernel, shape), op("Tile", bias, integers(blocks))

    def _weights(self, layer: nn.Linear | nn.Conv2d | nn.ConvTranspose2d) -> tuple[Value, Value]:
        assert layer.bias is not None
        return self._constant(layer.weight), self._constant(layer.bias)

    def _constant(self, tensor: Tensor) -> Constant:
        if tensor not in self._constants:
            self._constants[tensor] = Constant(tensor.half() if self._half else tensor)
        return self._constants[tensor]
