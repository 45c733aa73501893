"""What a search returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.kinds import KINDS
from cfx_runtime.answers.status import Status, steps_in_words
from cfx_runtime.answers.strict_json import strict


@dataclass(frozen=True, eq=False)
class Explanation:
    """One answer. Unless `status` is `found`, it is the best attempt and no counterfactual.

    The answer is `image` or `concepts`, as the method gives, and `probability` is the target's for
    it. `extras` holds the further outputs that the method declares, by name. With `invalid_input`,
    `error` says why, and the classes and numbers are `None`. For a multi-label model, `source`
    and `target` read `X` or `no X`, and both indices are the label's.

    `mask` is the share of each pixel of `image` that is new, for a method that edits the input.
    `box` is (left, top, right, bottom) of the part of the given image that the model saw.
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
    extras: dict[str, Any] = field(default_factory=dict, repr=False)
    mask: NDArray[np.float32] | None = field(default=None, repr=False)
    box: tuple[int, int, int, int] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Every field as strict JSON: arrays are nested lists, and NaN is `None`."""
        answers = {kind.field: kind.to_json(self) for kind in KINDS.values()}
        fields = {k: answers[k] if k in answers else strict(v) for k, v in vars(self).items()}
        return fields | {"status": self.status.value}

    def __str__(self) -> str:
        if self.status is Status.INVALID_INPUT:
            return f"{self.status}: {self.error}"
        if self.status is Status.ALREADY_TARGET:
            return f"already {self.target}"
        is_label = self.source_index is not None and self.source_index == self.target_index
        claim = f"{self.target}" if is_label else f"{self.target}, not {self.source}"
        if self.status is not Status.FOUND:
            claim = (
                f"no way found from {self.source} to {self.target} ({self.status}); best attempt"
            )
        changes = "".join(kind.words(self) for kind in KINDS.values())
        outcome = f"probability {self.probability:.3f} after {steps_in_words(self.steps)}"
        return f"{claim}: {changes or outcome}"
