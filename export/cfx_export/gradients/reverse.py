"""Carry a gradient back through a graph, from one output to its first input or an inner tensor."""

from collections.abc import Mapping
from itertools import takewhile

import onnx

from cfx_export.errors import ExportError
from cfx_export.gradients import arithmetic, layers, reshaping
from cfx_export.gradients.contexts import NodeContext, NoRuleError
from cfx_export.gradients.probing import Probe
from cfx_export.graphs.values import Value
from cfx_training.user_model.onnx_graphs.editing import location
from cfx_training.user_model.onnx_graphs.stop_gradients import held_still

RULES = arithmetic.RULES | layers.RULES | reshaping.RULES


def pull_back(
    graph: onnx.GraphProto,
    probe: Probe,
    values: Mapping[str, Value],
    output: str,
    seed: Value,
    to: str = "",
    holding: bool = False,
) -> Value:
    """`values` are the graph's tensors in one application, and `seed` is the output's gradient."""
    gradients, to = {output: seed}, to or graph.input[0].name
    active = probe.active - held_still(graph) if holding else probe.active
    for node in takewhile(lambda node: to not in node.output, reversed(graph.node)):
        if not any(name in gradients for name in node.output):
            continue
        for index, name in enumerate(node.input):
            if name in active:
                part = _gradient(NodeContext(node, index, values, gradients, probe, holding))
                gradients[name] = gradients[name] + part if name in gradients else part
    if to not in gradients:
        raise ExportError("the result does not depend on what the search changes")
    return gradients[to]


def _gradient(context: NodeContext) -> Value:
    node = context.node
    try:
        if node.op_type not in RULES:
            raise NoRuleError("cfx has no gradient for that operator")
        return RULES[node.op_type](context)
    except NoRuleError as error:
        raise ExportError(
            f"cannot differentiate {node.op_type} in {location(node)}: {error}"
        ) from None
