"""Progress of long work, for a caller who has asked to hear about it."""

import logging
import math
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 10.0


def progress(items: Collection[Item], title: str) -> Iterable[Item]:
    """A bar on a terminal, and else a line now and then. INFO must be on, as it is in a command."""
    if not log.isEnabledFor(logging.INFO):
        return items
    return tqdm(items, title, leave=False) if sys.stderr.isatty() else _logged(items, title)


def in_words(seconds: float) -> str:
    return f"{math.ceil(seconds)} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def _logged(items: Collection[Item], title: str) -> Iterator[Item]:
    started = reported = time.monotonic()
    for done, item in enumerate(items):
        if done and (now := time.monotonic()) >= reported + _SECONDS_BETWEEN_LINES:
            wait, reported = (now - started) / done * (len(items) - done), now
            log.info(f"{title}: {done / len(items):.0%}, {in_words(wait)} left")
        yield item
