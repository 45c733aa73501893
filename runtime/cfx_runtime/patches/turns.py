"""Let many searches share one classifier: each takes a step in turn, while time allows.

A search is a generator that yields each picture that it wants classified. So a step of one row
can follow a step of any other, a new request can join between two steps, and a GPU gets the
pictures of many rows in one call.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable

from cfx_runtime.drivers.interface import Driver
from cfx_runtime.patches.model_calls import Classifier, Query, Reply
from cfx_runtime.patches.search import PatchSearch

# Kinds of work on the host, for the driver's pace. Each is timed for one row.
PLANNING, ANSWERING = "planning a patch", "answering with a patch"


class _Row:
    """`query` is what its search waits for, or `None` while that has yet to be planned."""

    def __init__(self, search: PatchSearch, batch: "Batch") -> None:
        self.search, self.batch, self.has_ended = search, batch, False
        self._steps = search.run()
        self.query = next(self._steps)

    def go_on(self, reply: Reply | None = None) -> None:
        try:
            self.query = self._steps.send(reply)
        except StopIteration:
            self.has_ended = True


class Batch:
    """The searches of one request. `deadline` gives its end, by `time.monotonic`.

    Every row gets its first prediction, whatever the time, since an answer starts with the class.
    """

    def __init__(self, searches: Iterable[PatchSearch], deadline: Callable[[], float]) -> None:
        self.searches, self.deadline = list(searches), deadline
        self.unseen = deque(_Row(search, self) for search in self.searches)
        self.begun: deque[_Row] = deque()

    @property
    def has_rows(self) -> bool:
        return bool(self.unseen or self.begun)

    def stop(self) -> None:
        """End the searches that have begun, each with its best attempt."""
        for row in self.begun:
            row.search.ran_out_of_time = True
        self.begun.clear()


class Turns:
    """Batches take turns, and so do the rows of each. For one thread.

    If a turn raises, the batches in `last_served` have lost a row and cannot go on.
    """

    def __init__(self, classifier: Classifier, driver: Driver) -> None:
        self._classifier, self._pace = classifier, driver.pace
        self._rows_a_call = driver.max_rows if driver.prefers_batches else 1
        self.batches: deque[Batch] = deque()
        self.last_served: set[Batch] = set()

    def join(self, batch: Batch) -> None:
        """It has the next turn."""
        self.batches.appendleft(batch)

    def take(self) -> list[Batch]:
        """Take one turn. Returns the batches that have ended, and drops them."""
        step = self._step_seconds(1)
        for batch in self.batches:
            if self._seconds_to_spare(batch) < step:
                batch.stop()
        if ended := self._drop_ended():
            return ended
        rows = self._next_rows()
        self.last_served = {row.batch for row in rows}
        for row in rows:
            self._plan(row)
        self._classify([row for row in rows if not row.has_ended])
        for row in rows:
            if not row.has_ended:
                row.batch.begun.append(row)
        return self._drop_ended()

    def _drop_ended(self) -> list[Batch]:
        ended = [batch for batch in self.batches if not batch.has_rows]
        for batch in ended:
            self.batches.remove(batch)
        return ended

    def _next_rows(self) -> list[_Row]:
        """One from each batch in turn, as many as a call takes and the nearest deadline allows."""
        rows: list[_Row] = []
        spare = min(map(self._seconds_to_spare, self.batches))
        waiting = sum(len(batch.unseen) + len(batch.begun) for batch in self.batches)
        while len(rows) < min(waiting, self._rows_a_call):
            batch = self.batches[0]
            if rows and not batch.unseen and spare < self._step_seconds(len(rows) + 1):
                break
            self.batches.rotate(-1)
            if batch.has_rows:
                rows.append((batch.unseen or batch.begun).popleft())
        return rows

    def _plan(self, row: _Row) -> None:
        while row.query is None and not row.has_ended:
            started = time.monotonic()
            row.go_on()
            if row.query:
                self._pace.record(PLANNING, 1, started)

    def _classify(self, rows: list[_Row]) -> None:
        calls: dict[bool, list[tuple[_Row, Query]]] = {True: [], False: []}
        for row in rows:
            assert row.query
            query, attributing = row.query, row.query.outcome is not None
            needed = self._classifier.expected_seconds(attributing, len(rows))
            if not row.search.has_begun:
                # The evidence comes cheaply with the first prediction, if all rows have time.
                calls_left = len(row.batch.unseen) // self._rows_a_call + 1
                if self._seconds_to_spare(row.batch) < needed * calls_left:
                    query, attributing = Query(query.picture), False
            elif self._seconds_to_spare(row.batch) < needed:
                row.search.ran_out_of_time = row.has_ended = True
                continue
            calls[attributing].append((row, query))
        for call in filter(None, calls.values()):
            replies = self._classifier.reply([query for _, query in call])
            for (row, _), reply in zip(call, replies, strict=True):
                row.go_on(reply)

    def _step_seconds(self, rows: int) -> float:
        classifying = self._classifier.expected_seconds(self._classifier.has_gradient, rows)
        return rows * self._pace.expected(PLANNING) + classifying

    def _seconds_to_spare(self, batch: Batch) -> float:
        answering = len(batch.searches) * self._pace.expected(ANSWERING)
        return batch.deadline() - time.monotonic() - answering
