"""The CPU driver: graphs of any batch size, and a `Loop` that exits as soon as it can."""

import math
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle import Bundle
from cfx_runtime.drivers.protocol import NEXT, Tensors, rows_that_fit, stages_before_search
from cfx_runtime.drivers.sessions import Provider, device_error, open_session
from cfx_runtime.manifest import Method, Search

# Row-steps in one call of the loop: past this, dropping finished rows saves more than it costs.
_WORK_PER_CALL = 128
# Up to this many input values, waking a second thread costs more than it saves.
_SERIAL_VALUES = 8192


class _Stage:
    def __init__(self, bundle: Bundle, graph: str, provider: Provider) -> None:
        self._session = open_session(bundle, graph, provider)
        self.inputs = {port.name: tuple(port.shape[1:]) for port in self._session.get_inputs()}
        self._outputs = [port.name for port in self._session.get_outputs()]

    def __call__(self, tensors: Tensors) -> Tensors:
        outputs = self._session.run(self._outputs, {name: tensors[name] for name in self.inputs})
        return dict(zip(self._outputs, outputs, strict=True))


class _Stages(dict[str, _Stage]):
    """Sessions with one number of threads, each opened on first use."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self._bundle = bundle
        self._provider = Provider(threads=threads)
        self._opening = threading.Lock()

    def __missing__(self, graph: str) -> _Stage:
        with self._opening:
            if graph not in self:
                self[graph] = _Stage(self._bundle, graph, self._provider)
        return self[graph]


class LoopDriver:
    device = "cpu"

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.max_rows = min(256, max(1, rows_that_fit(bundle.manifest) // 16))
        self._serial = _Stages(bundle, 1)
        self._parallel = _Stages(bundle, threads) if threads > 1 else self._serial

    def forward(self, graphs: Sequence[str], inputs: Tensors, output: str) -> NDArray[Any]:
        tensors = dict(inputs)
        try:
            for graph in graphs:
                tensors |= self._stages_for(tensors)[graph](tensors)
        except Exception as error:
            raise device_error(error, self.device) from error
        return tensors[output]

    def search(self, method: Method, search: Search, inputs: Tensors, deadline: float) -> Tensors:
        tensors = dict(inputs)
        try:
            for graph in stages_before_search(method, inputs):
                stages = self._stages_for(tensors)
                tensors |= stages[graph](tensors)
            running = _advance(stages[search.loop], search, tensors, deadline)
            return stages[method.finish](tensors) | {"running": running}
        except Exception as error:
            raise device_error(error, self.device) from error

    def row_shape(self, graph: str, name: str) -> tuple[int, ...]:
        try:
            return self._serial[graph].inputs[name]
        except Exception as error:
            raise device_error(error, self.device) from error

    def warm_sizes(self, rows: int) -> list[int]:
        return sorted({1, min(rows, self.max_rows)})

    def _stages_for(self, tensors: Tensors) -> _Stages:
        given = tensors["features"] if "features" in tensors else tensors["pixels"]
        return self._serial if given.size <= _SERIAL_VALUES else self._parallel


def _advance(advance: _Stage, search: Search, tensors: Tensors, deadline: float) -> NDArray[Any]:
    """Replace the state in `tensors` with its final value. Returns which rows still run."""
    most = _WORK_PER_CALL if deadline == math.inf else search.steps_per_call
    active, rows, running = tensors, None, None
    count = len(tensors["settings"])
    while count and time.monotonic() < deadline:
        active["iterations"] = np.array(min(most, max(1, _WORK_PER_CALL // count)))
        outputs = advance(active)
        if running is None:
            running = outputs["running"]
            for name in search.state:
                tensors[name] = outputs[NEXT + name]
        else:
            running[rows] = outputs["running"]
            for name in search.state:
                tensors[name][rows] = outputs[NEXT + name]
        rows = running.nonzero()[0]
        if count := len(rows):
            active = {name: tensors[name][rows] for name in advance.inputs if name != "iterations"}
    return np.ones((count, 1), np.float32) if running is None else running
