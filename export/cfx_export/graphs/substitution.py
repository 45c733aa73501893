"""Feed one graph's outputs into another's inputs."""

from collections.abc import Mapping
from dataclasses import replace

from cfx_export.graphs.values import Body, Node, Port, Value


def substituted(outputs: Mapping[Port, Value], inputs: Mapping[str, Value]) -> dict[Port, Value]:
    """A copy of `outputs` in which each port that `inputs` names is replaced by that value."""
    copies: dict[Node, Node] = {}

    def copy(value: Value) -> Value:
        if value.node:
            return Value(copies[value.node], value.index)
        return inputs.get(value.name, value) if isinstance(value, Port) else value

    # Differentiated graphs are too deep for recursion.
    stack = [value.node for value in outputs.values() if value.node]
    while stack:
        node = stack[-1]
        body = node.attributes.get("body")
        operands = [*node.inputs, *(body.outputs.values() if isinstance(body, Body) else ())]
        if pending := [x.node for x in operands if x and x.node and x.node not in copies]:
            stack += pending
        elif stack.pop() not in copies:
            attributes = dict(node.attributes)
            if isinstance(body, Body):
                results = {port: copy(value) for port, value in body.outputs.items()}
                attributes["body"] = Body(body.inputs, results)
            given = tuple(value and copy(value) for value in node.inputs)
            copies[node] = replace(node, inputs=given, attributes=attributes)
    return {port: copy(value) for port, value in outputs.items()}
