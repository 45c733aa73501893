"""What an attribution holds still: attention's weights, and the spread by which a norm divides.

Both saturate where a transformer is sure, and its true gradient then says nothing of the cause.
This is the rule of Ali and others, "XAI for Transformers" (2022).
"""

import onnx

from cfx_training.user_model.onnx_graphs.cutting import layers_with_weights
from cfx_training.user_model.onnx_graphs.editing import dependents

# Its spread is no tensor of the graph, so it needs a rule of its own.
WHOLE_NORM = "LayerNormalization"


def held_still(graph: onnx.GraphProto) -> set[str]:
    """Each softmax that goes on to mix other values, and each root that divides."""
    layers = {*layers_with_weights(graph, dependents(graph))}
    mixing, divisors, held = set[str](), set[str](), set[str]()
    for index, node in reversed([*enumerate(graph.node)]):
        kind = node.op_type
        if node.output[0] in {"Softmax": mixing, "Sqrt": divisors}.get(kind, ()):
            held.add(node.output[0])
        elif index not in layers and (kind in ("MatMul", "Einsum") or mixing & {*node.output}):
            mixing.update(node.input)
        if kind in ("Div", "Reciprocal"):
            divisors.add(node.input[-1])
    return held
