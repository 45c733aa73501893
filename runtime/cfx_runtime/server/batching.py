"""Run concurrent requests as batches, each row to the deadline of its own request.

Nothing waits for a batch to fill: a batch is what arrived while the last one ran.
"""

import asyncio
import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.search.options import Request
from cfx_runtime.server.admission import too_late
from cfx_runtime.server.models import Model
from cfx_runtime.server.questions import Question, Row

# The defaults always run, beside this many other lanes. A slow batch then makes room for another,
# up to the second limit.
_OTHER_LANES, _OTHER_LANES_WITH_SLOW = 3, 8
_SLOW_SECONDS = 0.5
# A batch answers when its last row ends, so its deadlines lie within this share of the time left.
_SPREAD, _LEAST_SPREAD_SECONDS = 0.05, 0.01


class _Lane(NamedTuple):
    """Requests that may share a batch. A lane runs one batch at a time.

    `given` parts those with a time limit, `preprocessed` or another switch from those without.
    """

    options: Hashable
    given: frozenset[str]


@dataclass(eq=False)
class _Job:
    """While it runs, `deadlines` is its part of the array that the search reads between steps."""

    question: Question
    rows: list[Row]
    deadline: float
    done: asyncio.Future[list[Explanation]]
    deadlines: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))


class Batcher:
    """One model's queue. Used on the event loop only; the searches run in its threads."""

    def __init__(self, model: Model, on_batch: Callable[[int], None]) -> None:
        self._model = model
        self._on_batch = on_batch
        self._default_lane = _lane(model.defaults)
        self._defaults = self._default_lane.options
        self._waiting: dict[_Lane, list[_Job]] = {}
        self._running: dict[_Lane, asyncio.Task[None]] = {}
        self._slow: set[_Lane] = set()
        self._threads = ThreadPoolExecutor(2 * _OTHER_LANES_WITH_SLOW, "cfx-search")

    async def explain(
        self, question: Question, rows: list[Row], deadline: float
    ) -> list[Explanation]:
        """Cancelling it ends the search of these rows, and of no others."""
        loop, request = asyncio.get_running_loop(), question.request
        lane = self._default_lane if request is self._model.defaults else _lane(request)
        job = _Job(question, rows, deadline, loop.create_future())
        self._waiting.setdefault(lane, []).append(job)
        if lane not in self._running:
            self._start_batches()
        timer = loop.call_later(deadline - time.monotonic(), self._expire, lane, job)
        try:
            return await job.done
        except asyncio.CancelledError:
            job.deadlines[:] = job.deadline = -math.inf
            self._expire(lane, job)
            raise
        finally:
            timer.cancel()

    def _expire(self, lane: _Lane, job: _Job) -> None:
        """A job that is running ends by itself."""
        if job in (queue := self._waiting.get(lane, [])):
            queue.remove(job)
            if not queue:
                del self._waiting[lane]
            if not job.done.done():
                job.done.set_exception(too_late())

    def _start_batches(self) -> None:
        for lane in [lane for lane in self._waiting if lane not in self._running]:
            if lane.options == self._defaults or self._has_room():
                jobs, rest = _next_batch(self._waiting.pop(lane), self._model.batch_size)
                if rest:
                    self._waiting[lane] = rest  # Now last, so that the lanes take turns.
                self._running[lane] = asyncio.create_task(self._run(lane, jobs))

    def _has_room(self) -> bool:
        others = {lane for lane in self._running if lane.options != self._defaults}
        return len(others - self._slow) < _OTHER_LANES and len(others) < _OTHER_LANES_WITH_SLOW

    def _make_room(self, lane: _Lane) -> None:
        self._slow.add(lane)
        self._start_batches()

    async def _run(self, lane: _Lane, jobs: list[_Job]) -> None:
        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._make_room, lane)
        try:
            await self._search(jobs)
        finally:
            timer.cancel()
            self._slow.discard(lane)
            del self._running[lane]
            self._start_batches()

    async def _search(self, jobs: list[_Job]) -> None:
        rows = [row for job in jobs for row in job.rows]
        deadlines, spans = np.empty(len(rows)), list[slice]()
        for job in jobs:
            start = spans[-1].stop if spans else 0
            spans.append(slice(start, start + len(job.rows)))
            job.deadlines = deadlines[spans[-1]]
            job.deadlines[:] = job.deadline
        self._on_batch(len(rows))
        try:
            results = await asyncio.get_running_loop().run_in_executor(
                self._threads, self._model.search, jobs[0].question, rows, deadlines
            )
        except Exception as error:
            if len(jobs) > 1:
                # The batch may have been too large for the device, or one request at fault.
                for job in jobs:
                    await self._search([job])
            elif not jobs[0].done.done():
                jobs[0].done.set_exception(error)
            return
        for job, span in zip(jobs, spans, strict=True):
            if not job.done.done():
                job.done.set_result(results[span])


def _lane(request: Request) -> _Lane:
    values = {name: np.float64(value).tobytes() for name, value in request.values.items()}
    options = id(request.search), frozenset(request.each), frozenset(values.items())
    return _Lane(options, frozenset(request.stated))


def _next_batch(queue: list[_Job], room: int) -> tuple[list[_Job], list[_Job]]:
    """The oldest job with those that fit beside it, and the rest."""
    first, jobs, rest = queue[0], list[_Job](), list[_Job]()
    spread = max(_LEAST_SPREAD_SECONDS, _SPREAD * (first.deadline - time.monotonic()))
    for job in queue:
        if job is first or (len(job.rows) <= room and abs(job.deadline - first.deadline) <= spread):
            jobs.append(job)
            room -= len(job.rows)
        else:
            rest.append(job)
    return jobs, rest
