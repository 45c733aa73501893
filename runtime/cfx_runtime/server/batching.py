"""Run concurrent requests as batches, each request to its own deadline.

Nothing waits for a batch to fill: a batch is what arrived while the last one ran.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.search.options import Request, resolve_options
from cfx_runtime.server.admission import too_late
from cfx_runtime.server.models import Model, Question, Row

# Each set of options is a lane. The defaults always run, beside this many other lanes.
_OTHER_LANES = 3
# A deadline also ends the further search that follows an unconfirmed answer.
_CUT_SHORT = (Status.TIME_LIMIT, Status.NOT_CONFIRMED)


@dataclass(eq=False)
class _Job:
    """`rows` holds what is still to search, and `results` the best answers so far."""

    rows: dict[int, Row]
    options: dict[str, Any]
    deadline: float
    done: asyncio.Future[None]
    results: dict[int, Explanation] = field(default_factory=dict)


class Batcher:
    """One model's queue. Used on the event loop only; the searches run in its threads."""

    def __init__(self, model: Model, on_batch: Callable[[int], None]) -> None:
        self._model = model
        self._on_batch = on_batch
        self._default_lane = _lane(resolve_options(model.manifest, {}))
        self._waiting: dict[Hashable, deque[_Job]] = {}
        self._running: dict[Hashable, asyncio.Task[None]] = {}
        self._threads = ThreadPoolExecutor(1 + _OTHER_LANES, "cfx-search")

    async def explain(
        self, question: Question, rows: dict[int, Row], deadline: float
    ) -> dict[int, Explanation]:
        loop, lane = asyncio.get_running_loop(), _lane(question.request)
        job = _Job(rows, question.options, deadline, loop.create_future())
        self._waiting.setdefault(lane, deque()).append(job)
        self._start_batches()
        timer = loop.call_later(deadline - time.monotonic(), self._expire, lane, job)
        try:
            await job.done
        finally:
            timer.cancel()
        return job.results

    def _expire(self, lane: Hashable, job: _Job) -> None:
        """A job that is running ends by itself, since no batch outlasts a deadline in it."""
        if job in (queue := self._waiting.get(lane, deque())):
            queue.remove(job)
            if not queue:
                del self._waiting[lane]
            _finish(job, None if job.results else too_late())

    def _start_batches(self) -> None:
        for lane in [lane for lane in self._waiting if lane not in self._running]:
            others = len(self._running) - (self._default_lane in self._running)
            if lane != self._default_lane and others == _OTHER_LANES:
                continue
            queue = self._waiting.pop(lane)
            jobs = [queue.popleft()]
            room = self._model.batch_size - len(jobs[0].rows)
            while queue and (room := room - len(queue[0].rows)) >= 0:
                jobs.append(queue.popleft())
            if queue:
                self._waiting[lane] = queue  # Now last, so that the lanes take turns.
            self._running[lane] = asyncio.create_task(self._run(lane, jobs))

    async def _run(self, lane: Hashable, jobs: list[_Job]) -> None:
        try:
            await self._search(lane, jobs)
        finally:
            del self._running[lane]
            self._start_batches()

    async def _search(self, lane: Hashable, jobs: list[_Job]) -> None:
        rows = [row for job in jobs for row in job.rows.values()]
        deadline = min(job.deadline for job in jobs)
        self._on_batch(len(rows))
        try:
            results = await asyncio.get_running_loop().run_in_executor(
                self._threads, self._explain_rows, rows, jobs[0].options, deadline
            )
        except Exception as error:
            if len(jobs) == 1:
                _finish(jobs[0], error)
                return
            # The batch may have been too large for the device, or one request may be at fault.
            for job in jobs:
                await self._search(lane, [job])
            return
        now, answers, again = time.monotonic(), iter(results), []
        for job in jobs:
            for index in job.rows:
                _keep_better(job.results, index, next(answers))
            cut = {i: row for i, row in job.rows.items() if job.results[i].status in _CUT_SHORT}
            if cut and deadline <= now < job.deadline:
                # Another caller's deadline stopped these. They start again, with their own time.
                job.rows = cut
                again.append(job)
            else:
                _finish(job)
        if again:
            self._waiting.setdefault(lane, deque()).extendleft(reversed(again))

    def _explain_rows(
        self, rows: list[Row], options: dict[str, Any], deadline: float
    ) -> list[Explanation]:
        options = options | {"time_limit": max(0.0, deadline - time.monotonic())}
        options |= {name: [row.values[name] for row in rows] for name in rows[0].values}
        images, targets = [row.pixels for row in rows], [row.target for row in rows]
        results = self._model.explainer.explain_batch(images, targets, **options)
        return [
            replace(
                result,
                box=row.view.box,
                options=row.stated,
                warnings=(*dict.fromkeys(row.view.warnings + result.warnings),),
            )
            for row, result in zip(rows, results, strict=True)
        ]


def _lane(request: Request) -> Hashable:
    values = {name: np.float64(value).tobytes() for name, value in request.values.items()}
    return id(request.search), frozenset(request.each), frozenset(values.items())


def _keep_better(results: dict[int, Explanation], index: int, new: Explanation) -> None:
    """A search is deterministic, so of two that time cut short, the longer got further."""
    if index not in results or new.steps >= results[index].steps or new.status not in _CUT_SHORT:
        results[index] = new


def _finish(job: _Job, error: Exception | None = None) -> None:
    if job.done.cancelled():
        return
    if error is None:
        job.done.set_result(None)
    else:
        job.done.set_exception(error)
