"""Run the searches of `patch` for all requests in one thread, a step of each in turn."""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.patches.turns import Batch
from cfx_runtime.server.admission import hung_up
from cfx_runtime.server.questions import Question, Row
from cfx_runtime.server.served_models import Model


@dataclass(eq=False)
class _Job:
    """`deadline` has one entry, which a client that hangs up sets to minus infinity."""

    question: Question
    rows: list[Row]
    deadline: NDArray[np.float64]
    done: Future[list[Explanation]] = field(default_factory=Future)


class PatchQueue:
    """A new request has the next step, whatever its options, and leaves when its rows are done."""

    def __init__(self, model: Model, on_batch: Callable[[int], None]) -> None:
        self._model, self._on_batch = model, on_batch
        self._arrivals: SimpleQueue[_Job] = SimpleQueue()
        self._turns = model.patch_turns()
        self._running: dict[Batch, tuple[_Job, Callable[[], list[Explanation]]]] = {}
        threading.Thread(target=self._serve, name="cfx-patch", daemon=True).start()

    async def explain(
        self, question: Question, rows: list[Row], deadline: float
    ) -> list[Explanation]:
        """Cancelling it ends the search of these rows, and of no others."""
        job = _Job(question, rows, np.array([deadline]))
        self._on_batch(len(rows))
        self._arrivals.put(job)
        try:
            return await asyncio.wrap_future(job.done)
        except asyncio.CancelledError:
            job.deadline[:] = -math.inf
            raise

    def _serve(self) -> None:
        while True:
            while not self._running or not self._arrivals.empty():
                self._admit(self._arrivals.get())
            for batch, (job, _) in list(self._running.items()):
                if job.deadline[0] == -math.inf:
                    self._fail(batch, hung_up())
            if self._running:
                self._take_turn()

    def _admit(self, job: _Job) -> None:
        if not job.done.set_running_or_notify_cancel():
            return
        try:
            batch, answers = self._model.start_patches(job.question, job.rows, job.deadline)
        except Exception as error:
            job.done.set_exception(error)
            return
        self._running[batch] = job, answers
        self._turns.join(batch)

    def _take_turn(self) -> None:
        try:
            ended = self._turns.take()
        except Exception as error:
            for batch in self._turns.last_served:
                self._fail(batch, error)
            return
        for batch in ended:
            job, answers = self._running.pop(batch)
            try:
                job.done.set_result(answers())
            except Exception as error:
                job.done.set_exception(error)

    def _fail(self, batch: Batch, error: Exception) -> None:
        self._turns.batches.remove(batch)
        job, _ = self._running.pop(batch)
        job.done.set_exception(error)
