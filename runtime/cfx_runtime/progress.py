"""Progress of long work, for a caller who has asked to hear about it."""

import logging
import math
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 10.0


def progress(items: Iterable[Item], title: str, total: int | None = None) -> Iterable[Item]:
    """A bar on a terminal, and else a line now and then. INFO must be on, as it is in a command.

    Items that have no length need their `total`.
    """
    if not log.isEnabledFor(logging.INFO):
        return items
    if total is None:
        assert isinstance(items, Sized)
        total = len(items)
    if sys.stderr.isatty():
        return tqdm(items, title, total, leave=False)
    return _logged(items, title, total)


def in_words(seconds: float) -> str:
    return f"{math.ceil(seconds)} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def _logged(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    started = reported = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now >= reported + _SECONDS_BETWEEN_LINES:
            wait = (now - started) / done * max(0, total - done)
            log.info(f"{title}: {done:,} of {total:,}, {in_words(wait)} left")
            reported = now
