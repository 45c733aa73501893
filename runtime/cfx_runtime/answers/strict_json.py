"""JSON has no NaN, and no arrays."""

import math
from typing import Any

import numpy as np


def strict(value: Any) -> Any:
    """Arrays and tuples become lists, and numbers that are not finite become `None`."""
    if isinstance(value, np.ndarray):
        finite = np.isfinite(value)
        return (value if finite.all() else np.where(finite, value, np.array(None))).tolist()
    if isinstance(value, list | tuple):
        return [*map(strict, value)]
    if isinstance(value, dict):
        return {name: strict(item) for name, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
