"""Gradients of operators that only move, copy or drop values."""

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from cfx_export.gradients.contexts import NodeContext, NoRuleError, Rule
from cfx_export.gradients.probing import VARIES
from cfx_export.graphs.values import Value, integers, op, zeros_like
from cfx_training.user_model.onnx_graphs.editing import attributes

# Past this, float32 cannot number a row's values.
_MOST_VALUES = 1 << 24


def _transpose(s: NodeContext) -> Value:
    order = s.attribute("perm", range(len(s.x_shape))[::-1])
    return s.g.transpose(*np.argsort(order).tolist())


def _concat(s: NodeContext) -> Value:
    axis = s.attribute("axis")
    if s.y_shape[axis] == VARIES:
        return _scattered(s)
    start = sum(s.shape(earlier)[axis] for earlier in range(s.index))
    return op("Slice", s.g, integers(start), integers(start + s.x_shape[axis]), integers(axis))


def _split(s: NodeContext) -> Value:
    chunks = [s.gradients.get(name) or zeros_like(s.values[name]) for name in s.node.output]
    return op("Concat", *chunks, axis=s.attribute("axis", 0))


def _padded(gradient: Value, rank: int, margins: dict[int, tuple[int, int]]) -> Value:
    pads = [margins.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank)]
    return op("Pad", gradient, integers(*pads)) if any(pads) else gradient


def _slice(s: NodeContext) -> Value:
    if (s.has(4) and (s.array(4) != 1).any()) or s.probe.on_values.intersection(s.node.input[1:]):
        return _selection(s)
    sizes, margins = s.array(0).shape, {}
    axes = s.array(3).tolist() if s.has(3) else range(len(s.array(1)))
    for axis, start, end in zip(axes, s.array(1).tolist(), s.array(2).tolist(), strict=True):
        start, end, _ = slice(start, end).indices(sizes[axis])
        margins[axis % len(sizes)] = start, sizes[axis] - max(start, end)
        if s.x_shape[axis] == VARIES and (start, end) != (0, sizes[axis]):
            return _scattered(s)
    return _padded(s.g, len(sizes), margins)


def _gather(s: NodeContext) -> Value:
    sizes = s.array(0).shape
    axis = s.attribute("axis", 0) % len(sizes)
    if s.array(1).ndim or s.node.input[1] in s.probe.unsettled or s.x_shape[axis] == VARIES:
        return _selection(s)
    place = int(s.array(1)) % sizes[axis]
    margins = {axis: (place, sizes[axis] - place - 1)}
    return _padded(op("Unsqueeze", s.g, integers(axis)), len(sizes), margins)


def _pad(s: NodeContext) -> Value:
    s.only_first_input()
    if s.attribute("mode", b"constant") != b"constant":
        return _selection(s)
    return op("Pad", s.g, -s.array(1), None, s.array(3) if s.has(3) else None)


def _selection(s: NodeContext) -> Value:
    """Any operator that copies values. Numbering them shows where each one goes."""
    x_shape, y_shape, array = s.x_shape, s.y_shape, s.array(0)
    if s.probe.unsettled.intersection(s.node.input[1:]) or array.size > _MOST_VALUES:
        return _scattered(s)
    numbers = np.arange(array.size)
    if VARIES not in x_shape + y_shape:  # The batch size is fixed, so all of x is one row.
        sources = s.as_function()(numbers.reshape(x_shape)).reshape(-1).astype(np.int64)
        return s.shaped_like_x(_gathered(s.g, sources, array.size))
    if (x_shape.count(VARIES), y_shape.count(VARIES)) != (1, 1):
        return _scattered(s)
    x_rows, y_rows = x_shape.index(VARIES), y_shape.index(VARIES)
    rows, *row = np.moveaxis(array, x_rows, 0).shape
    moved = s.as_function()(np.moveaxis(numbers.reshape(rows, *row), 0, x_rows))
    by_row = np.moveaxis(moved, y_rows, 0).reshape(moved.shape[y_rows], -1).astype(np.int64)
    size = array.size // rows
    alike = len(by_row) == rows and (by_row == by_row[0] + numbers[::size, None]).all()
    if not alike:
        return _scattered(s)
    summed = _gathered(_axis_moved(s.g, len(y_shape), y_rows, 0), by_row[0], size)
    return _axis_moved(summed.reshape_rows(*row), len(x_shape), 0, x_rows)


def _gathered(gradient: Value, sources: NDArray[np.int64], size: int) -> Value:
    """For rows of `size` values, where each row's output j is a copy of its input `sources[j]`."""
    # readers[k, i] is the k-th output that copies input i, or else the zero appended below.
    order, counts = np.argsort(sources, kind="stable"), np.bincount(sources, minlength=size)
    turn = np.arange(len(sources)) - (np.cumsum(counts) - counts)[sources[order]]
    readers = np.full((counts.max(), size), len(sources))
    readers[turn, sources[order]] = order

    flat = _padded(gradient.reshape_rows(len(sources)), 2, {1: (0, 1)})
    return op("Gather", flat, readers, axis=1).sum(1)


def _scattered(s: NodeContext) -> Value:
    """The slower way, for copies that depend on the input: the graph itself numbers x's values."""
    if s.attribute("reduction", b"none") != b"none":
        raise NoRuleError("it combines the values that it moves")
    one = np.array(1, np.int64)
    # Unlike `Size`, this folds into a constant once the batch size is fixed, as on CUDA.
    count = op("Shape", s.x).reduce("Prod", 0, keep=False) + one
    numbers = op("Range", one, count, one)
    operands = [s.values[name] if name else None for name in s.node.input]
    for index, name in enumerate(s.node.input):
        if name and s.array(index).dtype.kind == "f":  # What comes from elsewhere is number 0.
            zero = numpy_helper.from_array(np.zeros(1, np.int64))
            operands[index] = op("ConstantOfShape", op("Shape", s.input(index)), value=zero)
    operands[s.index] = op("Reshape", numbers, op("Shape", s.x))
    sources = op(s.node.op_type, *operands, **attributes(s.node))
    zeros = op("ConstantOfShape", op("Reshape", count, integers(1)))
    flat = (op("Reshape", value, integers(-1)) for value in (sources, s.g))
    summed = op("ScatterElements", zeros, *flat, reduction="add")
    return s.shaped_like_x(op("Slice", summed, integers(1), integers(2**62)))


def _axis_moved(value: Value, rank: int, source: int, destination: int) -> Value:
    order = [axis for axis in range(rank) if axis != source]
    order.insert(destination, source)
    return value if source == destination else value.transpose(*order)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda s: s.shaped_like_x(s.g)),
    **dict.fromkeys(("GatherND", "DepthToSpace", "SpaceToDepth", "Tile"), _selection),
    **dict.fromkeys(("GatherElements", "ScatterElements", "ScatterND", "Trilu"), _scattered),
    "Expand": lambda s: s.unbroadcast(s.g),
    "Transpose": _transpose,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
}
