"""Run a graph in PyTorch, so that autograd can check the gradient that the export builds."""

from collections.abc import Mapping

import numpy as np
import onnx
import torch
from torch import Tensor

from cfx_training.user_model.onnx_graphs.editing import (
    Arrays,
    attributes,
    carrying_a_gradient,
    fixed_batch,
)
from cfx_training.user_model.onnx_graphs.executing import EveryTensor, one_node
from cfx_training.user_model.onnx_graphs.stop_gradients import WHOLE_NORM, held_still
from cfx_training.user_model.onnx_graphs.torch_operators import OPERATORS, Call

_RESHAPES = {
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Identity",
    "Cast",
    "CastLike",
    "Dropout",
}
_COPIES = {
    *("Concat", "DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Pad"),
    *("ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split", "Tile", "Trilu"),
}
# The export has a gradient rule for each of these, and for no other.
DIFFERENTIABLE = {*_RESHAPES, *_COPIES, *OPERATORS, "Resize"}


def without_a_gradient(model: onnx.ModelProto) -> onnx.NodeProto | None:
    """The first node through which cfx cannot carry a gradient."""
    live = carrying_a_gradient(model.graph, EveryTensor(model).of_noise(2))
    others = (node for node in model.graph.node if node.op_type not in DIFFERENTIABLE)
    return next((node for node in others if live.intersection(node.output)), None)


class GraphInTorch:
    """Only the nodes that carry a gradient run in PyTorch. ONNX Runtime supplies the rest."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph, self._rows = model.graph, fixed_batch(model)
        self._every_tensor = EveryTensor(model)

    def __call__(self, batch: Tensor) -> Tensor:
        if self._rows is None:
            return self._run(batch)
        return torch.stack([self._run(row.expand(self._rows, *row.shape))[0] for row in batch])

    def from_inside(self, batch: Tensor, start: str) -> dict[str, Tensor]:
        """The tensors that follow from the one named `start`, which is their leaf.

        It is for an attribution, so what `held_still` names passes on no gradient.
        """
        arrays = self._every_tensor(batch.contiguous().numpy())
        leaf = {start: torch.tensor(arrays[start], requires_grad=True)}
        return self._onward(leaf, arrays, holding=True)

    def _run(self, batch: Tensor) -> Tensor:
        arrays = self._every_tensor(batch.detach().contiguous().numpy())
        live = self._onward({self._graph.input[0].name: batch}, arrays)
        return live[self._graph.output[0].name]

    def _onward(
        self, live: dict[str, Tensor], arrays: Arrays, holding: bool = False
    ) -> dict[str, Tensor]:
        carrying = carrying_a_gradient(self._graph, arrays)
        held = held_still(self._graph) if holding else set()
        for node in self._graph.node:
            # An operator with no gradient may still lead to a comparison or an index.
            is_smooth = node.output[0] in carrying and node.op_type in DIFFERENTIABLE
            if is_smooth and not live.keys().isdisjoint(node.input):
                live |= zip(node.output, _outputs(node, live, arrays, holding), strict=False)
                if node.output[0] in held:
                    live[node.output[0]] = live[node.output[0]].detach()
        return live


def _outputs(
    node: onnx.NodeProto, live: Mapping[str, Tensor], arrays: Arrays, holding: bool
) -> list[Tensor]:
    if node.op_type in _COPIES:
        return _copied(node, live, arrays)
    inputs = [
        live[name] if name in live else torch.tensor(arrays[name]) if name else None
        for name in node.input
    ]
    result = torch.from_numpy(arrays[node.output[0]])
    call = Call(inputs, attributes(node), result.shape)
    if node.op_type in _RESHAPES:
        return [call.x.reshape(result.shape).to(result.dtype)]
    if node.op_type == "Resize":
        return [_resized(node, call, arrays)]
    if holding and node.op_type == WHOLE_NORM:
        return [_held_norm(call)]
    return [OPERATORS[node.op_type](call)]


def _held_norm(c: Call) -> Tensor:
    axes = [*range(c.get("axis", -1) % c.x.ndim, c.x.ndim)]
    centred = c.x - c.x.mean(axes, keepdim=True)
    spread = (centred.square().mean(axes, keepdim=True) + c.get("epsilon", 1e-5)).sqrt()
    scaled: Tensor = centred / spread.detach() * c[1]
    return scaled if c.optional(2) is None else scaled + c[2]


def _copied(node: onnx.NodeProto, live: Mapping[str, Tensor], arrays: Arrays) -> list[Tensor]:
    """Running the node on its inputs' positions, counted from 1, shows what to index."""
    sources, positions, count = [torch.zeros(1)], {}, 1
    for name in dict.fromkeys(filter(None, node.input)):
        if name in live:
            sources.append(live[name].flatten())
            numbers = np.arange(count, count + arrays[name].size, dtype=np.float64)
            count += numbers.size
            positions[name] = numbers.reshape(arrays[name].shape)
        elif arrays[name].dtype.kind == "f":
            positions[name] = np.zeros(arrays[name].shape)
    values, found = torch.cat(sources), one_node(node, {**arrays, **positions})({})
    return [
        values[index].where(index > 0, torch.from_numpy(arrays[name]))
        for name, index in zip(node.output, (torch.tensor(x).long() for x in found), strict=True)
    ]


def _resized(node: onnx.NodeProto, call: Call, arrays: Arrays) -> Tensor:
    """A resize is one matrix for each axis. Running the node on a lit slice gives a row of it."""
    resize, x, shape = one_node(node, arrays), call.x, call.x.shape
    for axis in (axis for axis, size in enumerate(call.shape) if size != shape[axis]):
        rows = []
        for index in range(shape[axis]):
            lit = torch.zeros(shape).index_fill(axis, torch.tensor(index), 1).numpy()
            response = torch.from_numpy(resize({node.input[0]: lit})[0])
            rows.append(response.movedim(axis, -1).flatten(0, -2)[0])
        x = (x.movedim(axis, -1) @ torch.stack(rows)).movedim(-1, axis)
    return x
