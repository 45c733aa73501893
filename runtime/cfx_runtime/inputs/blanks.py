"""Pictures in which the model can see nothing."""

from typing import Any

from numpy.typing import NDArray

from cfx_runtime.warning_codes import BLANK, NEARLY_BLACK, Warnings

# 12-bit data that was cut to 8 bits reaches level 16, and a resize overshoots.
BRIGHTEST_BLACK = 20
_DARK = bytes(range(BRIGHTEST_BLACK + 1))


def blank_warnings(pixels: NDArray[Any]) -> Warnings:
    """For uint8 [height, width, channels]. Every image pays for this, and one row clears most."""
    row, channels = pixels[len(pixels) // 2].tobytes(), pixels.shape[2]
    if row[channels:] != row[:-channels] and row.lstrip(_DARK):
        return ()
    if (pixels == pixels[0, 0]).all():
        return (BLANK,)
    return (NEARLY_BLACK,) if pixels.max() <= BRIGHTEST_BLACK else ()


def maybe_blank_rows(batch: NDArray[Any]) -> list[int]:
    """Those of a stack of such pictures that their middle row does not clear."""
    rows, channels = batch[:, batch.shape[1] // 2].reshape(len(batch), -1), batch.shape[3]
    plain = (rows[:, channels:] == rows[:, :-channels]).all(1) | (rows.max(1) <= BRIGHTEST_BLACK)
    found: list[int] = plain.nonzero()[0].tolist()
    return found
