"""Carry a gradient back through a graph, from one output to its first input."""

import ast
from collections.abc import Mapping

import onnx

from cfx_export.errors import ExportError, holder
from cfx_export.gradients import arithmetic, layers, layouts
from cfx_export.gradients.contexts import NodeContext, NoRuleError
from cfx_export.gradients.probing import VARIES, Probe
from cfx_export.graphs.values import Value

_RULES = arithmetic.RULES | layers.RULES | layouts.RULES
_FLAT = {"Ceil", "Floor", "Round", "Sign"}


def pull_back(
    graph: onnx.GraphProto, probe: Probe, values: Mapping[str, Value], output: str, seed: Value
) -> Value:
    """`values` are the graph's tensors in one application, and `seed` is the output's gradient."""
    source = graph.input[0].name
    active = _active(graph, probe, source)
    if output not in active:
        raise ExportError("the result does not depend on what the search changes")
    gradients = {output: seed}
    for node in reversed(graph.node):
        if not any(name in gradients for name in node.output):
            continue
        for index, name in enumerate(node.input):
            if name in active:
                part = _gradient(NodeContext(node, index, values, gradients, probe))
                gradients[name] = gradients[name] + part if name in gradients else part
    return gradients[source]


def _active(graph: onnx.GraphProto, probe: Probe, source: str) -> set[str]:
    """The tensors that change smoothly with the source."""
    active = {source}
    for node in graph.node:
        if node.op_type not in _FLAT and active.intersection(node.input):
            active |= {name for name in node.output if name and _is_float(probe.arrays[name])}
    return active


def _is_float(tensor: object) -> bool:
    return isinstance(tensor, list) or str(getattr(tensor, "dtype", "")).startswith("float")


def _gradient(site: NodeContext) -> Value:
    try:
        if site.node.op_type not in _RULES:
            raise NoRuleError("cfx has no gradient for that operator")
        if site.node.op_type.startswith("Gather") and VARIES in site.shape(1):
            raise NoRuleError("its indices depend on the input")
        return _RULES[site.node.op_type](site)
    except NoRuleError as error:
        raise ExportError(
            f"cannot differentiate {site.node.op_type} in {_holder(site.node)}: {error}"
        ) from None


def _holder(node: onnx.NodeProto) -> str:
    notes = {entry.key: entry.value for entry in node.metadata_props}
    return holder(ast.literal_eval(notes.get("pkg.torch.onnx.name_scopes", "[]")))
