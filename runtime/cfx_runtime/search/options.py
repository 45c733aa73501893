"""Check a call's keyword options and merge them with the bundle's defaults."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.manifest import LOWEST, SETTINGS, Manifest, Method, Search
from cfx_runtime.errors import InputError, InputTypeError, unknown_name
from cfx_runtime.limits import MAX_STEPS


class Options(TypedDict, total=False):
    """The keyword options of every explain call. `None` means the bundle's default."""

    method: str | None
    step_rule: str | None
    confidence: float | None
    max_steps: int | None
    time_limit: float | None
    learning_rate: float | None
    distance_weight: float | None
    radius: float | None
    concepts: Iterable[str] | None
    exclude: Iterable[str] | None


@dataclass(frozen=True)
class Request:
    """Options after checking. `settings` is one row of the tensor, without its target."""

    method: Method
    search: Search
    settings: NDArray[np.float32]
    allowed: NDArray[np.float32] | None
    time_limit: float


_LARGEST = 1e30
_RANGES = {
    "confidence": (lambda value: 0 < value < 1, "above 0 and below 1"),
    "max_steps": (
        lambda value: isinstance(value, Integral) and 0 <= int(value) <= MAX_STEPS,
        f"a whole number from 0 to {MAX_STEPS:,}",
    ),
    "time_limit": (lambda value: 0 <= value < _LARGEST or value == math.inf, "0 or more seconds"),
    "learning_rate": (lambda value: 0 < value < _LARGEST, "a finite number above 0"),
    "distance_weight": (lambda value: 0 <= value < _LARGEST, "a finite number, 0 or more"),
    "radius": (lambda value: 0 < value < _LARGEST, "a finite number above 0"),
}


def resolve_options(manifest: Manifest, options: Mapping[str, Any]) -> Request:
    for name in options.keys() - Options.__annotations__.keys():
        raise InputTypeError(str(unknown_name("option", name, Options.__annotations__)))
    given = {name: value for name, value in options.items() if value is not None}
    method_name = given.pop("method", manifest.default_method)
    method = _choose("method", method_name, manifest.methods)
    rule = given.pop("step_rule", method.default_rule)
    search = _choose(f"{method_name} step rule", rule, method.rules)
    allowed = None
    if method.concepts:
        allowed = _allowed(method.concepts, given.pop("concepts", None), given.pop("exclude", None))
    for name, value in given.items():
        if name != "time_limit" and name not in search.defaults:
            raise InputError(
                f"{method_name} with the {rule} rule does not use {name}; "
                f"it takes {', '.join(search.defaults)}"
            )
        _check_range(name, value)
    settings = settings_row(search.defaults | given)
    return Request(method, search, settings, allowed, given.get("time_limit", math.inf))


def settings_row(values: Mapping[str, Any]) -> NDArray[np.float32]:
    """[1, settings]. What the rule does not use is 0."""
    confidence = values.get("confidence")
    threshold = LOWEST if confidence is None else math.log(confidence / (1 - confidence))
    columns = {**values, "threshold": threshold}
    return np.array([[columns.get(name, 0) for name in SETTINGS]], np.float32)


def _choose(kind: str, name: object, choices: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise unknown_name(kind, name, choices)
    return choices[name]


def _check_range(name: str, value: object) -> None:
    holds, wanted = _RANGES[name]
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputTypeError(f"{name} must be {wanted}, not {value!r:.60}")
    if not holds(value):  # type: ignore[no-untyped-call]
        raise InputError(f"{name} must be {wanted}, not {value!r:.60}")


def _allowed(names: tuple[str, ...], only: object, exclude: object) -> NDArray[np.float32]:
    mask = np.full((1, len(names)), only is None, np.float32)
    if only is not None:
        mask[0, _positions(only, names)] = 1
    if exclude is not None:
        mask[0, _positions(exclude, names)] = 0
    if not mask.any():
        raise InputError("concepts and exclude leave no concept to search over")
    return mask


def _positions(chosen: object, names: tuple[str, ...]) -> list[int]:
    if not isinstance(chosen, Iterable):
        raise InputTypeError(f"concepts and exclude take a list of names, not {chosen!r:.60}")
    position = {name.casefold(): index for index, name in enumerate(names)}
    positions = []
    for name in [chosen] if isinstance(chosen, str) else chosen:
        if (key := str(name).casefold()) not in position:
            raise unknown_name("concept", name, names)
        positions.append(position[key])
    return positions
