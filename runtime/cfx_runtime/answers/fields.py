"""The fields of an `Explanation`, apart from the methods that word and draw them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.changes import Change
from cfx_runtime.answers.status import Status
from cfx_runtime.answers.strict_json import unstrict
from cfx_runtime.warning_codes import stored_code

Pairs = tuple[tuple[str, float], ...]

# The most concepts that a sentence or a figure names.
MOST_NAMED = 16
# The fields that hold an array, or arrays by name. Any other list in JSON was a tuple.
_ARRAYS = {"image": np.uint8, "mask": np.float32, "extras": np.float32, "maps": np.float32}


@dataclass(frozen=True, eq=False)
class Fields:
    status: Status
    source: str | None = None
    target: str | None = None
    source_index: int | None = None
    target_index: int | None = None
    probability: float | None = None
    steps: int = 0
    image: NDArray[np.uint8] | None = field(default=None, repr=False)
    concepts: Pairs = ()
    distance: float | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None
    bundle_id: str = ""
    extras: dict[str, Any] = field(default_factory=dict, repr=False)
    mask: NDArray[np.float32] | None = field(default=None, repr=False)
    box: tuple[int, int, int, int] | None = None
    method: str | None = None
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    source_probability: float | None = None
    seen: Pairs = field(default=(), repr=False)
    faint: Pairs = field(default=(), repr=False)
    ungrounded: tuple[str, ...] = ()
    maps: dict[str, NDArray[np.float32]] = field(default_factory=dict, repr=False)
    warning_codes: tuple[str, ...] = field(default=(), repr=False)
    changes: tuple[Change, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        """The fields may also be given as `to_dict` has them, in this or an earlier release."""
        if type(self.status) is not Status or type(self.warnings) is not tuple:
            values = vars(self)
            values.update({name: unstrict(x, _ARRAYS.get(name)) for name, x in values.items()})
            values["status"] = Status(self.status)
            values["changes"] = tuple(
                Change(**x) if isinstance(x, dict) else x for x in values["changes"]
            )
        if self.warnings and len(self.warning_codes) != len(self.warnings):
            vars(self)["warning_codes"] = tuple(map(stored_code, self.warnings))
