"""Recognise an f_top whose gradient can be written out: linear layers with ReLU between them."""

from operator import attrgetter

import torch
from torch import Tensor
from torch.fx import GraphModule

from cfx_training.classifiers.decisions import Decision
from cfx_training.countex.projectors import Layers

_NO_EFFECT = set("alias clone contiguous dropout flatten reshape squeeze sym_size view".split())
# What ends a model of each output kind without changing which logits it stands for.
_ENDINGS = {"probabilities": {"softmax", "sigmoid"}, "logits": {"log_softmax"}, "logit": set()}


def mlp_layers(top: GraphModule, decision: Decision, example: Tensor) -> Layers | None:
    """Layers that give the same logits as `top`, or `None` if it is any other kind of network."""
    layers: Layers = []
    pattern = []
    for node in top.graph.nodes:
        if node.op != "call_function":
            continue
        name = node.target.__name__.partition(".")[0].strip("_")
        if name == "linear":
            if any(operand and operand.op != "get_attr" for operand in node.args[1:]):
                return None
            weight, *given = (attrgetter(x.target)(top) for x in node.args[1:] if x is not None)
            layers.append((weight.T, given[0] if given else torch.zeros(len(weight))))
        if name not in _NO_EFFECT:
            pattern.append(name)
    if pattern and pattern[-1] in _ENDINGS[decision.output]:
        pattern.pop()
    if (
        example.ndim != 2
        or not layers
        or pattern != ["linear", "relu"] * (len(layers) - 1) + ["linear"]
    ):
        return None
    weight, bias = layers[-1]
    if len(bias) == 1:
        layers[-1] = torch.cat([0 * weight, weight], 1), torch.cat([0 * bias, bias])
    return layers
