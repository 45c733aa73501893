"""JSON has no NaN, and no arrays."""

import math
from typing import Any

import numpy as np

from cfx_runtime.answers.changes import Change
from cfx_runtime.answers.pngs import from_base64


def strict(value: Any) -> Any:
    """Arrays and tuples become lists, and numbers that are not finite become `None`."""
    if isinstance(value, np.ndarray):
        finite = np.isfinite(value)
        return (value if finite.all() else np.where(finite, value, np.array(None))).tolist()
    if isinstance(value, list | tuple):
        return [*map(strict, value)]
    if isinstance(value, Change):
        return strict(vars(value))
    if isinstance(value, dict):
        return {name: strict(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def unstrict(value: Any, dtype: Any = None) -> Any:
    """Lists become arrays of `dtype`, or tuples without one, and a `None` in them NaN."""
    if isinstance(value, dict):
        return {name: unstrict(item, dtype) for name, item in value.items()}
    if dtype and isinstance(value, str):  # The server's other form of an array.
        return from_base64(value, dtype)
    if not isinstance(value, list):
        return value
    if dtype is np.uint8:  # Pixels. Those of 16 bits show in their values.
        levels = np.array(value, np.uint16)
        return levels if levels.max(initial=0) > 255 else levels.astype(np.uint8)
    if dtype:
        return np.array(value, dtype)
    return tuple(math.nan if item is None else unstrict(item) for item in value)
