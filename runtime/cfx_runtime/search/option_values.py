"""Check one option or input against its declaration, and put it in the graphs' tensors."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.declarations import LOWEST, Input
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.drivers.interface import Tensors
from cfx_runtime.errors import InputError, InputTypeError, unknown_name
from cfx_runtime.inputs.images import Reading
from cfx_runtime.inputs.regions import is_picture, read_region
from cfx_runtime.limits import MAX_STEPS

_LARGEST = 1e30
_RANGES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "count": (
        lambda value: isinstance(value, Integral) and 0 <= int(value) <= MAX_STEPS,
        f"a whole number from 0 to {MAX_STEPS:,}",
    ),
    "flag": (lambda value: True, "true or false"),
    "non_negative": (lambda value: 0 <= value < _LARGEST, "a finite number, 0 or more"),
    "number": (lambda value: abs(value) < _LARGEST, "a finite number"),
    "positive": (lambda value: 0 < value < _LARGEST, "a finite number above 0"),
    "probability": (lambda value: 0 < value < 1, "above 0 and below 1"),
    "seconds": (lambda value: 0 <= value < _LARGEST or value == math.inf, "0 or more seconds"),
}


def checked(method: Method, name: str, value: Any, reading: Reading) -> Any:
    """The value for one image, as `packed` takes it, but a mask is still at its image's size."""
    if name in method.options:
        return checked_number(name, method.options[name].type, value)
    if method.inputs[name].type == "array":
        return _array(name, method.inputs[name], value)
    if method.inputs[name].type == "mask":
        return read_region(name, value, reading)
    listed = np.zeros(len(method.columns), np.float32)
    listed[concept_indices(name, method.columns, value)] = 1
    return listed if method.inputs[name].type == "chosen" else 1 - listed


def checked_number(name: str, kind: str, value: Any) -> float:
    holds, wanted = _RANGES[kind]
    is_flag = isinstance(value, bool | np.bool_)
    if is_flag != (kind == "flag") or not (is_flag or isinstance(value, Real)):
        raise InputTypeError(f"{name} must be {wanted}, not {value!r:.60}")
    if not holds(value):
        raise InputError(f"{name} must be {wanted}, not {value!r:.60}")
    return float(value)


def stated(method: Method, name: str, value: Any) -> Any:
    """A checked value, as `Explanation.options` holds it."""
    if name in method.options:
        kind = {"count": int, "flag": bool}.get(method.options[name].type, float)
        return None if value is None else kind(value)
    if (listed := {"chosen": 1, "excluded": 0}.get(method.inputs[name].type)) is None:
        return True  # An array would make each stored answer many times larger.
    return tuple(method.columns[index] for index in np.flatnonzero(value == listed))


def packed(method: Method, values: Mapping[str, Any]) -> Tensors:
    """One row of each tensor. An option that the step rule does not use is 0."""
    tensors: Tensors = {
        tensor: np.zeros((1, width), np.float32) for tensor, width in method.option_widths.items()
    }
    for name, option in method.options.items():
        value = values.get(name)
        if option.type == "probability":
            value = LOWEST if value is None else math.log(value / (1 - value))
        tensors[option.tensor][0, option.column] = value or 0
    for name, each in method.inputs.items():
        array = np.full((1, *each.shape), values.get(name, each.default), np.float32)
        tensors[each.tensor] = tensors.get(each.tensor, 1) * array
        if each.type in ("chosen", "excluded") and not tensors[each.tensor].any():
            names = (name for name, other in method.inputs.items() if other.tensor == each.tensor)
            raise InputError(f"{' and '.join(names)} leave no concept to search over")
    return tensors


def is_one_each(method: Method, name: str, value: Any) -> bool:
    """Whether it lists a value for each image: it has an axis more than one value has."""
    if name in method.inputs and method.inputs[name].type in ("chosen", "excluded"):
        is_ordered = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
        return is_ordered and not all(map(_is_name, value))
    has_gaps = isinstance(value, list | tuple) and any(item is None for item in value)
    if name in method.mask_inputs:
        is_empty = isinstance(value, list | tuple) and not value
        return has_gaps or is_empty or _axes(value, picture=2) > 2
    return has_gaps or _axes(value) > (name in method.inputs and len(method.inputs[name].shape))


def _is_name(item: Any) -> bool:
    return isinstance(item, str) or not (item is None or isinstance(item, Iterable))


def _axes(value: Any, picture: int = 0) -> int:
    holds_objects = getattr(value, "dtype", None) == np.dtype(object) and np.ndim(value) > 0
    if isinstance(value, list | tuple | range) or holds_objects:
        return 1 + max((_axes(item, picture) for item in value[:1]), default=0)
    return picture if picture and is_picture(value) else int(getattr(value, "ndim", 0))


def _array(name: str, declared: Input, value: Any) -> NDArray[np.float32]:
    try:
        array = np.asarray(value)
        array = array.astype(np.float32, casting="same_kind")
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputTypeError(f"{name} must be an array of numbers: {error}") from error
    if array.shape != declared.shape:
        raise InputError(f"{name} must have shape {declared.shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return array


def concept_indices(name: str, concepts: tuple[str, ...], value: Any) -> list[int]:
    if not isinstance(value, Iterable):
        raise InputTypeError(f"{name} takes a list of names, not {value!r:.60}")
    position = {concept.casefold(): index for index, concept in enumerate(concepts)}
    indices = []
    for concept in [value] if isinstance(value, str) else value:
        key = str(concept).casefold()
        if key not in position:
            raise unknown_name("concept", concept, concepts)
        indices.append(position[key])
    return indices
