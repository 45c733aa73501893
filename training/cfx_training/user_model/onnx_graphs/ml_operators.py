"""Write the `ai.onnx.ml` operators that end a classifier as standard ones, with a gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from cfx_runtime.errors import InputError
from cfx_training.user_model.onnx_graphs.editing import Builder, attributes, location

ML_DOMAIN = "ai.onnx.ml"

# SOFTMAX_ZERO differs only where a score is exactly 0.
_TRANSFORMS = {
    b"NONE": "Identity",
    b"SOFTMAX": "Softmax",
    b"SOFTMAX_ZERO": "Softmax",
    b"LOGISTIC": "Sigmoid",
}
_NORMS = {b"MAX": "ReduceMax", b"L1": "ReduceL1", b"L2": "ReduceL2"}
# A row of zeros stays as it is.
_LEAST_NORM = np.float32(1e-30)


def class_labels(model: onnx.ModelProto) -> list[str]:
    """Those of the last operator that names its columns, if any does."""
    for node in reversed(model.graph.node):
        if node.domain != ML_DOMAIN:
            continue
        for name, labels in attributes(node).items():
            if name.startswith("classlabels_") and labels:
                return [x.decode(errors="replace") if type(x) is bytes else str(x) for x in labels]
    return []


def without_zip_maps(model: onnx.ModelProto) -> onnx.ModelProto:
    """In place. An output that maps each class to its score becomes the scores themselves."""
    maps: set[str] = set()
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            node.CopyFrom(helper.make_node("Identity", node.input, node.output, node.name))
            maps.update(node.output)
    for port in (*model.graph.output, *model.graph.value_info):
        if port.name in maps:
            port.type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    return model


def _linear_classifier(new: Builder, node: onnx.NodeProto) -> None:
    """Only its scores. Its other output is the label of the largest."""
    settings = attributes(node)
    labels = settings.get("classlabels_strings") or settings["classlabels_ints"]
    weight, bias = _weights(settings, len(settings.get("intercepts", labels)))
    transform = _transform(node)
    if len(bias) == 1 and len(labels) == 2:
        if transform != "Sigmoid":
            raise _unsupported(node, "one row of weights for two classes needs LOGISTIC")
        weight, bias = np.vstack([-weight, weight]), np.hstack([-bias, bias])
    if transform == "Sigmoid" and len(bias) == 2 and not (weight.sum(0).any() or bias.sum()):
        # This is how scikit-learn writes two classes. Their probabilities sum to 1.
        weight, bias, transform = weight / 2, bias / 2, "Softmax"
    new.add(transform, _affine(new, node, weight, bias), output=node.output[1])


def _linear_regressor(new: Builder, node: onnx.NodeProto) -> None:
    settings = attributes(node)
    weight, bias = _weights(settings, settings.get("targets", 1))
    new.add(_transform(node), _affine(new, node, weight, bias), output=node.output[0])


def _scaler(new: Builder, node: onnx.NodeProto) -> None:
    offset, scale = (np.array(attributes(node)[name], np.float32) for name in ("offset", "scale"))
    centred = new.add("Sub", _floats(new, node), new.constant(offset))
    new.add("Mul", centred, new.constant(scale), output=node.output[0])


def _normalizer(new: Builder, node: onnx.NodeProto) -> None:
    norm, source = attributes(node).get("norm", b"MAX"), node.input[0]
    if norm == b"L1" and any(x.op_type == "Softmax" and source in x.output for x in new.nodes):
        new.add("Identity", source, output=node.output[0])
        return
    rows = _floats(new, node)
    length = new.add(_NORMS[norm], rows, new.constant([-1]))
    if norm != b"MAX":
        length = new.add("Max", length, new.constant(_LEAST_NORM))
    new.add("Div", rows, length, output=node.output[0])


def _array_feature_extractor(new: Builder, node: onnx.NodeProto) -> None:
    columns = new.add("Reshape", node.input[1], new.constant([-1]))
    new.add("Gather", node.input[0], columns, output=node.output[0], axis=-1)


def _weights(settings: dict[str, Any], rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
    weight = np.array(settings["coefficients"], np.float32).reshape(rows, -1)
    return weight, np.array(settings.get("intercepts", [0] * rows), np.float32)


def _affine(new: Builder, node: onnx.NodeProto, weight: NDArray[Any], bias: NDArray[Any]) -> str:
    rows = new.add("Reshape", _floats(new, node), new.constant([-1, weight.shape[1]]))
    return new.add("Gemm", rows, new.constant(weight), new.constant(bias), transB=1)


def _floats(new: Builder, node: onnx.NodeProto) -> str:
    return new.add("Cast", node.input[0], to=TensorProto.FLOAT)


def _transform(node: onnx.NodeProto) -> str:
    name = attributes(node).get("post_transform", b"NONE")
    if name not in _TRANSFORMS:
        raise _unsupported(node, f"its post_transform is {name.decode()}")
    return _TRANSFORMS[name]


def _unsupported(node: onnx.NodeProto, cause: str) -> InputError:
    return InputError(f"cfx cannot run {node.op_type} in {location(node)}: {cause}")


DEFINITIONS: dict[str, Callable[[Builder, onnx.NodeProto], None]] = {
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "Scaler": _scaler,
    "Normalizer": _normalizer,
    "ArrayFeatureExtractor": _array_feature_extractor,
}
