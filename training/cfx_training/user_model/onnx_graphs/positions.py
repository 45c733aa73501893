"""Find a network's feature maps or tokens, without knowing its architecture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto

from cfx_training.user_model.onnx_graphs.cutting import (
    CONVOLUTIONS,
    bottlenecks,
    layers_with_weights,
)
from cfx_training.user_model.onnx_graphs.editing import (
    Builder,
    batch_port,
    dependents,
    fixed_batch,
    row_shape,
)
from cfx_training.user_model.onnx_graphs.executing import EveryTensor
from cfx_training.user_model.onnx_graphs.token_grids import Patches, TokenGrids

_POSITIONS, _SUMMARY = "cfx/positions", "cfx/summary"
# Finer maps are averaged down to this many cells a side.
_MOST_CELLS = 16
# A class token, a distillation token and registers.
_MOST_OTHER_TOKENS = 8
# Valid convolutions make a map somewhat narrower or flatter than its image.
_MOST_DISTORTION = 2


@dataclass(frozen=True)
class FeatureMap:
    """A tensor with a vector for each position. Those of its `places` in `span` lie on `grid`.

    `depth` is the share of the layers with weights that come before it. If one of those has
    `mixed` the positions, as in an MLP-Mixer, the map no longer tells where things are.
    """

    tensor: str
    channels_first: bool
    channels: int
    places: int
    grid: tuple[int, int]
    depth: float
    mixed: bool = False
    others_after: int = 0

    @property
    def span(self) -> tuple[int, int]:
        """Where the patches begin and end among the tokens."""
        end = self.places - self.others_after
        return end - math.prod(self.grid), end


def feature_maps(model: onnx.ModelProto, height: int, width: int) -> list[FeatureMap]:
    """Those that carry all of the signal, in order: of each size, the last after each layer."""
    graph, varying = model.graph, dependents(model.graph)
    arrays, layers = EveryTensor(model).of_noise(2), layers_with_weights(graph, varying)
    rows, found = fixed_batch(model), dict[tuple[float, tuple[int, int]], FeatureMap]()
    mixed, token_grids = False, TokenGrids(graph, arrays, varying, (height, width))
    for name, index in bottlenecks(graph, varying).items():
        earlier = [graph.node[each] for each in layers if each <= index]
        tensor = np.asarray(arrays[name])
        is_batch_of_maps = tensor.ndim > 2 and len(tensor) == (rows or 2)
        if not (earlier and is_batch_of_maps and tensor.dtype.kind == "f"):
            continue
        axis = 1 if earlier[-1].op_type in CONVOLUTIONS else -1
        channels, depth = arrays[earlier[-1].output[0]].shape[axis], len(earlier) / len(layers)
        for first in (axis == 1, axis != 1):
            size, *places = tensor.shape[1:] if first else np.roll(tensor.shape[1:], 1).tolist()
            # Tokens do not multiply. Where they seem to, a mixer's layer has swapped the axes.
            most = min((x.places for x in found.values()), default=math.inf) + _MOST_OTHER_TOKENS
            if size == channels and first and len(places) == 1 and places[0] > most:
                mixed = True
            elif size == channels:
                if len(places) == 1:
                    patches = token_grids.among(places[0], channels, index)
                else:
                    patches = _whole_map(places, height, width)
                if patches is None:
                    continue
                grid, count = patches.grid, math.prod(places)
                after = count - patches.first - math.prod(grid)
                found.pop((depth, grid), None)
                found[depth, grid] = FeatureMap(name, first, size, count, grid, depth, mixed, after)
                break
    return [*found.values()]


def by_fineness(maps: Sequence[FeatureMap], height: int, width: int) -> list[FeatureMap]:
    """The best to place a flaw come first: about an eighth of the input, and halfway through."""
    side = math.sqrt(height * width)
    wanted = max(side / 8, min(side / 2, _MOST_CELLS))

    def misfit(each: FeatureMap) -> tuple[bool, int, float]:
        octaves = round(abs(math.log2(math.prod(each.grid) / wanted**2)))
        return each.mixed, octaves, abs(each.depth - 0.5)

    return sorted(maps, key=misfit)


def with_positions(model: onnx.ModelProto, height: int, width: int) -> onnx.ModelProto | None:
    """With its last map as a second output, [N, channels, rows, columns]. `None` if it has none."""
    maps = feature_maps(model, height, width)
    if not maps:
        return None
    new = Builder("positions", model.graph.initializer)
    new.nodes.extend(model.graph.node)
    cells, sides = _averaged_down(new, _as_grid(new, maps[-1]), maps[-1].grid, _MOST_CELLS)
    new.add("Identity", cells, output=_POSITIONS)
    result = batch_port(_POSITIONS, fixed_batch(model), (maps[-1].channels, *sides))
    return new.model(model.graph.input, [model.graph.output[0], result])


def with_summary(model: onnx.ModelProto, maps: Sequence[FeatureMap]) -> onnx.ModelProto:
    """With a vector as a second output: the maps' means or, without any, a tiny picture."""
    new = Builder("summary", model.graph.initializer)
    new.nodes.extend(model.graph.node)
    parts = [new.add("GlobalAveragePool", _as_grid(new, each)) for each in maps]
    width, source = sum(each.channels for each in maps), model.graph.input[0]
    if not maps:
        channels, *grid = row_shape(source)
        cells, sides = _averaged_down(new, source.name, grid, _MOST_CELLS // 2)
        parts, width = [cells], channels * math.prod(sides)
    new.add("Concat", *(new.add("Flatten", part) for part in parts), output=_SUMMARY, axis=1)
    result = batch_port(_SUMMARY, fixed_batch(model), (width,))
    return new.model([source], [model.graph.output[0], result])


def only_positions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Of what `with_positions` gives."""
    new = Builder("positions", model.graph.initializer)
    new.nodes.extend(model.graph.node)
    return new.model(model.graph.input, model.graph.output[1:])


def _whole_map(places: list[int], height: int, width: int) -> Patches | None:
    if len(places) != 2 or math.prod(places) == 1:
        return None
    distortion = places[0] / places[1] * width / height
    fits = 1 / _MOST_DISTORTION <= distortion <= _MOST_DISTORTION
    return Patches((places[0], places[1]), 0) if fits else None


def _as_grid(new: Builder, each: FeatureMap) -> str:
    """[N, channels, rows, columns]."""
    first, channels, places = each.channels_first, each.channels, each.places
    shape = [-1, channels, places] if first else [-1, places, channels]
    floats = new.add("Cast", each.tensor, to=TensorProto.FLOAT)
    tensor = new.add("Reshape", floats, new.constant(shape))
    if not first:
        tensor = new.add("Transpose", tensor, perm=[0, 2, 1])
    if places > math.prod(each.grid):
        start, end = each.span
        tensor = new.add("Slice", tensor, *map(new.constant, ([start], [end], [2])))
    return new.add("Reshape", tensor, new.constant([-1, channels, *each.grid]))


def _averaged_down(
    new: Builder, tensor: str, grid: Sequence[int], most: int
) -> tuple[str, list[int]]:
    """The tensor with at most so many cells a side, and its new height and width."""
    strides = [math.ceil(side / most) for side in grid]
    if max(strides) > 1:
        windows = [stride + side % stride for side, stride in zip(grid, strides, strict=True)]
        tensor = new.add("AveragePool", tensor, kernel_shape=windows, strides=strides)
    return tensor, [side // stride for side, stride in zip(grid, strides, strict=True)]
