"""Gradients of matrix products, convolutions, norms, pooling and resizing."""

from functools import partial
from typing import Any

import numpy as np

from cfx_export.gradients.contexts import NodeContext, NoRuleError, Rule
from cfx_export.graphs.values import Constant, Value, integers, op, op_with_outputs, zeros_like
from cfx_training.user_model.onnx_graphs.editing import attributes
from cfx_training.user_model.onnx_graphs.stop_gradients import WHOLE_NORM


def _swapped(matrix: Value, rank: int) -> Value:
    return matrix.transpose(*range(rank - 2), rank - 1, rank - 2)


def _matmul(s: NodeContext) -> Value:
    other, rank = s.input(1 - s.index), len(s.shape(1 - s.index))
    if s.index == 0 and rank == 1:
        return op("Unsqueeze", s.g, integers(-1)) * other
    if min(rank, len(s.x_shape)) < 2:
        raise NoRuleError("an operand is a vector")
    return s.unbroadcast(_swapped(other, rank) @ s.g if s.index else s.g @ _swapped(other, rank))


def _gemm(s: NodeContext) -> Value:
    if s.index == 2:
        return s.unbroadcast(s.g * s.attribute("beta", 1.0))
    if s.index or s.attribute("transA", 0):
        raise NoRuleError("it mixes the rows of a batch")
    scale, flipped = s.attribute("alpha", 1.0), s.attribute("transB", 0)
    return op("Gemm", s.g, s.input(1), alpha=scale, transB=1 - flipped)


def _einsum(s: NodeContext) -> Value:
    """The same sum, with the output's gradient in x's place."""
    given, arrow, result = s.attribute("equation").decode().replace(" ", "").partition("->")
    terms = given.split(",")
    own = terms.pop(s.index)
    letters = own.replace("...", ".")
    if not arrow or len(set(letters)) < len(letters) or set(own) - set("".join([*terms, result])):
        raise NoRuleError("it sums over an axis of one operand alone, or names no output")
    others = (s.input(index) for index in range(len(s.node.input)) if index != s.index)
    return op("Einsum", s.g, *others, equation=f"{','.join([result, *terms])}->{own}")


def _geometry(s: NodeContext) -> tuple[dict[str, Any], list[int]]:
    """The settings that a convolution shares with its transpose, and its kernel's reach."""
    s.only_first_input()
    kernel = s.shape(1)[2:]
    settings = {
        "group": s.attribute("group", 1),
        "strides": s.attribute("strides", [1] * len(kernel)),
        "dilations": s.attribute("dilations", [1] * len(kernel)),
        "pads": s.attribute("pads", [0] * 2 * len(kernel)),
    }
    reach = [d * (k - 1) for d, k in zip(settings["dilations"], kernel, strict=True)]
    padding = s.attribute("auto_pad", b"")
    if padding.startswith(b"SAME") or s.attribute("output_shape"):
        if s.node.op_type == "ConvTranspose":
            raise NoRuleError("its padding is automatic")
        covered = (np.array(s.y_shape[2:]) - 1) * settings["strides"] + reach + 1
        total = np.maximum(covered - s.x_shape[2:], 0)
        before = (total + (padding == b"SAME_LOWER")) // 2
        settings["pads"] = [*before.tolist(), *(total - before).tolist()]
    return settings, reach


