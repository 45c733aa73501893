"""Gradients of operators that only move, copy or drop values."""

import numpy as np

from cfx_export.gradients.contexts import NodeContext, NoRuleError, Rule
from cfx_export.gradients.probing import VARIES
from cfx_export.graphs.values import Value, integers, op

# Past this, float32 cannot number a row's values.
_MOST_VALUES = 1 << 24


def _transpose(s: NodeContext) -> Value:
    order = s.attribute("perm", range(len(s.x_shape))[::-1])
    return s.g.transpose(*np.argsort(order).tolist())


def _concat(s: NodeContext) -> Value:
    axis = s.attribute("axis")
    if s.y_shape[axis] == VARIES:
        raise NoRuleError("it joins along the batch")
    start = sum(s.shape(earlier)[axis] for earlier in range(s.index))
    return op("Slice", s.g, integers(start), integers(start + s.x_shape[axis]), integers(axis))


def _split(s: NodeContext) -> Value:
    pieces = [s.gradients.get(name) or s.values[name] * 0 for name in s.node.output]
    return op("Concat", *pieces, axis=s.attribute("axis", 0))


def _padded(gradient: Value, rank: int, margins: dict[int, tuple[int, int]]) -> Value:
    pads = [margins.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank)]
    return op("Pad", gradient, integers(*pads)) if any(pads) else gradient


def _slice(s: NodeContext) -> Value:
    if s.has(4) and (s.array(4) != 1).any():
        return _selection(s)
    sizes, margins = s.array(0).shape, {}
    axes = s.array(3).tolist() if s.has(3) else range(len(s.array(1)))
    for axis, start, end in zip(axes, s.array(1).tolist(), s.array(2).tolist(), strict=True):
        start, end, _ = slice(start, end).indices(sizes[axis])
        margins[axis % len(sizes)] = start, sizes[axis] - max(start, end)
    return _padded(s.g, len(sizes), margins)


def _gather(s: NodeContext) -> Value:
    if s.array(1).ndim:
        return _selection(s)
    sizes = s.array(0).shape
    axis = s.attribute("axis", 0) % len(sizes)
    place = int(s.array(1)) % sizes[axis]
    margins = {axis: (place, sizes[axis] - place - 1)}
    return _padded(op("Unsqueeze", s.g, integers(axis)), len(sizes), margins)


def _pad(s: NodeContext) -> Value:
    s.only_first_input()
    if s.attribute("mode", b"constant") != b"constant":
        return _selection(s)
    return op("Pad", s.g, -s.array(1), None, s.array(3) if s.has(3) else None)


def _selection(s: NodeContext) -> Value:
    """Any operator that copies values within a row. Numbering them shows where each one goes."""
    if (s.x_shape.count(VARIES), s.y_shape.count(VARIES)) != (1, 1):
        raise NoRuleError("it mixes the rows of a batch")
    x_rows, y_rows = s.x_shape.index(VARIES), s.y_shape.index(VARIES)
    by_row = np.moveaxis(s.array(0), x_rows, 0)
    size = by_row[0].size
    if size > _MOST_VALUES:
        raise NoRuleError("its input is too large")
    numbered = np.broadcast_to(np.arange(size).reshape(by_row.shape[1:]), by_row.shape)
    moved = s.as_function()(np.moveaxis(numbered, 0, x_rows))
    sources = np.moveaxis(moved, y_rows, 0)[0].reshape(-1).astype(np.int64)

    # readers[k, i] is the k-th output that copies input i, or else the zero appended below.
    order, counts = np.argsort(sources, kind="stable"), np.bincount(sources, minlength=size)
    turn = np.arange(len(sources)) - (np.cumsum(counts) - counts)[sources[order]]
    readers = np.full((counts.max(), size), len(sources))
    readers[turn, sources[order]] = order

    flat = _axis_moved(s.g, len(s.y_shape), y_rows, 0).reshape_rows(len(sources))
    summed = op("Gather", _padded(flat, 2, {1: (0, 1)}), readers, axis=1).sum(1)
    return _axis_moved(summed.reshape_rows(*by_row.shape[1:]), by_row.ndim, 0, x_rows)


def _axis_moved(value: Value, rank: int, source: int, destination: int) -> Value:
    order = [axis for axis in range(rank) if axis != source]
    order.insert(destination, source)
    return value if source == destination else value.transpose(*order)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda s: s.shaped_like_x(s.g)),
    **dict.fromkeys(("GatherND", "DepthToSpace", "SpaceToDepth", "Tile"), _selection),
    "Expand": lambda s: s.unbroadcast(s.g),
    "Transpose": _transpose,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
}
