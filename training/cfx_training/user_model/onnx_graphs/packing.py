"""A model as a graph and a file of weights, since one ONNX file cannot pass 2 GB."""

import onnx
from onnx import TensorProto

# Shape inference needs the values of small tensors, so they stay in the graph.
INLINE_BYTES = 512
_ALIGNMENT = 64


class WeightsFile:
    """ONNX's external data, in memory. The writers of onnx and onnx-ir need a folder on disk."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.content = bytearray(_ALIGNMENT)

    def append(self, tensor: TensorProto, raw: bytes) -> None:
        """Keep `raw` here, and make `tensor` refer to it."""
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": self._name, "offset": len(self.content), "length": len(raw)}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.content += raw + bytes(-len(raw) % _ALIGNMENT)


def packed(model: onnx.ModelProto, weights_file: str) -> tuple[bytes, bytes]:
    """The graph, and its external data, which it expects under the name `weights_file`."""
    graph, weights = onnx.ModelProto(), WeightsFile(weights_file)
    graph.CopyFrom(model)
    for tensor in graph.graph.initializer:
        raw = tensor.raw_data
        if len(raw) > INLINE_BYTES:
            weights.append(tensor, raw)
    return graph.SerializeToString(), bytes(weights.content)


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