def _conv(s: NodeContext) -> Value:
    settings, reach = _geometry(s)
    pads, rank = np.reshape(settings["pads"], (2, -1)), len(reach)
    if set(settings["strides"]) == {1} and (pads <= reach).all():
        # A convolution with the mirrored kernel: ONNX Runtime's is far faster than its transpose.
        groups, (outputs, inputs, *kernel) = settings["group"], s.shape(1)
        weight = op("Reshape", s.input(1), integers(groups, outputs // groups, inputs, -1))
        weight = op("Slice", weight, *map(integers, (-1, -(2**62), 3, -1))).transpose(0, 2, 1, 3)
        weight = op("Reshape", weight, integers(groups * inputs, outputs // groups, *kernel))
        return op("Conv", s.g, weight, **settings | {"pads": (reach - pads).ravel().tolist()})
    covered = (np.array(s.y_shape[-rank:]) - 1) * settings["strides"] + reach + 1 - pads.sum(0)
    left_over = (np.array(s.x_shape[-rank:]) - covered).tolist()
    transposed = partial(op, "ConvTranspose", s.g, s.input(1), output_padding=left_over)
    if (pads[0] == pads[1]).all():
        return transposed(**settings)
    # CUDA has no transposed convolution with uneven padding, so the padding is cut off afterwards.
    whole = transposed(**settings | {"pads": [0] * 2 * rank})
    bounds = pads[0], pads[0] + s.x_shape[-rank:], range(-rank, 0)
    return op("Slice", whole, *(integers(*values) for values in bounds))


def _conv_transpose(s: NodeContext) -> Value:
    settings, _ = _geometry(s)
    if (np.array(s.attribute("output_padding", [0])) >= settings["strides"]).any():
        raise NoRuleError("its output padding is not below its stride")
    return op("Conv", s.g, s.input(1), **settings)


def _per_channel(s: NodeContext, values: Value) -> Value:
    return op("Reshape", values, integers(-1, *[1] * (len(s.x_shape) - 2)))


def _batch_norm(s: NodeContext) -> Value:
    s.only_first_input()
    if s.attribute("training_mode", 0):
        raise NoRuleError("it is in training mode")
    spread = op("Sqrt", s.input(4) + s.attribute("epsilon", 1e-5))
    return s.g * _per_channel(s, s.input(1) / spread)


def _norm(s: NodeContext, scale: Value, axes: range) -> Value:
    """With u = (x − mean)/σ and h = g·scale, the gradient is (h − mean(h) − u·mean(h·u))/σ."""
    s.only_first_input()
    centred = s.x - s.x.reduce("Mean", *axes)
    spread = op("Sqrt", (centred * centred).reduce("Mean", *axes) + s.attribute("epsilon", 1e-5))
    u, h = centred / spread, s.g * scale
    if s.holding and s.node.op_type == WHOLE_NORM:
        return (h - h.reduce("Mean", *axes)) / spread
    return (h - h.reduce("Mean", *axes) - u * (h * u).reduce("Mean", *axes)) / spread


def _layer_norm(s: NodeContext) -> Value:
    rank = len(s.x_shape)
    return _norm(s, s.input(1), range(s.attribute("axis", -1) % rank, rank))


def _local_response_norm(s: NodeContext) -> Value:
    """y = x·d^−β, where d = bias + α·mean(x²) over a window of channels."""
    size, beta = s.attribute("size"), float(s.attribute("beta", 0.75))
    apart = np.subtract.outer(*[np.arange(s.x_shape[1])] * 2)
    window = (apart >= -(size // 2)) & (apart <= (size - 1) // 2)
    weights = (window * s.attribute("alpha", 1e-4) / size).astype(np.float32)[:, :, None, None]
    d = op("Conv", s.x * s.x, weights) + s.attribute("bias", 1.0)
    shared = op("Conv", s.g * s.y / d, weights.swapaxes(0, 1))
    return s.g * op("Pow", d, -beta) - s.x * shared * (2 * beta)


def _max_pool(s: NodeContext) -> Value:
    _, winners = op_with_outputs("MaxPool", 2, s.x, **attributes(s.node))
    zeros, indices, amounts = (
        op("Reshape", x, integers(-1)) for x in (zeros_like(s.x), winners, s.g)
    )
    return s.shaped_like_x(op("ScatterElements", zeros, indices, amounts, reduction="add"))


def _separable(s: NodeContext) -> Value:
    """Any y = A·x·Bᵀ over height and width. Lighting one line at a time reveals A and B."""
    s.only_first_input()
    if len(s.x_shape) != 4 or s.x_shape[:2] != s.y_shape[:2]:
        raise NoRuleError("it works on other axes than height and width")
    function, shape = s.as_function(), s.array(0).shape

    def response(picture: np.ndarray) -> np.ndarray:
        return np.array(function(np.broadcast_to(picture, shape))[0, 0], np.float64)

    rows = np.array([response(line[:, None]).sum(1) for line in np.eye(shape[2])])
    columns = np.array([response(line).sum(0) for line in np.eye(shape[3])]).T / rows.sum()
    sample = np.random.default_rng(0).random(shape[2:])
    if not np.allclose(rows.T @ sample @ columns.T, response(sample), atol=1e-5):
        raise NoRuleError("it does not treat height and width separately")
    return Constant(rows.astype(np.float32)) @ (s.g @ Constant(columns.astype(np.float32)))


RULES: dict[str, Rule] = {
    "MatMul": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "LRN": _local_response_norm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": lambda s: _norm(
        s, _per_channel(s, s.input(1)), range(2, len(s.x_shape))
    ),
    "MaxPool": _max_pool,
    "AveragePool": _separable,
    "Resize": _separable,
}
