"""Copy expressions with some of their values replaced."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from cfx_export.graphs.values import Body, Node, Port, Value

Key = TypeVar("Key")


def rewritten(
    outputs: Mapping[Key, Value],
    replacement: Callable[[Value], Value | None],
    detour: Callable[[Value], Value] = lambda value: value,
) -> dict[Key, Value]:
    """`replacement` gives what stands for a value, or `None` to keep it. Nodes that depend on
    no replaced value are shared with the original. What `detour` gives for a value is rewritten
    in its place."""
    copies: dict[Node, Node] = {}

    def copy(value: Value) -> Value:
        value = detour(value)
        other = replacement(value)
        if other is not None:
            return other
        if value.node and copies[value.node] is not value.node:
            return Value(copies[value.node], value.index)
        return value

    def uncopied(values: Iterable[Value | None]) -> list[Node]:
        nodes = (detour(value).node for value in values if value)
        return [node for node in nodes if node and node not in copies]

    # Differentiated graphs are too deep for recursion.
    stack = uncopied(outputs.values())
    while stack:
        node = stack[-1]
        body = node.attributes.get("body")
        results = body.outputs if isinstance(body, Body) else {}
        if pending := uncopied([*node.inputs, *results.values()]):
            stack += pending
        elif stack.pop() not in copies:
            given = tuple(value and copy(value) for value in node.inputs)
            if isinstance(body, Body):
                body = Body(body.inputs, {port: copy(value) for port, value in results.items()})
                copies[node] = replace(node, inputs=given, attributes={"body": body})
            else:
                copies[node] = node if given == node.inputs else replace(node, inputs=given)
    return {key: copy(value) for key, value in outputs.items()}


def substituted(outputs: Mapping[Key, Value], inputs: Mapping[str, Value]) -> dict[Key, Value]:
    """`outputs`, with each port that `inputs` names replaced by that value."""
    return rewritten(outputs, lambda x: inputs.get(x.name) if isinstance(x, Port) else None)
