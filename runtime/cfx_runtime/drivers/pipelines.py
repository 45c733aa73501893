"""Sessions of one batch size, wired to each other through bound device buffers."""

import itertools
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from cfx_runtime.bundle.manifest import Method, Search
from cfx_runtime.drivers.buffers import Block, TensorType
from cfx_runtime.drivers.capture_thread import Turns
from cfx_runtime.drivers.deadlines import Deadline, InterimTimer, Pace, in_time
from cfx_runtime.drivers.interface import (
    NEXT,
    Interim,
    Lap,
    Tensors,
    initial_state,
    no_lap,
    row_count,
)
from cfx_runtime.drivers.sessions import is_captured
from cfx_runtime.drivers.streams import stream_of

# A replay uses the addresses of its capture, so every binding needs a graph id of its own.
_graph_ids = itertools.count(1)
_RUNNING = ("running",)


class _BoundRun:
    """A session on fixed buffers. Its first run captures a CUDA graph, which later runs replay."""

    def __init__(
        self, session: ort.InferenceSession, locations: Mapping[str, Any], gpu: int | None
    ) -> None:
        self._session, self._stream = session, stream_of(gpu)
        self._is_captured = gpu is None or is_captured(session)
        self._binding = session.io_binding()
        self._inputs = {port.name: locations[port.name] for port in session.get_inputs()}
        self._bind_inputs()
        for port in session.get_outputs():
            self._binding.bind_output(port.name, *locations[port.name])
        graph_id = str(next(_graph_ids))
        self._options, self._replay_options = ort.RunOptions(), ort.RunOptions()
        for options in (self._options, self._replay_options):
            options.add_run_config_entry("gpu_graph_id", graph_id)
        # Runs and copies share a stream, so only a download has to wait. But only a run that waits
        # frees its pinned staging buffers, and a capture that has to allocate more of them fails.
        self._replay_options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def __call__(self) -> None:
        if not self._is_captured:
            # An input of a node on the CPU is copied there as it is bound, outside our stream.
            self._stream.synchronise()
            self._bind_inputs()
        self._session.run_with_iobinding(self._binding, self._options)
        if self._is_captured:
            self._options = self._replay_options

    def _bind_inputs(self) -> None:
        for name, location in self._inputs.items():
            self._binding.bind_input(name, *location)


def _lay_out(
    sessions: Sequence[ort.InferenceSession],
    state: Collection[str],
    read: Sequence[str],
    rows: int,
    gpu: int | None,
) -> tuple[Block, list[str]]:
    """A block with what the host gives, then the state, then what it reads; and the first names."""
    types: dict[str, TensorType] = {}
    given = []
    for session in sessions:
        inputs = [port.name for port in session.get_inputs()]
        given += [name for name in inputs if name not in types and name not in state]
        for port in (*session.get_inputs(), *session.get_outputs()):
            types[port.name] = TensorType.of(port, rows)
    order = [*given, *state, *read, *types]
    return Block({name: types[name] for name in order}, gpu), given


class ForwardPipeline:
    def __init__(
        self,
        sessions: Sequence[ort.InferenceSession],
        outputs: Sequence[str],
        rows: int,
        gpu: int | None,
    ) -> None:
        self._read = outputs
        self._block, self._given = _lay_out(sessions, (), self._read, rows, gpu)
        self._runs = [_BoundRun(session, self._block.locations, gpu) for session in sessions]

    def __call__(self, inputs: Tensors, rows: int) -> Tensors:
        self._block.upload(self._given, inputs)
        for run in self._runs:
            run()
        return self._block.download(self._read, rows)


@dataclass
class _Paused:
    """A search between two turns. `saved` has its block, if another search has used it since."""

    saved: bytes | None = None


class SearchPipeline:
    """The sessions end with `prepare`, `unrolled` and `finish`.

    The state alternates between two buffers. No run overwrites its own input, so the repeated
    executions of a capture change nothing.
    """

    def __init__(
        self,
        sessions: Sequence[ort.InferenceSession],
        opening: ort.InferenceSession | None,
        method: Method,
        search: Search,
        pace: Pace,
        rows: int,
        gpu: int | None,
    ) -> None:
        *embed, prepare, advance, finish = sessions
        openings = [opening] if opening else []
        self._method, self._search, self._pace = method, search, pace
        self._read = [*_RUNNING, *method.results]
        self._block, self._given = _lay_out(
            [*sessions, *openings], search.state, self._read, rows, gpu
        )
        straight = self._block.locations
        swapped = dict(straight)
        for name in search.state:
            swapped[name], swapped[NEXT + name] = straight[NEXT + name], straight[name]
        self._embed = [_BoundRun(session, straight, gpu) for session in embed]
        self._prepare = _BoundRun(prepare, straight, gpu)
        self._opening = [_BoundRun(session, straight, gpu) for session in openings]
        self._advance = [_BoundRun(advance, side, gpu) for side in (straight, swapped)]
        self._finish = [_BoundRun(finish, side, gpu) for side in (straight, swapped)]
        self._paused: _Paused | None = None
        # Capture every binding now, so that no later request pays for one.
        self._block.upload([*straight], {})
        for run in (*self._embed, self._prepare, *self._opening, *self._advance, *self._finish):
            run()
        self._block.download(_RUNNING, 0)

    def __call__(
        self, inputs: Tensors, deadline: Deadline, lap: Lap, interim: Interim | None
    ) -> Turns[Tensors]:
        rows, block, state = row_count(inputs), self._block, self._search.state
        self._clear_block()
        afresh = lap is no_lap and state.keys().isdisjoint(inputs)
        pace, opening, timer = self._pace, self._search.opening, InterimTimer(rows)
        finishing = pace.expected(self._method.finish, rows)
        if opening and afresh and in_time(deadline, pace.expected(opening, rows) + finishing).any():
            started = time.monotonic()
            block.upload(self._given, inputs)
            for run in (*self._embed, *self._opening):
                run()
            outputs, side = block.download(self._read, rows), 1
            pace.record(opening, rows, started)
            running = outputs["running"]
            if not running.any():
                return outputs
            yield from self._pause()
        else:
            block.upload([*self._given, *state], initial_state(self._search, rows) | inputs)
            for run in (*self._embed, self._prepare):
                run()
            if lap is not no_lap:
                block.download(_RUNNING, 0)  # Only to wait for the device.
            lap("encode")
            running, side = np.ones((rows, 1), np.float32), 0
        unrolled = self._search.unrolled
        while (running[:, 0] * in_time(deadline, pace.expected(unrolled, rows) + finishing)).any():
            started = time.monotonic()
            self._advance[side]()
            running, side = block.download(_RUNNING, rows)["running"], 1 - side
            pace.record(unrolled, rows, started)
            if not running.any():
                break
            if interim and timer.is_due(int(running.sum()), finishing):
                interim(self._finished(side, running))
            yield from self._pause()
        lap("search")
        outputs = self._finished(side, running)
        lap("decode")
        return outputs

    def _finished(self, side: int, running: NDArray[Any]) -> Tensors:
        started = time.monotonic()
        self._finish[side]()
        outputs = self._block.download(self._read, len(running))
        self._pace.record(self._method.finish, len(running), started)
        return outputs | {"running": running}

    def _pause(self) -> Turns[None]:
        self._paused = paused = _Paused()
        yield
        if paused.saved is not None:
            self._clear_block()
            self._block.restore(paused.saved)
        self._paused = None

    def _clear_block(self) -> None:
        """Searches of one bucket share the block, so one that is paused moves to the host."""
        if self._paused:
            self._paused.saved, self._paused = self._block.save(), None
