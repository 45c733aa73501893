"""A model as a graph and a file of weights, since one ONNX file cannot pass 2 GB."""

import onnx
from onnx import TensorProto, external_data_helper

# Shape inference needs the values of small tensors, so they stay in the graph.
_INLINE_BYTES = 512
_ALIGNMENT = 64


def packed(model: onnx.ModelProto, weights_file: str) -> tuple[bytes, bytes]:
    """The graph, and its external data, which it expects under the name `weights_file`."""
    graph, weights = onnx.ModelProto(), bytearray(_ALIGNMENT)
    graph.CopyFrom(model)
    for tensor in graph.graph.initializer:
        raw = tensor.raw_data
        if len(raw) > _INLINE_BYTES:
            external_data_helper.set_external_data(tensor, weights_file, len(weights), len(raw))
            tensor.ClearField("raw_data")
            weights += raw + bytes(-len(raw) % _ALIGNMENT)
    return graph.SerializeToString(), bytes(weights)


def unpacked(graph: bytes, weights: bytes) -> onnx.ModelProto:
    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            place = {entry.key: entry.value for entry in tensor.external_data}
            start = int(place["offset"])
            tensor.raw_data = weights[start : start + int(place["length"])]
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model
