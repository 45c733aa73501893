"""The steps of an edit that is made of real pixels."""

from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal["erased", "replaced", "added"]


@dataclass(frozen=True)
class Change:
    """`box` is (left, top, right, bottom) in the answer's `image` and `mask`.

    An erasure removes something, and its filling is plain. A place is `replaced` if its filling
    itself speaks for the target. `source` is the digest of the training picture that the pixels
    came from, or `None` for the image itself.
    `probability` is the target's, after this change and those before it.
    """

    kind: Kind
    box: tuple[int, int, int, int]
    source: str | None
    probability: float


def moved(change: Change, across: int, down: int) -> Change:
    left, top, right, bottom = change.box
    return replace(change, box=(left + across, top + down, right + across, bottom + down))
