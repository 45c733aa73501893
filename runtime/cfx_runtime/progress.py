"""How far a long part of an audit has come."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], total: int, unit: str) -> Iterator[Item]:
    """A bar on a terminal, and else a line now and then."""
    quiet, told = not log.isEnabledFor(logging.INFO), time.monotonic()
    with tqdm(items, total=total, unit=unit, leave=False, disable=quiet or None) as bar:
        for done, item in enumerate(bar, 1):
            yield item
            if bar.disable and time.monotonic() > told + _SECONDS_BETWEEN_LINES:
                told = time.monotonic()
                log.info(f"{done:,} of {total:,} {unit}s")
