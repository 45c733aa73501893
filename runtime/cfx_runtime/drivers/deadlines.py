"""When a search must end, and whether its next step will fit before then."""

import time
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# When all rows must end, by `time.monotonic`; or a function that gives each row's own time.
Deadline = float | Callable[[], NDArray[np.float64]]

_DURATIONS_KEPT = 8
# Work that looks too slow is not begun, and so is not timed again. Without this, one busy moment
# could keep it from ever running under a short limit.
_SECONDS_TRUSTED = 5.0
# Before this, the rows that have ended lose little by waiting for the others.
_SECONDS_BEFORE_INTERIM = 0.02


def until(times: NDArray[np.float64]) -> Deadline:
    """A deadline for each row, read again at every check."""
    return lambda: times


def in_time(deadline: Deadline, seconds: float = 0.0) -> NDArray[np.bool_]:
    """Whether work of this length would end in time: one flag for each row, or one for all."""
    return np.asarray(time.monotonic() + seconds < (deadline() if callable(deadline) else deadline))


def earliest(deadline: Deadline) -> float:
    return float(deadline().min()) if callable(deadline) else deadline


def of_rows(deadline: Deadline, rows: NDArray[np.intp]) -> Deadline:
    return (lambda: deadline()[rows]) if callable(deadline) else deadline


class Pace:
    """How long each kind of work takes on one device, learned from its latest runs.

    A kind is a name, such as a graph's, and a number of rows. Nearby numbers count as one.
    """

    def __init__(self) -> None:
        self._timings: dict[tuple[str, int], _Timings] = {}

    def record(self, work: str, rows: int, started: float) -> None:
        """The work began at `started`, by `time.monotonic`, and has just ended."""
        now, kind = time.monotonic(), (work, (rows - 1).bit_length())
        if kind in self._timings:
            self._timings[kind].add(now - started, now)
        else:  # The first run also opens a session and allocates its memory.
            self._timings[kind] = _Timings()

    def expected(self, work: str, rows: int = 1) -> float:
        """In seconds. It is 0 for work that has not been timed."""
        timings = self._timings.get((work, (rows - 1).bit_length()))
        if timings is None:
            return 0.0
        return timings.usual if time.monotonic() < timings.trusted_until else timings.least


class _Timings:
    """`usual` is the upper quartile of the latest durations, and `least` the shortest of all."""

    def __init__(self) -> None:
        self._latest: deque[float] = deque(maxlen=_DURATIONS_KEPT)
        self.usual = self.least = self.trusted_until = 0.0

    def add(self, seconds: float, now: float) -> None:
        self.least = min(self.least, seconds) if self._latest else seconds
        if now > self.trusted_until:
            self._latest.clear()
        self._latest.append(seconds)
        ordered = sorted(self._latest)
        self.usual = ordered[(len(ordered) - 1) * 3 // 4]
        self.trusted_until = now + _SECONDS_TRUSTED


class InterimTimer:
    """Says when a long search should hand out the rows that have ended, ahead of the rest."""

    def __init__(self, rows: int) -> None:
        self._running, self._last = rows, time.monotonic()

    def is_due(self, running: int, seconds_to_finish: float) -> bool:
        now = time.monotonic()
        wait = max(_SECONDS_BEFORE_INTERIM, 4 * seconds_to_finish)
        if not 0 < running < self._running or now - self._last < wait:
            return False
        self._running, self._last = running, now
        return True
