"""Write an operator that works on 8-bit levels as its definition: dequantise, compute, quantise.

ONNX Runtime fuses the three again. This form is standard ONNX, and has a gradient.
"""

import onnx

from cfx_training.user_model.onnx_graphs.editing import Builder, attributes

_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
# The operator in floats, where each operand's levels stand among the inputs, and where the
# output's scale does. A scale and a zero point follow each operand.
_FORMS = {
    "QLinearConv": ("Conv", (0, 3), 6),
    "QGemm": ("Gemm", (0, 3), 7),
    **{f"QLinear{name}": (name, (0, 3), 6) for name in ("Add", "MatMul", "Mul")},
    **{f"QLinear{name}": (name, (0,), 3) for name in _UNARY},
    "QLinearConcat": ("Concat", (), 0),
}
_BIAS = {"Conv": 8, "Gemm": 6}


def works_on_levels(node: onnx.NodeProto) -> bool:
    is_known = node.op_type in _FORMS and node.domain in ("", "com.microsoft")
    return is_known and not attributes(node).get("channels_last")


def add_definition(new: Builder, node: onnx.NodeProto) -> None:
    operator, starts, scale = _FORMS[node.op_type]
    inputs, settings = [*node.input, *[""] * 9], attributes(node)
    settings = {key: x for key, x in settings.items() if key not in ("channels_last", "opset")}
    # Weights may have a scale for each output channel.
    axis = 0 if operator == "Conv" or settings.get("transB") else 1
    operands = [
        new.add("DequantizeLinear", *inputs[start : start + 3], axis=axis)
        for start in starts or range(2, len(node.input), 3)
    ]
    if operator in _BIAS and (bias := inputs[_BIAS[operator]]):
        step = new.array(inputs[1]) * new.array(inputs[4]) * settings.get("alpha", 1)
        operands.append(new.add("DequantizeLinear", bias, new.constant(step.squeeze()), axis=0))
    if inputs[scale]:
        result = new.add(operator, *operands, **settings)
        new.add("QuantizeLinear", result, *inputs[scale : scale + 2], output=node.output[0])
    else:
        new.add(operator, *operands, output=node.output[0], **settings)
