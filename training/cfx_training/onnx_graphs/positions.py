"""Find a network's last feature map or tokens, without knowing its architecture."""

import math
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto

from cfx_training.onnx_graphs.cutting import CONVOLUTIONS, bottlenecks, layers_with_weights
from cfx_training.onnx_graphs.editing import Builder, batch_port, dependents, fixed_batch
from cfx_training.onnx_graphs.running import EveryTensor

_POSITIONS = "cfx/positions"
# Finer maps are averaged down to this many cells a side.
_MOST_CELLS = 16
# A class token, a distillation token and registers, which come before the patches.
_MOST_OTHER_TOKENS = 8
# Valid convolutions make a map somewhat narrower or flatter than its image.
_MOST_DISTORTION = 2


def with_positions(model: onnx.ModelProto, height: int, width: int) -> onnx.ModelProto | None:
    """The model with a second output, [N, channels, rows, columns], or `None` if it has none.

    It is the last tensor that carries all of the signal, and has a vector for each position.
    """
    graph, varying = model.graph, dependents(model.graph)
    arrays, layers = EveryTensor(model).of_noise(2), layers_with_weights(graph, varying)
    rows = fixed_batch(model)
    for name, index in reversed(bottlenecks(graph, varying).items()):
        earlier = [graph.node[each] for each in layers if each <= index]
        tensor = np.asarray(arrays[name])
        if not earlier or tensor.dtype.kind != "f" or tensor.shape[:1] != (rows or 2,):
            continue
        axis = 1 if earlier[-1].op_type in CONVOLUTIONS else -1
        channels = arrays[earlier[-1].output[0]].shape[axis]
        for first in (axis == 1, axis != 1):
            size, *places = tensor.shape[1:] if first else np.roll(tensor.shape[1:], 1).tolist()
            if size == channels and (grid := _grid(places, height, width)):
                new = Builder("positions", graph.initializer)
                new.nodes.extend(graph.node)
                cells = _add_map(new, name, first, channels, math.prod(places), grid)
                result = batch_port(_POSITIONS, rows, (channels, *cells))
                return new.model(graph.input, [graph.output[0], result])
    return None


def only_positions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Of what `with_positions` gives."""
    (new := Builder("positions", model.graph.initializer)).nodes.extend(model.graph.node)
    return new.model(model.graph.input, model.graph.output[1:])


def _grid(places: list[int], height: int, width: int) -> tuple[int, int] | None:
    """The rows and columns of a map, or of the patches among tokens."""
    if len(places) == 2:
        distortion = places[0] / places[1] * width / height
        fits = 1 / _MOST_DISTORTION <= distortion <= _MOST_DISTORTION
        return (places[0], places[1]) if fits and math.prod(places) > 1 else None
    grids = _patch_grids(height, width) if len(places) == 1 else ()
    others = {places[0] - math.prod(grid): grid for grid in grids}
    return next((others[n] for n in range(_MOST_OTHER_TOKENS + 1) if n in others), None)


def _patch_grids(height: int, width: int) -> Iterator[tuple[int, int]]:
    for stride in range(1, max(height, width)):
        for rounded in (math.ceil, math.floor):
            if math.prod(grid := (rounded(height / stride), rounded(width / stride))) > 1:
                yield grid


def _add_map(
    new: Builder, tensor: str, first: bool, channels: int, places: int, grid: tuple[int, int]
) -> list[int]:
    """Returns the map's height and width. `first` is whether the channels come first."""
    shape = [-1, channels, places] if first else [-1, places, channels]
    tensor = new.add("Reshape", new.add("Cast", tensor, to=TensorProto.FLOAT), new.constant(shape))
    if not first:
        tensor = new.add("Transpose", tensor, perm=[0, 2, 1])
    if others := places - math.prod(grid):
        tensor = new.add("Slice", tensor, *map(new.constant, ([others], [places], [2])))
    tensor = new.add("Reshape", tensor, new.constant([-1, channels, *grid]))
    strides = [math.ceil(side / _MOST_CELLS) for side in grid]
    if max(strides) > 1:
        windows = [stride + side % stride for side, stride in zip(grid, strides, strict=True)]
        tensor = new.add("AveragePool", tensor, kernel_shape=windows, strides=strides)
    new.add("Identity", tensor, output=_POSITIONS)
    return [side // stride for side, stride in zip(grid, strides, strict=True)]
