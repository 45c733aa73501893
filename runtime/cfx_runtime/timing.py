"""Time one call."""

import time
from collections.abc import Callable
from typing import TypeVar

Outcome = TypeVar("Outcome")


def timed(function: Callable[..., Outcome], *arguments: object) -> tuple[Outcome, float]:
    """The outcome, and the milliseconds that it took."""
    started = time.perf_counter()
    return function(*arguments), (time.perf_counter() - started) * 1e3
