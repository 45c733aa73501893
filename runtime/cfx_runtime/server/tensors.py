"""Tensors of the Open Inference Protocol, as JSON and in its binary extension."""

import base64
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.errors import InputError

_NUMBERS = {
    "BOOL": "?",
    "UINT8": "u1",
    "UINT16": "<u2",
    "INT32": "<i4",
    "INT64": "<i8",
    "FP32": "<f4",
    "FP64": "<f8",
}
# What JSON may hold for a datatype, other than whole numbers.
_JSON_TYPES: dict[str, tuple[set[type], str]] = {
    "BYTES": ({str}, "strings"),
    "BOOL": ({bool}, "true or false"),
    "FP32": ({int, float}, "numbers"),
    "FP64": ({int, float}, "numbers"),
}
_LENGTH_BYTES = 4


def from_binary(name: str, datatype: str, shape: list[int], raw: memoryview) -> NDArray[Any]:
    """BYTES elements are `bytes`."""
    count = math.prod(shape)
    if datatype != "BYTES":
        size = count * np.dtype(_NUMBERS[datatype]).itemsize
        if len(raw) != size:
            raise InputError(f"{name} of shape {shape} takes {size} bytes, not {len(raw)}")
        return np.frombuffer(raw, _NUMBERS[datatype]).reshape(shape)
    if len(raw) < count * _LENGTH_BYTES:
        raise InputError(f"{name} must be {count} elements, each after its length in 4 bytes")
    elements, end = np.empty(count, object), 0
    for index in range(count):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(raw[end:start], "little")
        elements[index] = bytes(raw[start:end])
    if end != len(raw):
        raise InputError(f"{name} must be {count} elements, each after its length in 4 bytes")
    return elements.reshape(shape)


def from_json(name: str, datatype: str, shape: list[int], data: object) -> NDArray[Any]:
    """`data` is flat, or nested as `shape` says. BYTES elements are `str`."""
    if not isinstance(data, list):
        raise InputError(f"{name} needs a list in 'data', or the parameter binary_data_size")
    if data and isinstance(data[0], list):
        for length in shape[1:]:
            if not all(isinstance(row, list) and len(row) == length for row in data):
                raise InputError(f"the data of {name} is neither flat nor nested as {shape}")
            data = list(itertools.chain.from_iterable(data))
    if len(data) != math.prod(shape):
        raise InputError(f"{name} of shape {shape} has {math.prod(shape)} values, not {len(data)}")
    # NumPy would round floats and parse text, without a word.
    kinds, wanted = _JSON_TYPES.get(datatype, ({int}, "whole numbers"))
    if set(map(type, data)) - kinds:
        raise InputError(f"the data of {name} must be {wanted}, as its datatype is {datatype}")
    try:
        return np.array(data, _NUMBERS.get(datatype, object)).reshape(shape)
    except OverflowError as error:
        raise InputError(f"{name} holds a value outside the range of {datatype}") from error


def from_base64(name: str, text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("\n", ""), validate=True)
    except ValueError as error:
        raise InputError(f"in JSON, {name} as a file is its content in base64") from error


def to_binary(datatype: str, rows: Sequence[Any]) -> tuple[tuple[int, ...], bytes]:
    """The shape and the content. A row of BYTES is an element, or a list of them."""
    if datatype != "BYTES":
        tensor = np.array(rows, _NUMBERS[datatype])
        return tensor.shape, tensor.tobytes()
    shape: tuple[int, ...] = (len(rows),)
    if type(rows[0]) is list:
        shape, rows = (*shape, len(rows[0])), [*itertools.chain(*rows)]
    parts: list[bytes] = []
    for item in rows:
        raw = item if type(item) is bytes else item.encode(errors="backslashreplace")
        parts += len(raw).to_bytes(_LENGTH_BYTES, "little"), raw
    return shape, b"".join(parts)


def as_tensor(datatype: str, rows: Sequence[Any]) -> NDArray[Any]:
    return np.array(rows, _NUMBERS.get(datatype, object))


def to_json(tensor: NDArray[Any]) -> list[Any]:
    values: list[Any] = tensor.ravel().tolist()
    if tensor.dtype.kind == "f":
        return [value if math.isfinite(value) else None for value in values]
    if tensor.dtype == object:
        return [base64.b64encode(x).decode() if type(x) is bytes else x for x in values]
    return values
