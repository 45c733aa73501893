"""Threads for work on pictures, sorted by size, so that a small one never waits for a large one."""

import asyncio
import bisect
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cfx_runtime.drivers.devices import usable_cores
from cfx_runtime.server.admission import too_late

# The most pixels of small work, and of a camera's photograph.
SMALL_PIXELS, _PHOTOGRAPH_PIXELS = 2_500_000, 25_000_000
# Lets an idle thread pick up a request that has no time left.
_SECONDS_TO_START = 0.1
# A third of another thread's share of a busy core. With less, it could stall holding the GIL.
_NICENESS = 5

Result = TypeVar("Result")


class Workers:
    def __init__(self) -> None:
        # Large work takes much memory, and must leave cores for the rest.
        cores = min(8, usable_cores())
        self._pools = [
            ThreadPoolExecutor(max(2, cores), "cfx-small"),
            ThreadPoolExecutor(max(1, cores // 2), "cfx-photograph"),
            ThreadPoolExecutor(max(1, cores // 4), "cfx-large", _give_way),
        ]

    async def run(self, pixels: int, deadline: float, work: Callable[[], Result]) -> Result:
        """Work that has not begun by the deadline, or when this is cancelled, is dropped."""
        pool = self._pools[bisect.bisect_left((SMALL_PIXELS, _PHOTOGRAPH_PIXELS), pixels)]
        submitted = pool.submit(work)
        done = asyncio.wrap_future(submitted)
        try:
            await asyncio.wait([done], timeout=max(deadline - time.monotonic(), _SECONDS_TO_START))
            if submitted.cancel():  # Work that has begun cannot be stopped. The limits bound it.
                raise too_late()
            return await done
        finally:
            done.cancel()


def _give_way() -> None:
    if sys.platform == "linux":  # Elsewhere, it would apply to the whole process.
        os.nice(_NICENESS)
