"""The one thread that does a process's device work, for each caller in turn.

A captured graph belongs to the thread that captured it, and a capture fails if any other thread
allocates or frees device memory meanwhile.
"""

import atexit
import functools
import os
import threading
from collections.abc import Generator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")
# Work that yields wherever other work may come between.
Turns = Generator[None, None, Result]


@dataclass
class _Job:
    turns: Turns[Any]
    outcome: SimpleQueue[Any] = field(default_factory=SimpleQueue)
    wanted: bool = True


class DeviceThread:
    def __init__(self) -> None:
        self.process = os.getpid()
        # Unlike an executor, this queue may be fed by a finaliser, at any point of any thread.
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        threading.Thread(target=self._serve, name="cfx-device", daemon=True).start()
        atexit.register(self._end_turn)

    def run(self, turns: Turns[Result | Exception]) -> Result:
        """Wait for the work's result. An exception that it returns is raised here."""
        job = _Job(turns)
        self._jobs.put(job)
        try:
            outcome: Result | Exception = job.outcome.get()
        finally:
            job.wanted = False  # After Ctrl-C, the search takes no further turn.
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def post(self, turns: Turns[Any]) -> None:
        self._jobs.put(_Job(turns))

    def _serve(self) -> None:
        while True:
            self._give_turn(self._jobs.get())

    def _give_turn(self, job: _Job) -> None:
        try:
            if job.wanted:
                next(job.turns)
                self._jobs.put(job)
            else:
                job.turns.close()
        except StopIteration as end:
            job.outcome.put(end.value)
        except Exception as error:
            job.outcome.put(error)

    def _end_turn(self) -> None:
        """Python would kill the thread inside ONNX Runtime, which aborts the process."""
        if os.getpid() == self.process:
            self.run(None for _ in ())


_starting = threading.Lock()
_thread_of = functools.cache(lambda process: DeviceThread())


def device_thread() -> DeviceThread:
    with _starting:
        return _thread_of(os.getpid())
