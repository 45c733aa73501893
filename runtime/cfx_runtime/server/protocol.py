"""Requests of the Open Inference Protocol, version 2."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from cfx_runtime.errors import InputError, unknown_name
from cfx_runtime.inputs.targets import Target
from cfx_runtime.server import tensors
from cfx_runtime.server.admission import (
    MAX_BODY_BYTES,
    MAX_JSON_BYTES,
    MAX_JSON_VALUES,
    check_limit,
)
from cfx_runtime.server.questions import Question
from cfx_runtime.server.responses import (
    JSON_LENGTH_HEADER,
    all_output_types,
    answer_types,
    pixel_type,
)
from cfx_runtime.server.served_models import Model

_INPUTS = {"image": ("BYTES",), "target": ("BYTES", "INT64", "INT32")}
FLOAT_ADVICE = "; scale pixels to 0..255, or send the model's own input as FP32, with preprocessed"
_NUMBERS = ("FP32", "FP64", "INT64", "INT32", "UINT8", "BOOL")


@dataclass(frozen=True)
class InferRequest:
    """`outputs` maps the name of each output wanted to whether it goes as binary."""

    id: str | None
    question: Question
    outputs: dict[str, bool]


def read_request(model: Model, body: bytes, json_length: str | None) -> InferRequest:
    fields, binary = split(body, json_length)
    if not isinstance(fields.get("id"), str | None):
        raise InputError("'id' must be a string")
    parameters = dict(parameters_of(fields))
    all_binary = _flag(parameters.pop("binary_data_output", False), "binary_data_output")
    inputs = _inputs(
        model, _named(fields, "inputs"), binary, parameters.get("preprocessed") is True
    )
    images = _pictures("image", inputs["image"])
    each = {name: _values(model, name, inputs[name]) for name in inputs.keys() - _INPUTS.keys()}
    options = _options(model, parameters)
    question = model.question(images, _targets(inputs, len(images)), options, each)
    manifest = question.bundle.manifest
    given = answer_types(model, question)
    asked, outputs = _named(fields, "outputs"), {}
    offered = all_output_types(manifest, question.as_png) | given if asked else given
    for name, output in asked.items():
        if name not in offered:
            raise unknown_name("output", name[:100], offered)
        outputs[name] = _flag(parameters_of(output).get("binary_data", all_binary), "binary_data")
    outputs = outputs or dict.fromkeys(given, all_binary)
    for name in (name for name, binary in outputs.items() if not binary):
        values = len(images) * math.prod(offered[name][1])
        check_limit("values in a JSON answer", values, MAX_JSON_VALUES, "ask for binary or PNG")
    return InferRequest(fields.get("id"), question, outputs)


def split(body: bytes, json_length: str | None) -> tuple[dict[str, Any], memoryview]:
    length = len(body)
    if json_length is not None:
        if not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= length):
            raise InputError(f"{JSON_LENGTH_HEADER} must be 0 to {length}, not {json_length!r}")
        length = int(json_length)
    check_limit("bytes of JSON", length, MAX_JSON_BYTES, "send tensors as binary")
    try:
        fields = json.loads(body[:length])
    except (ValueError, RecursionError) as error:
        raise InputError(f"the request is not JSON: {error}") from error
    if not isinstance(fields, dict):
        raise InputError("the request must be a JSON object with 'inputs'")
    return fields, memoryview(body)[length:]


def _named(fields: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    items = [] if fields.get(key) is None else fields[key]
    if not isinstance(items, list) or not all(
        isinstance(item, dict) and isinstance(item.get("name"), str) for item in items
    ):
        raise InputError(f"{key!r} must be a list of objects, each with a 'name'")
    named = {item["name"]: item for item in items}
    if len(named) < len(items):
        raise InputError(f"{key!r} holds the same name twice")
    return named


def parameters_of(fields: dict[str, Any]) -> dict[str, Any]:
    parameters = fields.get("parameters")
    if not isinstance(parameters, dict | None):
        raise InputError("'parameters' must be an object")
    return parameters or {}


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false")
    return value


def _inputs(
    model: Model, given: dict[str, dict[str, Any]], binary: memoryview, preprocessed: bool
) -> dict[str, NDArray[Any]]:
    inputs = {}
    for name, fields in given.items():
        if name not in _INPUTS and name not in model.manifest.option_names:
            raise unknown_name("input", name[:100], [*_INPUTS, *model.manifest.option_names])
        datatypes = _INPUTS.get(name, ("BYTES",) if name in model.name_lists else _NUMBERS)
        if name == "image":
            datatypes = (pixel_type(model.manifest), *datatypes, *["FP32"] * preprocessed)
        datatypes += ("BYTES",) * (name in model.masks)
        datatype = fields.get("datatype")
        if datatype not in datatypes:
            advice = FLOAT_ADVICE * (name == "image")
            raise InputError(f"the datatype of {name} must be {' or '.join(datatypes)}{advice}")
        shape = _shape(name, datatype, fields.get("shape"))
        model.check_count(shape[0])
        size = parameters_of(fields).get("binary_data_size")
        if size is None:
            inputs[name] = tensors.from_json(name, datatype, shape, fields.get("data"))
        elif type(size) is int and 0 <= size <= len(binary):
            inputs[name] = tensors.from_binary(name, datatype, shape, binary[:size])
            binary = binary[size:]
        else:
            raise InputError(f"binary_data_size of {name} must be 0 to {len(binary)}, what is left")
    if "image" not in inputs:
        raise InputError("the input 'image' is missing")
    if binary:
        raise InputError(f"{len(binary)} bytes after the JSON belong to no input")
    return inputs


def _shape(name: str, datatype: str, shape: object) -> list[int]:
    if not isinstance(shape, list) or not all(type(n) is int and 0 < n < 1 << 31 for n in shape):
        raise InputError(f"the shape of {name} must be a list of whole numbers above 0")
    if name not in _INPUTS:
        if not 0 < len(shape) < 9:
            raise InputError(f"{name} has a row for each image, or one for all, not {shape[:9]}")
        check_limit(f"values of {name}", math.prod(shape), MAX_BODY_BYTES // 8)
        return shape
    are_pixels = datatype in ("UINT8", "UINT16", "FP32")
    if are_pixels and len(shape) not in (3, 4):
        raise InputError(f"{datatype} images have shape [N, H, W] or [N, H, W, C], not {shape[:9]}")
    if not are_pixels and not (shape and shape[1:] in ([], [1])):
        raise InputError(f"{name} as {datatype} has shape [N] or [N, 1], not {shape[:9]}")
    return shape


def _pictures(name: str, tensor: NDArray[Any]) -> Sequence[bytes] | NDArray[Any]:
    if tensor.dtype != object:
        return tensor
    return [tensors.from_base64(name, x) if isinstance(x, str) else x for x in tensor.flat]


def _targets(inputs: dict[str, NDArray[Any]], count: int) -> list[Target]:
    given = inputs["target"].ravel().tolist() if "target" in inputs else [None]
    if len(given) not in (1, count):
        raise InputError(f"got {len(given)} targets for {count} images; pass one, or one each")
    return [*map(_decoded, given)] * (count // len(given))


def _values(model: Model, name: str, tensor: NDArray[Any]) -> list[Any]:
    """A value for each row. Lists of names are padded with empty ones."""
    if name in model.masks:
        if tensor.ndim != 3 and not (tensor.dtype == object and tensor.size == len(tensor)):
            raise InputError(f"{name} has shape [N, H, W], or [N] as BYTES, not {[*tensor.shape]}")
        return [None if not len(item) else item for item in _pictures(name, tensor)]
    if name in model.name_lists:
        rows = tensor.reshape(len(tensor), -1)
        return [[_decoded(item) for item in row if item] or None for row in rows]
    is_array = any(name in method.inputs for method in model.manifest.methods.values())
    return list(tensor) if is_array or tensor.size > len(tensor) else tensor.ravel().tolist()


def _decoded(item: Any) -> Any:
    return item.decode(errors="replace") if isinstance(item, bytes) else item


def _options(model: Model, parameters: dict[str, Any]) -> dict[str, Any]:
    # Triton's clients have arguments for these two. All requests here have one priority.
    parameters.pop("priority", None)
    if microseconds := parameters.pop("timeout", None):
        if type(microseconds) is not int or not 0 < microseconds < 1 << 64:
            raise InputError("timeout must be a whole number of microseconds")
        if parameters.setdefault("time_limit", microseconds / 1e6) != microseconds / 1e6:
            raise InputError("timeout and time_limit set the same limit; pass one of them")
    for name in model.name_lists:
        # The protocol's parameters are scalars, so typed clients cannot send a list as such.
        text = parameters.get(name)
        if isinstance(text, str) and text.startswith("["):
            try:
                parameters[name] = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{name} is not a JSON list of names: {error}") from error
    return parameters
