"""Run a graph, or parts of it, on ONNX Runtime."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cfx_runtime.drivers.devices import usable_cores
from cfx_training.user_model.onnx_graphs.editing import Arrays, Builder, row_shape, stated_shape
from cfx_training.user_model.onnx_graphs.packing import packed

ArrayFunction = Callable[[NDArray[Any]], NDArray[Any]]

_WEIGHTS = "weights"


def open_session(model: onnx.ModelProto, as_written: bool = False) -> ort.InferenceSession:
    """Optimised as in production, unless every node must run `as_written`."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1 if as_written else usable_cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if as_written:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    graph, weights = packed(model, _WEIGHTS)
    options.add_external_initializers_from_files_in_memory([_WEIGHTS], [weights], [len(weights)])
    return ort.InferenceSession(graph, options, ["CPUExecutionProvider"])


def as_function(model: onnx.ModelProto, output: str = "") -> ArrayFunction:
    """From its one input to `output`, by default its first."""
    session = open_session(model)
    source, result = session.get_inputs()[0].name, output or session.get_outputs()[0].name
    return lambda batch: np.asarray(session.run([result], {source: batch})[0])


def in_chunks(function: ArrayFunction, rows: NDArray[Any], size: int | None) -> NDArray[Any]:
    """`function` of any number of rows, given `size` at a time. The result is [rows, values]."""
    size = size or len(rows)
    chunks = (rows[start : start + size] for start in range(0, len(rows), size))
    outputs = [function(np.resize(chunk, (size, *rows.shape[1:]))) for chunk in chunks]
    return np.concatenate([output.reshape(size, -1) for output in outputs])[: len(rows)]


class EveryTensor:
    """Calling it with a graph's inputs gives all the graph's tensors by name, weights too."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph, exposed = model.graph, onnx.ModelProto()
        self._names = [name for node in graph.node for name in node.output if name]
        exposed.CopyFrom(model)
        del exposed.graph.output[:]
        exposed.graph.output.extend(map(helper.make_empty_tensor_value_info, self._names))
        self._session = open_session(exposed, as_written=True)
        self._weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._ports = graph.input

    def __call__(self, *inputs: NDArray[Any]) -> Arrays:
        given = {port.name: array for port, array in zip(self._ports, inputs, strict=True)}
        computed = self._session.run(self._names, given)
        return self._weights | given | dict(zip(self._names, computed, strict=True))

    def of_noise(self, rows: int) -> Arrays:
        """For random floats: `rows` of them, unless the graph fixes the number."""
        shapes = ((stated_shape(port)[0] or rows, *row_shape(port)) for port in self._ports)
        random = np.random.default_rng(0)
        return self(*(random.random(shape, np.float32) for shape in shapes))


def one_node(node: onnx.NodeProto, arrays: Arrays) -> Callable[[Arrays], list[NDArray[Any]]]:
    """A node's outputs, as a function of the inputs that differ from those in `arrays`."""
    given = {name: arrays[name] for name in node.input if name}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in given.items()
    ]
    alone = Builder("node")
    alone.nodes.append(node)
    results = [helper.make_empty_tensor_value_info(name) for name in node.output]
    session = open_session(alone.model(ports, results), as_written=True)
    return lambda changed: list(session.run(None, {**given, **changed}))
