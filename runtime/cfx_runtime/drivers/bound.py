"""The CUDA driver: unrolled steps of fixed shape, in bound buffers, replayed as CUDA graphs.

It also runs on the CPU provider, which is how it is tested without a GPU.
"""

import ctypes
import logging
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray

from cfx_runtime.bundle.manifest import Method, Search
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.capture_thread import Result, Turns, device_thread
from cfx_runtime.drivers.deadlines import Deadline, Pace
from cfx_runtime.drivers.interface import (
    Interim,
    Lap,
    Tensors,
    no_lap,
    row_count,
    rows_that_fit,
    stages_before_search,
)
from cfx_runtime.drivers.pipelines import ForwardPipeline, SearchPipeline
from cfx_runtime.drivers.sessions import (
    Provider,
    device_error,
    open_session,
    operators_on_cpu,
    refuses_capture,
)
from cfx_runtime.drivers.streams import stream_of
from cfx_runtime.errors import DeviceError, DeviceLostError

BUCKETS = (1, 4, 16, 64, 256, 1024, 4096)
Names = tuple[str, ...]

# What only the device thread may free, and nothing may once its device is lost: ONNX Runtime then
# aborts the process. The extra reference keeps Python from freeing it at exit.
_held: dict[int, object] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_held))
# For each lost device, the message of the error that every later call raises.
_lost: dict[str, str] = {}

_log = logging.getLogger(__name__)


class BoundDriver:
    prefers_batches = True

    def __init__(self, bundle: Bundle, provider: Provider) -> None:
        self.device, self.threads = provider.device, provider.threads
        self.buckets = [rows for rows in BUCKETS if rows <= rows_that_fit(bundle.manifest)]
        self.max_rows = self.buckets[-1]
        self._thread = device_thread()
        self.pace = Pace()
        self._open = _OpenGraphs(bundle, provider, self.pace)
        weakref.finalize(self, self._thread.post, self._open.close()).atexit = False

    def forward(self, graphs: Sequence[str], inputs: Tensors, output: str) -> NDArray[Any]:
        return self.forward_all(graphs, inputs, (output,))[output]

    def forward_all(
        self, graphs: Sequence[str], inputs: Tensors, outputs: Sequence[str]
    ) -> Tensors:
        rows = len(next(iter(inputs.values())))
        key = tuple(graphs), tuple(outputs), self._bucket(rows)
        return self._on_device(_one_turn(lambda: self._open.forward(*key)(inputs, rows)))

    def search(
        self,
        method: Method,
        search: Search,
        inputs: Tensors,
        deadline: Deadline,
        lap: Lap = no_lap,
        interim: Interim | None = None,
    ) -> Tensors:
        graphs = (*stages_before_search(method, inputs), search.unrolled, method.finish)

        def turns() -> Turns[Tensors]:
            pipeline = self._open.search(graphs, method, search, self._bucket(row_count(inputs)))
            return (yield from pipeline(inputs, deadline, lap, interim))

        return self._on_device(turns())

    def row_shape(self, graph: str, name: str) -> tuple[int, ...]:
        def shapes() -> dict[str, tuple[int, ...]]:
            return {p.name: tuple(p.shape[1:]) for p in self._open.session(graph, 1).get_inputs()}

        return self._on_device(_one_turn(shapes))[name]

    def warm_sizes(self, rows: int) -> list[int]:
        largest = self._bucket(min(rows, self.max_rows))
        return [bucket for bucket in self.buckets if bucket <= largest]

    def _bucket(self, rows: int) -> int:
        return next(bucket for bucket in self.buckets if bucket >= rows)

    def _on_device(self, turns: Turns[Result]) -> Result:
        if os.getpid() != self._thread.process:
            raise DeviceError(
                "CUDA does not survive a fork; start workers with 'spawn', or load in each of them"
            )
        return self._thread.run(self._open.guarded(turns))


