"""Clarity's encoder and decoder, written out in the forms that ONNX Runtime runs fastest."""

import copy
import functools
import itertools
import operator

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from torch import Tensor, nn

from cfx_export.graphs.forms import Either
from cfx_export.graphs.values import Constant, Value, integers, op
from cfx_training.clarity.networks import ClarityModel


class Vae:
    """Pictures are levels: floats from 0 to 255, [N, C, H, W]."""

    def __init__(self, model: ClarityModel, half: bool) -> None:
        self._model, self._half = model, half
        self._constants: dict[Tensor, Constant] = {}
        self._encoder = _without_unread_units([*model.encoder.trunk, model.encoder.mean])
        first = next(x for x in self._encoder if isinstance(x, nn.Conv2d))
        if not half:  # In half precision, the scaled weights would lose digits.
            self._constants[first.weight] = Constant(first.weight / 255)

    def encode(self, levels: Value) -> Value:
        values = op("Cast", levels / 255, to=TensorProto.FLOAT16) if self._half else levels
        for layer in self._encoder:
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
        plain = self._apply(second, op("Relu", self._apply(first, values)))
        values = Either(self._two_doublings(values, first, second), cuda=plain)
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
                kind = "Conv" if isinstance(layer, nn.Conv2d) else "ConvTranspose"
                return op(kind, values, *self._weights(layer), strides=[2, 2], pads=[1] * 4)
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
        self, values: Value, first: nn.ConvTranspose2d, second: nn.ConvTranspose2d
    ) -> Value:
        """Two transposed convolutions and the ReLU between them, as plain ones on the small grid.

        The middle picture's even and odd rows and columns make four phases. Each is a 2×2
        convolution, and adds to the 4×4 block of every cell through another.
        """
        (inner, inner_bias), (outer, outer_bias) = self._weights(first), self._weights(second)
        cells, block = np.arange(2), np.arange(4)[:, None]
        bias = [op("Tile", outer_bias, integers(16))]
        parts = []
        for phase in itertools.product((0, 1), repeat=2):
            # Row r of a doubled picture takes tap r + 1 − 2s from row s, if that is within 0..3.
            before, after = [1 - p for p in phase], list(phase)
            kernel = _kernel(inner, *((3 - p - 2 * cells)[None] for p in phase))
            middle = op("Relu", op("Conv", values, kernel, inner_bias, pads=before + after))
            taps = [block + 1 + 2 * p - 4 * cells for p in phase]
            products = op("Conv", middle, _kernel(outer, *(x[:, :1] % 4 for x in taps)))
            shifts = np.einsum("ac,bd->abcd", *((x >= 0) & (x < 4) for x in taps))
            shifts = shifts.reshape(16, 1, 2, 2).repeat(second.out_channels, 0)
            shifts = shifts.astype(outer.array.dtype)
            parts += [op("Conv", products, shifts, *bias, pads=after + before, group=len(shifts))]
            bias = []
        return op("DepthToSpace", functools.reduce(operator.add, parts), blocksize=4)

    def _weights(self, layer: nn.Linear | nn.Conv2d | nn.ConvTranspose2d) -> list[Constant]:
        assert layer.bias is not None
        return [self._constant(layer.weight), self._constant(layer.bias)]

    def _constant(self, tensor: Tensor) -> Constant:
        if tensor not in self._constants:
            self._constants[tensor] = Constant(tensor.half() if self._half else tensor)
        return self._constants[tensor]


def _without_unread_units(layers: list[nn.Module]) -> list[nn.Module]:
    """The same function, less the units of the dense layer that training has cut off."""
    *_, dense, _, last = layers
    if not (isinstance(dense, nn.Linear) and isinstance(last, nn.Linear)):
        return layers
    read, dense, last = last.weight.any(0), copy.deepcopy(dense), copy.deepcopy(last)
    dense.weight.data, dense.bias.data = dense.weight[read], dense.bias[read]
    last.weight.data = last.weight[:, read]
    return [*layers[:-3], dense, layers[-2], last]


def _kernel(weight: Constant, rows: NDArray[np.int_], columns: NDArray[np.int_]) -> Value:
    """Taps of a [in, out, 4, 4] weight, each axis's given as [place in the block, kernel cell].

    ONNX Runtime folds these nodes at load, so the bundle holds no second copy of the weights.
    """
    picked = op("Pad", weight, integers(*[0] * 6, 1, 1))
    for axis, taps in ((3, columns), (2, rows)):
        picked = op("Gather", picked, np.where((taps >= 0) & (taps < 4), taps, 4), axis=axis)
    inputs, outputs = weight.array.shape[:2]
    shape = integers(len(rows) * len(columns) * outputs, inputs, rows.shape[1], columns.shape[1])
    return op("Reshape", picked.transpose(2, 4, 1, 0, 3, 5), shape)
