"""The steps of an edit that is made of real pixels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal["erased", "added"]


@dataclass(frozen=True)
class Change:
    """`box` is (left, top, right, bottom) in the answer's `image` and `mask`.

    `source` is the training file that the pixels came from, or `None` for the image itself.
    `probability` is the target's, after this change and those before it.
    """

    kind: Kind
    box: tuple[int, int, int, int]
    source: str | None
    probability: float


def moved(change: Change, across: int, down: int) -> Change:
    left, top, right, bottom = change.box
    return replace(change, box=(left + across, top + down, right + across, bottom + down))


def changes_in_words(changes: Sequence[Change]) -> str:
    """Such as `2 places erased, and a patch added from train/cyst/4.png`."""
    erased = sum(change.kind == "erased" for change in changes)
    sources = Counter(str(change.source) for change in changes if change.kind == "added")
    parts = [f"{erased} place{'s' * (erased > 1)} erased"] if erased else []
    if added := sources.total():
        patches = "a patch" if added == 1 else f"{added} patches"
        parts.append(f"{patches} added from {', '.join(sources)}")
    return " and ".join(parts)
