"""Between pixels and the floats that networks take, in a graph.

Levels are floats from 0 to 255, [N, C, H, W].
"""

import numpy as np
import torch
from onnx import TensorProto
from torch.nn import functional

from cfx_export.graphs.values import Port, Value, op
from cfx_runtime.inputs.depths import HIGHEST_LEVEL
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.preprocessing import Preprocessing


def pixel_port(name: str, shape: tuple[int, int, int], bits: int = 8) -> Port:
    return Port(name, shape, TensorProto.UINT8 if bits == 8 else TensorProto.UINT16)


def levels_value(pixels: Port) -> Value:
    assert pixels.row
    height, width, channels = pixels.row
    if channels == 1:  # On CUDA, a new shape is free and a transpose is not.
        return pixels.to_float().reshape_rows(1, height, width)
    return pixels.to_float().transpose(0, 3, 1, 2)


def unit_value(pixels: Port) -> Value:
    """uint8 or uint16 [N, H, W, C] to floats in 0..1, [N, C, H, W]."""
    return levels_value(pixels) / (255 if pixels.dtype == TensorProto.UINT8 else HIGHEST_LEVEL)


def pixel_value(whole_levels: Value, shape: tuple[int, int, int], bits: int = 8) -> Value:
    grey = shape[2] == 1
    levels = whole_levels.reshape_rows(*shape) if grey else whole_levels.transpose(0, 2, 3, 1)
    return op("Cast", levels, to=TensorProto.UINT8 if bits == 8 else TensorProto.UINT16)


def smooth_noise(preprocessing: Preprocessing, count: int, seed: int) -> Pixels:
    """Pictures that are nobody's, for a run that cannot draw any."""
    shape = preprocessing.shape
    coarse = torch.rand(count, shape[2], 7, 7, generator=torch.Generator().manual_seed(seed))
    smooth = functional.interpolate(coarse, shape[:2], mode="bilinear")
    levels = (smooth * preprocessing.white).round().permute(0, 2, 3, 1)
    return np.ascontiguousarray(levels.numpy(), preprocessing.dtype)
