"""Pictures in which the model can see nothing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BLANK = "the image is all one colour, so the answer says nothing about it; check how it was made"
NEARLY_BLACK = (
    "the image is nearly black, so the answer may say nothing about it; if it is a mask of 0 and "
    "1, or 12-bit data in 16 bits, scale it to the full range"
)

# 12 bits in 16 reach level 16, and a resize overshoots.
_BRIGHTEST_BLACK = 20


def blank_warnings(pixels: NDArray[np.uint8]) -> tuple[str, ...]:
    """For [height, width, channels]. Every image pays for this, and `max` is slow to start."""
    content = pixels.tobytes()
    if content.startswith(memoryview(content)[pixels.shape[2] :]):
        return (BLANK,)
    return (NEARLY_BLACK,) if pixels.item(pixels.argmax()) <= _BRIGHTEST_BLACK else ()


def blank_rows(batch: NDArray[Any]) -> list[int]:
    """Which of a stack of such pictures draw a warning."""
    rows, channels = batch.reshape(len(batch), -1), batch.shape[3]
    blank = (rows[:, channels:] == rows[:, :-channels]).all(1) | (rows.max(1) <= _BRIGHTEST_BLACK)
    found: list[int] = blank.nonzero()[0].tolist()
    return found
