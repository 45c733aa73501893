"""Run single graphs, so that the check sees the state that a driver keeps to itself."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx

from cfx_export.graphs.serialise import Weights, serialise
from cfx_export.graphs.values import Port, Value
from cfx_runtime.bundle.manifest import WEIGHTS_FILE
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.devices import usable_cores
from cfx_runtime.drivers.interface import NEXT, Tensors
from cfx_runtime.drivers.sessions import Provider, device_error, open_session


class Graph:
    """`rows` fixes the batch size, as CUDA and `fused` do. A call adds the outputs to its input."""

    def __init__(self, bundle: Bundle, name: str, rows: int | None = None) -> None:
        self.name, self._rows = name, 1 if bundle.manifest.one_row_at_a_time else rows
        provider = Provider(threads=usable_cores())
        try:
            self._session = open_session(bundle, name, provider, rows and self._rows)
        except Exception as error:
            raise device_error(error, provider.device) from error

    def __call__(self, tensors: Tensors) -> Tensors:
        given = {port.name: tensors[port.name] for port in self._session.get_inputs()}
        count = max(len(tensor) for tensor in given.values() if tensor.ndim)
        size, names = self._rows or count, [port.name for port in self._session.get_outputs()]
        chunks = (
            {name: x[start : start + size] if x.ndim else x for name, x in given.items()}
            for start in range(0, count, size)
        )
        try:
            outputs = [self._session.run(names, chunk) for chunk in chunks]
        except Exception as error:
            raise device_error(error, "cpu") from error
        columns = map(np.concatenate, zip(*outputs, strict=True))
        return tensors | dict(zip(names, columns, strict=True))


def with_graph(bundle: Bundle, name: str, outputs: Mapping[Port, Value]) -> Bundle:
    """A bundle that holds only this graph, which is made for the check alone."""
    weights = Weights()
    graph = serialise(outputs, weights)
    return replace(bundle, files={name: graph, WEIGHTS_FILE: bytes(weights.file.content)})


def showing_its_vector(bundle: Bundle, fused: str) -> Bundle:
    """The same nodes, with the first output of the search's `Loop` among the graph's outputs."""
    model = onnx.load_from_string(bundle.files[fused])
    graph = model.graph
    (loop,) = (node for node in graph.node if node.op_type == "Loop")
    graph.node.append(onnx.helper.make_node("Identity", loop.output[:1], [NEXT + "vector"]))
    graph.output.add(name=NEXT + "vector")
    return replace(bundle, files=bundle.files | {fused: model.SerializeToString()})