class _OpenGraphs:
    """A driver's sessions and pipelines, each made on first use. For the device thread only."""

    def __init__(self, bundle: Bundle, provider: Provider, pace: Pace) -> None:
        self._bundle, self._pace = bundle, pace
        self._provider = provider
        # Keyed on graph names and bucket, so the bundle bounds their number.
        self._sessions: dict[tuple[str, int], ort.InferenceSession] = {}
        self._forwards: dict[tuple[Names, Names, int], ForwardPipeline] = {}
        self._searches: dict[tuple[tuple[str, ...], str | None, int], SearchPipeline] = {}
        self._uncaptured: dict[str, str] = {}  # The cause, for each graph.
        self._started = False
        _held[id(self)] = self

    def session(self, graph: str, rows: int) -> ort.InferenceSession:
        if (graph, rows) not in self._sessions:
            self._sessions[graph, rows] = self._open_session(graph, rows)
        return self._sessions[graph, rows]

    def forward(self, graphs: Names, outputs: Names, rows: int) -> ForwardPipeline:
        key = (graphs, outputs, rows)
        if key not in self._forwards:
            sessions = [self.session(graph, rows) for graph in graphs]
            self._forwards[key] = ForwardPipeline(sessions, outputs, rows, self._provider.gpu)
        return self._forwards[key]

    def search(
        self, graphs: tuple[str, ...], method: Method, search: Search, rows: int
    ) -> SearchPipeline:
        key = (graphs, search.opening, rows)
        if key not in self._searches:
            sessions = [self.session(graph, rows) for graph in graphs]
            opening = self.session(search.opening, rows) if search.opening else None
            self._searches[key] = SearchPipeline(
                sessions, opening, method, search, self._pace, rows, self._provider.gpu
            )
        return self._searches[key]

    def guarded(self, turns: Turns[Result]) -> Turns[Result | Exception]:
        """A failure is returned afresh, since its traceback would carry sessions off the thread."""
        device = self._provider.device
        while device not in _lost:
            try:
                stream = stream_of(self._provider.gpu)
                self._started = True
                stream.select()
                next(turns)
            except StopIteration as end:
                result: Result = end.value
                return result
            except Exception as error:
                failure = device_error(error, device)
                if not self._is_lost():
                    self._free()  # A failure may leave a capture half made.
                    return failure
                _lost[device] = f"{device} is lost until this process is restarted: {failure}"
                _held[id(error)] = error
            else:
                yield
        if turns.gi_suspended:  # type: ignore[attr-defined]
            _held[id(turns)] = turns
        return DeviceLostError(_lost[device])

    def close(self) -> Turns[None]:
        if not self._is_lost():
            self._free()
            del _held[id(self)]
        yield

    def _open_session(self, graph: str, rows: int) -> ort.InferenceSession:
        """A user's ONNX file may hold nodes that CUDA lacks. Such a graph runs without capture."""
        if graph not in self._uncaptured:
            try:
                return open_session(self._bundle, graph, self._provider, rows)
            except Exception as error:
                if not refuses_capture(error):
                    raise
        uncaptured = replace(self._provider, cuda_graphs=False)
        session = open_session(self._bundle, graph, uncaptured, rows)
        operators = ", ".join(operators_on_cpu(session))
        cause = f"run {operators} on the CPU" if operators else "have control flow"
        if cause not in self._uncaptured.values():
            _log.warning(
                f"warning: on {uncaptured.device}, graphs that {cause}, such as {graph}, run "
                "without CUDA graph capture; `cfx bench` tells whether the CPU alone is faster"
            )
        self._uncaptured[graph] = cause
        return session

    def _is_lost(self) -> bool:
        if self._provider.device in _lost:
            return True
        return self._started and stream_of(self._provider.gpu).is_lost()

    def _free(self) -> None:
        self._forwards.clear()
        self._searches.clear()
        self._sessions.clear()


def _one_turn(work: Callable[[], Result]) -> Turns[Result]:
    yield from ()
    return work()
