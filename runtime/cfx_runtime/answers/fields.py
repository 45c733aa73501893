"""The fields of an `Explanation`, apart from the methods that word and draw them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.changes import Change
from cfx_runtime.answers.status import Status
from cfx_runtime.answers.strict_json import unstrict
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.warning_codes import stored_code

Pairs = tuple[tuple[str, float], ...]

# The most concepts that a sentence or a figure names.
MOST_NAMED = 16
# The fields that hold an array, or arrays by name. Any other list in JSON was a tuple.
_ARRAYS = {"image": np.uint8, "mask": np.float32, "extras": np.float32, "maps": np.float32}


class Given(NamedTuple):
    """The model's input, and the part of it that was allowed to change."""

    pixels: Pixels
    region: NDArray[np.bool_] | None
    preprocessing: Preprocessing


@dataclass(frozen=True, eq=False, init=False)
class Fields:
    status: Status
    source: str | None = None
    target: str | None = None
    source_index: int | None = None
    target_index: int | None = None
    probability: float | None = None
    steps: int = 0
    image: Pixels | None = field(default=None, repr=False)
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

    def __init__(
        self,
        status: Status,
        source: str | None = None,
        target: str | None = None,
        source_index: int | None = None,
        target_index: int | None = None,
        probability: float | None = None,
        steps: int = 0,
        image: Pixels | None = None,
        concepts: Pairs = (),
        distance: float | None = None,
        warnings: tuple[str, ...] = (),
        error: str | None = None,
        bundle_id: str = "",
        extras: dict[str, Any] | None = None,
        mask: NDArray[np.float32] | None = None,
        box: tuple[int, int, int, int] | None = None,
        method: str | None = None,
        options: dict[str, Any] | None = None,
        source_probability: float | None = None,
        seen: Pairs = (),
        faint: Pairs = (),
        ungrounded: tuple[str, ...] = (),
        maps: dict[str, NDArray[np.float32]] | None = None,
        warning_codes: tuple[str, ...] = (),
        changes: tuple[Change, ...] = (),
    ) -> None:
        """The fields may also be given as `to_dict` has them, in this or an earlier release."""
        # All at once: a frozen class's own way, one by one, slows a small model's batch by 5%.
        values = vars(self)
        values.update(
            status=status, source=source, target=target, source_index=source_index,
            target_index=target_index, probability=probability, steps=steps, image=image,
            concepts=concepts, distance=distance, warnings=warnings, error=error,
            bundle_id=bundle_id, extras=extras or {}, mask=mask, box=box, method=method,
            options=options or {}, source_probability=source_probability, seen=seen, faint=faint,
            ungrounded=ungrounded, maps=maps or {}, warning_codes=warning_codes, changes=changes,
        )  # fmt: skip
        if type(status) is not Status or type(warnings) is not tuple:
            values.update({name: unstrict(x, _ARRAYS.get(name)) for name, x in values.items()})
            values["status"] = Status(self.status)
            values["changes"] = tuple(
                Change(**x) if isinstance(x, dict) else x for x in values["changes"]
            )
        if self.warnings and len(self.warning_codes) != len(self.warnings):
            vars(self)["warning_codes"] = tuple(map(stored_code, self.warnings))
