"""The CUDA driver: unrolled steps of fixed shape, in bound buffers, replayed as CUDA graphs.

It also runs on the CPU provider, which is how it is tested without a GPU.
"""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import onnxruntime as ort
from numpy.typing import NDArray

from cfx_runtime.bundle.manifest import Method, Search
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.pipelines import ForwardPipeline, SearchPipeline
from cfx_runtime.drivers.protocol import (
    Lap,
    Tensors,
    initial_state,
    no_lap,
    row_count,
    rows_that_fit,
    stages_before_search,
)
from cfx_runtime.drivers.sessions import Provider, device_error, open_session
from cfx_runtime.errors import DeviceError, OutOfMemoryError

BUCKETS = (1, 4, 16, 64, 256, 1024, 4096)

Result = TypeVar("Result")


@functools.cache
def _device_thread(process: int) -> ThreadPoolExecutor:
    """One thread does a process's device work.

    A captured graph belongs to the thread that captured it, and a capture fails if any other
    thread allocates device memory meanwhile.
    """
    return ThreadPoolExecutor(1, thread_name_prefix=f"cfx-device-{process}")


class BoundDriver:
    def __init__(self, bundle: Bundle, provider: Provider) -> None:
        self.device, self.threads = provider.device, provider.threads
        self.buckets = [rows for rows in BUCKETS if rows <= rows_that_fit(bundle.manifest)]
        self.max_rows = self.buckets[-1]
        self._bundle = bundle
        self._provider = provider
        # Keyed on graph names and bucket, so the bundle bounds their number.
        self._sessions: dict[tuple[str, int], ort.InferenceSession] = {}
        self._forwards: dict[tuple[tuple[str, ...], int], ForwardPipeline] = {}
        self._searches: dict[tuple[tuple[str, ...], int], SearchPipeline] = {}
        self._process = os.getpid()
        _device_thread(self._process)

    def forward(self, graphs: Sequence[str], inputs: Tensors, output: str) -> NDArray[Any]:
        return self._on_device(lambda: self._forward(tuple(graphs), inputs, output))

    def search(
        self, method: Method, search: Search, inputs: Tensors, deadline: float, lap: Lap = no_lap
    ) -> Tensors:
        graphs = (*stages_before_search(method, inputs), search.unrolled, method.finish)
        rows = row_count(inputs)
        tensors = initial_state(search, rows) | inputs
        return self._on_device(
            lambda: self._pipeline(graphs, method, search, rows)(tensors, deadline, lap)
        )

    def row_shape(self, graph: str, name: str) -> tuple[int, ...]:
        ports = self._on_device(lambda: self._session(graph, 1).get_inputs())
        return next(tuple(port.shape[1:]) for port in ports if port.name == name)

    def warm_sizes(self, rows: int) -> list[int]:
        largest = self._bucket(min(rows, self.max_rows))
        return [bucket for bucket in self.buckets if bucket <= largest]

    def _forward(self, graphs: tuple[str, ...], inputs: Tensors, output: str) -> NDArray[Any]:
        rows = len(next(iter(inputs.values())))
        key = (graphs, bucket := self._bucket(rows))
        if key not in self._forwards:
            sessions = [self._session(graph, bucket) for graph in graphs]
            self._forwards[key] = ForwardPipeline(sessions, output, bucket, self._provider)
        return self._forwards[key](inputs, rows)[output]

    def _pipeline(
        self, graphs: tuple[str, ...], method: Method, search: Search, rows: int
    ) -> SearchPipeline:
        key = (graphs, bucket := self._bucket(rows))
        if key not in self._searches:
            sessions = [self._session(graph, bucket) for graph in graphs]
            self._searches[key] = SearchPipeline(
                sessions, search.state, method.results, bucket, self._provider
            )
        return self._searches[key]

    def _bucket(self, rows: int) -> int:
        return next(bucket for bucket in self.buckets if bucket >= rows)

    def _session(self, graph: str, bucket: int) -> ort.InferenceSession:
        if (graph, bucket) not in self._sessions:
            self._sessions[graph, bucket] = open_session(
                self._bundle, graph, self._provider, bucket
            )
        return self._sessions[graph, bucket]

    def _on_device(self, work: Callable[[], Result]) -> Result:
        if os.getpid() != self._process:
            raise DeviceError(
                "CUDA does not survive a fork; start workers with 'spawn', or load in each of them"
            )
        return _device_thread(self._process).submit(self._guarded, work).result()

    def _guarded(self, work: Callable[[], Result]) -> Result:
        try:
            return work()
        except Exception as error:
            failure = device_error(error, self.device)
            # A failure may leave a capture half made. Starting afresh also frees the memory.
            self._forwards.clear()
            self._searches.clear()
            self._sessions.clear()
            if not isinstance(failure, OutOfMemoryError):
                raise failure from error
        # Raised out here, because the first traceback would keep the sessions alive.
        raise failure
