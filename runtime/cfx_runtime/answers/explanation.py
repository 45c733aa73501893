"""What a search returns."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.changes import Change, changes_in_words
from cfx_runtime.answers.pngs import from_png
from cfx_runtime.answers.status import Status, steps_in_words
from cfx_runtime.answers.strict_json import strict, unstrict
from cfx_runtime.errors import InputError, InputTypeError
from cfx_runtime.warning_codes import CodedWarning, stored_code

Pairs = tuple[tuple[str, float], ...]

# The most concepts that a sentence or a figure names.
MOST_NAMED = 16
# The fields that hold an array, or arrays by name. Any other list in JSON was a tuple.
_ARRAYS = {"image": np.uint8, "mask": np.float32, "extras": np.float32, "maps": np.float32}


@dataclass(frozen=True, eq=False)
class Explanation:
    """One answer. Unless `status` is `found`, it is the best attempt and no counterfactual.

    The answer is `image` or `concepts`, as the method gives, and `probability` is the target's for
    it. `extras` holds the further outputs that the method declares, by name. With `invalid_input`,
    `error` says why, and the classes and numbers are `None`. For a multi-label model, `source`
    and `target` read `X` or `no X`, and both indices are the label's.

    `mask` is the share of each pixel of `image` that is new, for a method that edits the input.
    `box` is (left, top, right, bottom) of the part of the given image that the model saw.
    `source_probability` is the source's for the given image. `options` are those that the search
    ran with, defaults included; `True` stands for an array or a region that was given.

    `seen` are the concepts that the image shows, strongest first, and `ungrounded` those that a
    grounded search had to use without evidence. With `maps=True`, `maps` has one for each "less"
    concept of the sentence, in 0..1 over `box`. `faint` are the next strongest after `seen`.

    `warning_codes` has a stable name for each of `warnings`, whose words may change.
    `changes` are the steps of a `patch`, or the defect that an `edit` has pasted in.
    """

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
            values["changes"] = tuple(Change(**x) if type(x) is dict else x for x in self.changes)
        if self.warnings and len(self.warning_codes) != len(self.warnings):
            vars(self)["warning_codes"] = tuple(map(stored_code, self.warnings))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Explanation":
        """The reverse of `to_dict`, which also reads a row of the Ray stage.

        Keys that are no field, such as `file`, are left out.

        Raises:
            ValueError, TypeError: It is not what `to_dict` gives.
        """
        if not isinstance(stored, Mapping):
            raise InputTypeError(f"a stored answer is a dict, not {type(stored).__name__}")
        # In a Ray row, the prefix sets a field apart from a data set's own column.
        keys = {
            x.name: key for x in fields(cls) for key in (x.name, f"cfx_{x.name}") if key in stored
        }
        given: dict[str, Any] = {"warnings": []} | {name: stored[key] for name, key in keys.items()}
        if given.get("error"):  # `cfx explain --json` prints no more for a bad file.
            given.setdefault("status", Status.INVALID_INPUT)
        elif missing := {"status", "source", "target", "probability"} - given.keys():
            raise InputError(f"this is no stored answer: it lacks {', '.join(sorted(missing))}")
        try:
            return cls(**{name: _from_column(name, x) for name, x in given.items()})
        except (ValueError, TypeError, OverflowError, OSError, AttributeError) as error:
            raise InputError(f"the stored answer is damaged: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        """Every field as strict JSON: arrays are nested lists, and NaN is `None`."""
        return {name: strict(x) for name, x in vars(self).items()} | {"status": self.status.value}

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
        changes = [
            f'{"more" if weight > 0 else "less"} "{name}"{concept_note(self, name)}'
            for name, weight in self.concepts[:MOST_NAMED]
        ]
        if len(self.concepts) > len(changes):
            changes.append(f"and {len(self.concepts) - len(changes)} smaller changes")
        probability = math.nan if self.probability is None else self.probability
        outcome = f"probability {probability:.3f} after {steps_in_words(self.steps)}"
        if self.changes:
            outcome = f"{changes_in_words(self.changes)}; {outcome}"
        return f"{claim}: {', '.join(changes) or outcome}"


def concept_note(result: Explanation, name: str) -> str:
    return " (no evidence)" * (name in result.ungrounded)


def probability_of(
    name: str | None, index: int | None, row: NDArray[np.float32], classes: Sequence[str]
) -> float:
    """Of a result's source or target, in a row from `predict`. It may be a label's `no X`."""
    assert index is not None
    return float(row[index] if name == classes[index] else 1 - row[index])


def with_warning(
    results: list[Explanation], positions: Iterable[int], warning: CodedWarning
) -> list[Explanation]:
    for index in positions:
        texts, codes = results[index].warnings, results[index].warning_codes
        results[index] = replace(
            results[index], warnings=(*texts, warning.text), warning_codes=(*codes, warning.code)
        )
    return results


def _from_column(name: str, value: Any) -> Any:
    """A Ray row's form of a field, as `to_dict` has it."""
    if name == "image" and isinstance(value, bytes):
        return from_png(value, np.uint8)
    if name == "options" and isinstance(value, str):
        return json.loads(value)
    if name in ("maps", "extras"):
        return dict(value or ())
    if name in ("concepts", "seen", "faint") and isinstance(value, list):
        number = "weight" if name == "concepts" else "strength"
        return [[x.get("name"), x.get(number)] if isinstance(x, dict) else x for x in value]
    return value
