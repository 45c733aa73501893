"""Learn a graph's shapes by running it, which works wherever shape inference gives up."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cfx_export.graphs.serialise import IR_VERSION, OPSET

Shape = tuple[int, ...]

# Stands in a shape for a size that grows with the batch. `Reshape` infers such a size.
VARIES = -1


class Probe:
    """Every tensor of a model, for a batch of 2. `shapes` also tell what changes with the batch."""

    def __init__(self, model: onnx.ModelProto) -> None:
        names = [name for node in model.graph.node for name in node.output if name]
        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
        del exposed.graph.output[:]
        exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
        session, random = _session(exposed), np.random.default_rng(0)
        weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}

        def tensors(rows: int) -> dict[str, NDArray[Any]]:
            inputs = {
                port.name: random.random((rows, *port.shape[1:]), np.float32)
                for port in session.get_inputs()
            }
            return weights | inputs | dict(zip(names, session.run(names, inputs), strict=True))

        larger = {name: np.shape(array) for name, array in tensors(3).items()}
        self.arrays = tensors(2)
        self.shapes = {
            name: tuple(
                a if a == b else VARIES for a, b in zip(np.shape(x), larger[name], strict=True)
            )
            for name, x in self.arrays.items()
        }


def as_function(
    node: onnx.NodeProto, arrays: Mapping[str, NDArray[Any]]
) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """One node as a function of its first input, with the others as they are in `arrays`."""
    first, *others = node.input
    graph = helper.make_graph(
        [node],
        "node",
        [helper.make_tensor_value_info(first, onnx.TensorProto.FLOAT, arrays[first].shape)],
        [helper.make_empty_tensor_value_info(node.output[0])],
        [numpy_helper.from_array(arrays[name], name) for name in set(others) if name],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    session = _session(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION))
    return lambda array: np.asarray(session.run(None, {first: array.astype(np.float32)})[0])


def _session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
