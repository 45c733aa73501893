"""Sessions of one batch size, wired to each other through bound device buffers."""

import itertools
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort

from cfx_runtime.drivers.buffers import Block, TensorType
from cfx_runtime.drivers.protocol import NEXT, Lap, Tensors, row_count
from cfx_runtime.drivers.sessions import Provider

# A replay uses the addresses of its capture, so every binding needs a graph id of its own.
_graph_ids = itertools.count(1)


class _BoundRun:
    def __init__(self, session: ort.InferenceSession, locations: Mapping[str, Any]) -> None:
        self._session = session
        self._binding = session.io_binding()
        for port in session.get_inputs():
            self._binding.bind_input(port.name, *locations[port.name])
        for port in session.get_outputs():
            self._binding.bind_output(port.name, *locations[port.name])
        self._options = ort.RunOptions()
        self._options.add_run_config_entry("gpu_graph_id", str(next(_graph_ids)))

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding, self._options)


class _Memory:
    """Blocks for what the host sends, what it reads back, and what stays on the device."""

    def __init__(
        self,
        sessions: Sequence[ort.InferenceSession],
        reads: Sequence[Collection[str]],
        rows: int,
        provider: Provider,
    ) -> None:
        sent: dict[str, TensorType] = {}
        made: dict[str, TensorType] = {}
        for session in sessions:
            sent |= {
                port.name: TensorType.of(port, rows)
                for port in session.get_inputs()
                if port.name not in made
            }
            made |= {port.name: TensorType.of(port, rows) for port in session.get_outputs()}
        self.sent = Block(sent, provider)
        self.reads = [Block({name: made.pop(name) for name in read}, provider) for read in reads]
        self._kept = Block(made, provider)
        self.locations = {
            name: location
            for block in (self.sent, self._kept, *self.reads)
            for name, location in block.locations().items()
        }


class ForwardPipeline:
    def __init__(
        self, sessions: Sequence[ort.InferenceSession], output: str, rows: int, provider: Provider
    ) -> None:
        self._memory = _Memory(sessions, [[output]], rows, provider)
        self._runs = [_BoundRun(session, self._memory.locations) for session in sessions]

    def __call__(self, inputs: Tensors, rows: int) -> Tensors:
        self._memory.sent.upload(inputs)
        for run in self._runs:
            run()
        return self._memory.reads[0].download(rows)


class SearchPipeline:
    """The sessions end with `advance` and `finish`.

    The state alternates between two buffers. No run overwrites its own input, so the repeated
    executions of a capture change nothing, and the upload of each request resets the state.
    """

    def __init__(
        self,
        sessions: Sequence[ort.InferenceSession],
        state: Collection[str],
        results: Collection[str],
        rows: int,
        provider: Provider,
    ) -> None:
        *before, advance, finish = sessions
        self._memory = _Memory(sessions, [["running"], results], rows, provider)
        straight = self._memory.locations
        swapped = dict(straight)
        for name in state:
            swapped[name], swapped[NEXT + name] = straight[NEXT + name], straight[name]
        self._before = [_BoundRun(session, straight) for session in before]
        self._advance = [_BoundRun(advance, side) for side in (straight, swapped)]
        self._finish = [_BoundRun(finish, side) for side in (straight, swapped)]
        # Capture every binding now, so that no later request pays for one.
        self._memory.sent.upload({})
        for run in (*self._before, *self._advance, *self._finish):
            run()

    def __call__(self, inputs: Tensors, deadline: float, lap: Lap) -> Tensors:
        (flags, results), rows = self._memory.reads, row_count(inputs)
        self._memory.sent.upload(inputs)
        for run in self._before:
            run()
        lap("encode")
        side = 0
        running = np.ones((rows, 1), np.float32)
        while running.any() and time.monotonic() < deadline:
            self._advance[side]()
            side = 1 - side
            running = flags.download(rows)["running"]
        lap("search")
        self._finish[side]()
        outputs = results.download(rows) | {"running": running}
        lap("decode")
        return outputs
