"""Recognise an f_top whose gradient can be written out: linear layers with ReLU between them."""

import onnx
import torch
from torch import Tensor

from cfx_training.countex.projectors import Layers
from cfx_training.user_model.decisions import Decision
from cfx_training.user_model.onnx_graphs.dequantising import RESHAPES
from cfx_training.user_model.onnx_graphs.editing import Arrays, attributes, dependents, row_shape
from cfx_training.user_model.onnx_graphs.executing import EveryTensor
from cfx_training.user_model.storing.stored_networks import StoredNetwork

_NO_EFFECT = {*RESHAPES, "Cast", "Dropout", "Identity"}
# What ends a model of each output kind without changing which logits it stands for.
_ENDINGS = {"probabilities": {"Softmax", "Sigmoid"}, "logits": {"LogSoftmax"}, "logit": set()}
_ENDINGS |= {"label_probabilities": {"Sigmoid"}, "label_logits": set(), "score": set()}


def mlp_layers(top: StoredNetwork, decision: Decision) -> Layers | None:
    """Layers that give the logits of `top` less its rounding, or `None` for any other network."""
    graph = top.onnx.dequantised.graph
    row, varying = row_shape(graph.input[0]), dependents(graph)
    chain = [node for node in graph.node if varying.intersection(node.output)]
    if len(row) != 1 or any(sum(name in varying for name in node.input) > 1 for node in chain):
        return None
    steps = [node for node in chain if node.op_type not in _NO_EFFECT]
    if steps and steps[-1].op_type in _ENDINGS[decision.output]:
        steps.pop()
    arrays = EveryTensor(top.onnx.dequantised).of_noise(2)
    layers: Layers = []
    is_open = False  # Whether the last of `layers` has met no ReLU yet.
    for node in steps:
        if node.op_type == "Relu" and is_open:
            is_open = False
            continue
        width = len(layers[-1][1]) if layers else row[0]
        if (step := _affine(node, varying, arrays, width)) is None:
            return None
        layers.append(_composed(layers.pop(), step) if is_open else step)
        is_open = True
    if not is_open or any(weight.ndim == 1 for weight, _ in layers):
        return None
    weight, bias = layers[-1]
    if decision.output == "score":
        weight, bias = weight / decision.unit, decision.score_logit(bias)
    if len(bias) == 1 and not decision.multi_label:
        layers[-1] = torch.cat([0 * weight, weight], 1), torch.cat([0 * bias, bias])
    return layers


def _affine(
    node: onnx.NodeProto, varying: set[str], arrays: Arrays, width: int
) -> tuple[Tensor, Tensor] | None:
    """W and b such that the node gives xW + b. A diagonal W is given as a vector."""
    given = [
        torch.tensor(arrays[name]).float() for name in node.input if name not in {*varying, ""}
    ]
    is_first, settings = node.input[0] in varying, attributes(node)
    ones, zeros = torch.ones(width), torch.zeros(width)
    if node.op_type in ("Add", "Sub", "Mul", "Div") and given[0].numel() in (1, width):
        other = given[0].flatten() * ones
        forms = {"Add": (ones, other), "Mul": (other, zeros)}
        forms |= {"Sub": (ones, -other), "Div": (1 / other, zeros)} if is_first else {}
        return forms.get(node.op_type)
    if node.op_type == "Conv" and given[0][0, 0].numel() == 1 and not any(settings.get("pads", ())):
        weight = given[0].flatten(1).T
    elif node.op_type in ("Gemm", "MatMul") and given[0].ndim == 2 and not settings.get("transA"):
        weight = (given[0].T if settings.get("transB") else given[0]) * settings.get("alpha", 1)
    else:
        return None
    bias = torch.zeros(weight.shape[1]) + sum(x.flatten() for x in given[1:]) * settings.get(
        "beta", 1
    )
    return (weight, bias) if is_first and len(weight) == width else None


def _composed(first: tuple[Tensor, Tensor], then: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    (a, a_bias), (b, b_bias) = first, then
    if b.ndim == 1:
        return a * b, a_bias * b + b_bias
    return (a @ b if a.ndim == 2 else a[:, None] * b), a_bias @ b + b_bias
