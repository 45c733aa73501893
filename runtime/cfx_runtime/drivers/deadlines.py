"""When a search must end."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# When all rows must end, by `time.monotonic`; or a function that says which rows may still go on.
Deadline = float | Callable[[], NDArray[np.bool_]]


def until(times: NDArray[np.float64]) -> Deadline:
    """A deadline for each row, read again at every check."""
    return lambda: time.monotonic() < times


def in_time(deadline: Deadline) -> NDArray[np.bool_]:
    """One flag for each row, or one for all."""
    return deadline() if callable(deadline) else np.array(time.monotonic() < deadline)


def of_rows(deadline: Deadline, rows: NDArray[np.intp]) -> Deadline:
    return (lambda: deadline()[rows]) if callable(deadline) else deadline
