"""The CPU driver: graphs of any batch size, and a `Loop` that exits as soon as it can."""

import ctypes
import math
import os
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.manifest import Method, Search
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.deadlines import Deadline, InterimTimer, Pace, in_time
from cfx_runtime.drivers.interface import (
    NEXT,
    Interim,
    Lap,
    Tensors,
    initial_state,
    no_lap,
    row_count,
    rows_that_fit,
)
from cfx_runtime.drivers.sessions import Provider, device_error, open_session

# Row-steps in one call of the loop: past this, dropping finished rows saves more than it costs.
_WORK_PER_CALL = 128
# Up to this many input values, waking a second thread costs more than it saves.
_SERIAL_VALUES = 8192
# Likewise for the weights of a step: the width of the vector times the classes.
_SERIAL_WEIGHTS = 1 << 18
_NOT_RUNNING = {"running": np.zeros((1, 1), np.float32)}


class _Stage:
    def __init__(self, bundle: Bundle, graph: str, provider: Provider) -> None:
        fused = (s.fused for method in bundle.manifest.methods.values() for s in method.searches)
        self._session = open_session(bundle, graph, provider, 1 if graph in fused else None)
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
        _all_stages[id(self)] = self

    def forget(self) -> None:
        """After a fork, the sessions' threads are gone, and freeing them would wait for those."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(self.values())))
        self.clear()
        self._opening = threading.Lock()

    def __missing__(self, graph: str) -> _Stage:
        with self._opening:
            if graph not in self:
                self[graph] = _Stage(self._bundle, graph, self._provider)
        return self[graph]


_all_stages: weakref.WeakValueDictionary[int, _Stages] = weakref.WeakValueDictionary()


def _forget_sessions() -> None:
    for stages in list(_all_stages.values()):
        stages.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_sessions)


class LoopDriver:
    device = "cpu"
    prefers_batches = False

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.max_rows = min(256, max(1, rows_that_fit(bundle.manifest) // 16))
        self.threads, self.pace = threads, Pace()
        self._serial_width = _SERIAL_WEIGHTS // len(bundle.manifest.classes)
        self._serial = _Stages(bundle, 1)
        self._parallel = _Stages(bundle, threads) if threads > 1 else self._serial

    def forward(self, graphs: Sequence[str], inputs: Tensors, output: str) -> NDArray[Any]:
        return self.forward_all(graphs, inputs, (output,))[output]

    def forward_all(
        self, graphs: Sequence[str], inputs: Tensors, outputs: Sequence[str]
    ) -> Tensors:
        tensors = dict(inputs)
        try:
            for graph in graphs:
                tensors |= self._stages_for(tensors)[graph](tensors)
        except Exception as error:
            raise device_error(error, self.device) from error
        return {name: tensors[name] for name in outputs}

    def search(
        self,
        method: Method,
        search: Search,
        inputs: Tensors,
        deadline: Deadline,
        lap: Lap = no_lap,
        interim: Interim | None = None,
    ) -> Tensors:
        rows = row_count(inputs)
        try:
            if method.embed and "features" not in inputs:
                inputs = inputs | self._timed(self._stages_for(inputs), method.embed, inputs, rows)
            wide = search.state["vector"].width > self._serial_width
            stages = self._parallel if wide else self._stages_for(inputs)
            if search.row_by_row and rows > 1 and deadline == math.inf and lap is no_lap:
                return self._row_by_row(method, search, inputs)
            alone = rows == 1 and search.fused and lap is no_lap
            if alone and (whole := self._at_once(stages, method, search, inputs, deadline)):
                return whole | _NOT_RUNNING
            prepared = self._timed(stages, method.prepare, inputs, rows)
            tensors = initial_state(search, rows) | inputs | prepared
            lap("encode")
            running, timer = np.ones((rows, 1), np.float32), InterimTimer(rows)
            finishing = self.pace.expected(method.finish, rows)
            while self._advance(stages, search, tensors, running, deadline, finishing):
                if interim and timer.is_due(int(running.sum()), finishing):
                    interim(stages[method.finish](tensors) | {"running": running})
            lap("search")
            outputs = self._timed(stages, method.finish, tensors, rows) | {"running": running}
            lap("decode")
            return outputs
        except Exception as error:
            raise device_error(error, self.device) from error

    def row_shape(self, graph: str, name: str) -> tuple[int, ...]:
        try:
            return self._serial[graph].inputs[name]
        except Exception as error:
            raise device_error(error, self.device) from error

    def warm_sizes(self, rows: int) -> list[int]:
        return sorted({1, min(rows, 2, self.max_rows), min(rows, self.max_rows)})

    def _stages_for(self, tensors: Tensors) -> _Stages:
        given = tensors["features"] if "features" in tensors else tensors["pixels"]
        return self._serial if given.size <= _SERIAL_VALUES else self._parallel

    def _timed(self, stages: _Stages, graph: str, tensors: Tensors, rows: int) -> Tensors:
        started = time.monotonic()
        outputs = stages[graph](tensors)
        self.pace.record(graph, rows, started)
        return outputs

    def _row_by_row(self, method: Method, search: Search, inputs: Tensors) -> Tensors:
        """A batch's loop also takes the gradient of rows that have ended, and `fused` does not."""
        rows = range(row_count(inputs))
        each = [{name: tensor[[row]] for name, tensor in inputs.items()} for row in rows]
        ends = [self.search(method, search, one, math.inf) for one in each]
        return {name: np.concatenate([end[name] for end in ends]) for name in ends[0]}

    def _at_once(
        self, stages: _Stages, method: Method, search: Search, inputs: Tensors, deadline: Deadline
    ) -> Tensors | None:
        """Nothing can interrupt the fused graph, so under a deadline it gets only a few steps."""
        assert search.fused
        if deadline == math.inf:
            return stages[search.fused](inputs)
        # If those are not enough, the stages start again, and must still fit.
        if not search.opening or not in_time(deadline, 3 * self.pace.expected(search.fused)):
            return None
        limit, steps = method.options["max_steps"], method.outputs["steps"]
        most = search.steps_per_call * 2
        limits = inputs[limit.tensor].copy()
        limits[:, limit.column] = limits[:, limit.column].clip(max=most)
        outputs = self._timed(stages, search.fused, inputs | {limit.tensor: limits}, 1)
        return outputs if outputs[steps.tensor][0, steps.column] < most else None

    def _advance(
        self,
        stages: _Stages,
        search: Search,
        tensors: Tensors,
        running: NDArray[np.float32],
        deadline: Deadline,
        seconds_to_finish: float,
    ) -> bool:
        """Take a few steps, which update `tensors` and `running`. False if no row can take any."""
        rows, most, advance = running[:, 0].nonzero()[0], _WORK_PER_CALL, stages[search.loop]
        if len(rows) and deadline != math.inf:
            needed = self.pace.expected(search.loop, len(rows)) + seconds_to_finish
            rows = (running[:, 0] * in_time(deadline, needed)).nonzero()[0]
            most = search.steps_per_call
        if not len(rows):
            return False
        active, is_whole = tensors, len(rows) == len(running)
        if not is_whole:
            active = {name: tensors[name][rows] for name in advance.inputs if name != "iterations"}
        active["iterations"] = np.array(min(most, max(1, _WORK_PER_CALL // len(rows))))
        if deadline == math.inf:  # Its longer calls would mislead the pace.
            outputs = advance(active)
        else:
            outputs = self._timed(stages, search.loop, active, len(rows))
        running[rows] = outputs["running"]
        for name in search.state:
            if is_whole:
                tensors[name] = outputs[NEXT + name]
            else:
                tensors[name][rows] = outputs[NEXT + name]
        return True
