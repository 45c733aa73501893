"""What a search returns."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Status(StrEnum):
    FOUND = "found"
    ALREADY_TARGET = "already_target"
    STEP_LIMIT = "step_limit"
    TIME_LIMIT = "time_limit"
    STALLED = "stalled"
    NOT_CONFIRMED = "not_confirmed"
    INVALID_INPUT = "invalid_input"


@dataclass(frozen=True, eq=False)
class Explanation:
    """One answer. Unless `status` is `found`, it is the best attempt and no counterfactual.

    With `invalid_input`, `error` says why, and the classes and numbers are `None`.
    """

    status: Status
    source: str | None = None
    target: str | None = None
    source_index: int | None = None
    target_index: int | None = None
    probability: float | None = None
    steps: int = 0
    image: NDArray[np.uint8] | None = field(default=None, repr=False)
    concepts: tuple[tuple[str, float], ...] = ()
    distance: float | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    bundle_id: str = ""

    def to_dict(self) -> dict[str, Any]:
        """Every field as strict JSON: the image is nested lists, and NaN is `None`."""
        return vars(self) | {
            "status": self.status.value,
            "probability": _finite(self.probability),
            "image": None if self.image is None else self.image.tolist(),
            "concepts": [[name, _finite(weight)] for name, weight in self.concepts],
            "distance": _finite(self.distance),
            "warnings": list(self.warnings),
        }

    def __str__(self) -> str:
        if self.status is Status.INVALID_INPUT:
            return f"{self.status}: {self.error}"
        if self.status is Status.ALREADY_TARGET:
            return f"already {self.target}"
        claim = f"{self.target}, not {self.source}"
        if self.status is not Status.FOUND:
            claim = (
                f"no way found from {self.source} to {self.target} ({self.status}); best attempt"
            )
        changes = [
            f'{"more" if weight > 0 else "less"} "{name}"'
            for name, weight in self.concepts[:_CONCEPTS_IN_A_SENTENCE]
        ]
        if len(self.concepts) > len(changes):
            changes.append(f"and {len(self.concepts) - len(changes)} smaller changes")
        outcome = f"probability {self.probability:.3f} after {steps_in_words(self.steps)}"
        return f"{claim}: {', '.join(changes) or outcome}"


_CONCEPTS_IN_A_SENTENCE = 16


def steps_in_words(steps: int) -> str:
    return "1 step" if steps == 1 else f"{steps} steps"


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
