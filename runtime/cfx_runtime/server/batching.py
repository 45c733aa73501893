"""Run concurrent requests as batches, each row to the deadline of its own request.

Nothing waits for a batch to fill: a batch is what arrived while the last one ran. A request is
answered when its own rows are done, and one that is larger than a batch takes turns with the rest.
"""

import asyncio
import math
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.search.options import Request
from cfx_runtime.server.admission import too_late
from cfx_runtime.server.questions import Question, Row
from cfx_runtime.server.served_models import Model

# The defaults always run, beside this many other lanes.
_OTHER_LANES = 3
# A batch that has run this long holds its lane no more, so that the next starts beside it.
_SLOW_SECONDS, _MOST_SLOW_BATCHES = 0.1, 16
# A GPU's batch steps on until its last deadline, so they lie within this share of the time left.
_SPREAD, _LEAST_SPREAD_SECONDS = 0.05, 0.01


class _Lane(NamedTuple):
    """Requests that may share a batch. A lane runs one batch at a time, unless that is slow.

    `given` parts those with a time limit, `preprocessed` or another switch from those without.
    """

    options: Hashable
    given: frozenset[str]


@dataclass(eq=False)
class _Job:
    """`results` are those of its first rows, and `rows` are the rest.

    While it runs, `deadlines` is its part of the array that the search reads between steps.
    """

    question: Question
    rows: list[Row]
    deadline: float
    done: asyncio.Future[list[Explanation]]
    deadlines: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    results: list[Explanation] = field(default_factory=list)


class Batcher:
    """One model's queue. Used on the event loop only; the searches run in its threads."""

    def __init__(self, model: Model, on_batch: Callable[[int], None]) -> None:
        self._model = model
        self._on_batch = on_batch
        self._default_lane = _lane(model.defaults)
        self._defaults = self._default_lane.options
        self._waiting: dict[_Lane, list[_Job]] = {}
        self._holding: dict[_Lane, asyncio.Task[None]] = {}
        self._slow: set[asyncio.Task[None]] = set()
        self._threads = ThreadPoolExecutor(2 * _MOST_SLOW_BATCHES, "cfx-search")

    async def explain(
        self, question: Question, rows: list[Row], deadline: float
    ) -> list[Explanation]:
        """Cancelling it ends the search of these rows, and of no others."""
        loop, request = asyncio.get_running_loop(), question.request
        lane = self._default_lane if request is self._model.defaults else _lane(request)
        job = _Job(question, rows, deadline, loop.create_future())
        self._waiting.setdefault(lane, []).append(job)
        if lane not in self._holding:
            self._start_batches()
        timer = loop.call_later(deadline - time.monotonic(), self._expire, lane, job)
        try:
            return await job.done
        except asyncio.CancelledError:
            job.deadlines[:] = -math.inf
            self._leave_queue(lane, job)
            raise
        finally:
            timer.cancel()

    def _expire(self, lane: _Lane, job: _Job) -> None:
        """A job that has begun ends by itself, with the best attempt of each row."""
        if not job.results and self._leave_queue(lane, job) and not job.done.done():
            job.done.set_exception(too_late())

    def _leave_queue(self, lane: _Lane, job: _Job) -> bool:
        queue = self._waiting.get(lane, [])
        if job not in queue:
            return False
        queue.remove(job)
        if not queue:
            del self._waiting[lane]
        return True

    def _start_batches(self) -> None:
        for lane in [lane for lane in self._waiting if lane not in self._holding]:
            others = sum(each.options != self._defaults for each in self._holding)
            if lane.options == self._defaults or others < _OTHER_LANES:
                jobs, rest = _next_batch(self._waiting.pop(lane), self._model.batch_size)
                if rest:
                    self._waiting[lane] = rest  # Now last, so that the lanes take turns.
                self._holding[lane] = asyncio.create_task(self._run(lane, jobs))

    def _free_lane(self, lane: _Lane) -> None:
        if len(self._slow) < _MOST_SLOW_BATCHES:
            self._slow.add(self._holding.pop(lane))
            self._start_batches()

    async def _run(self, lane: _Lane, jobs: list[_Job]) -> None:
        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._free_lane, lane)
        try:
            await self._search(jobs)
        finally:
            timer.cancel()
            task = asyncio.current_task()
            if task in self._slow:
                self._slow.remove(task)
            else:
                del self._holding[lane]
            for job in jobs:
                if not job.done.done():
                    self._waiting.setdefault(lane, []).append(job)
            self._start_batches()

    async def _search(self, jobs: list[_Job]) -> None:
        loop, rows, spans = asyncio.get_running_loop(), list[Row](), dict[_Job, range]()
        for job in jobs:
            start = len(rows)
            rows += job.rows[: self._model.batch_size]
            spans[job] = range(start, len(rows))
        deadlines = np.empty(len(rows))
        for job, span in spans.items():
            job.deadlines = deadlines[span.start : span.stop]
            job.deadlines[:] = -math.inf if job.done.done() else job.deadline

        def hand_out(ready: Mapping[int, Explanation]) -> None:
            for job in [job for job, span in spans.items() if all(row in ready for row in span)]:
                span = spans.pop(job)
                job.results += [ready[row] for row in span]
                job.rows = job.rows[len(span) :]
                if not job.rows and not job.done.done():
                    job.done.set_result(job.results)

        def early(ready: Mapping[int, Explanation]) -> None:
            loop.call_soon_threadsafe(hand_out, ready)

        self._on_batch(len(rows))
        try:
            results = await loop.run_in_executor(
                self._threads, self._model.search, jobs[0].question, rows, deadlines, early
            )
        except Exception as error:
            if len(jobs) > 1:
                # The batch may have been too large for the device, or one request at fault.
                for job in spans:
                    await self._search([job])
            elif not jobs[0].done.done():
                jobs[0].done.set_exception(error)
            return
        hand_out(dict(enumerate(results)))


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
