"""Requests of KServe's protocol v1: `{"instances": [...], "parameters": {...}}`."""

import contextlib
import math
from typing import Any

from numpy.typing import NDArray

from cfx_runtime.errors import InputError, check_known
from cfx_runtime.server import protocol, tensors
from cfx_runtime.server.admission import MAX_JSON_VALUES, check_limit
from cfx_runtime.server.questions import Question
from cfx_runtime.server.responses import pixel_type
from cfx_runtime.server.served_models import Model

_KEYS = ("instances", "parameters")
# KServe's own samples use all three.
_IMAGE_KEYS = ("image", "image_bytes", "data")
_MOST_AXES = 8


def read_instances(model: Model, body: bytes, with_pictures: bool) -> Question:
    fields, _ = protocol.split(body, None)
    check_known("key", (key[:100] for key in fields), _KEYS)
    listed = fields.get("instances")
    if not (isinstance(listed, list) and listed):
        raise InputError("'instances' must be a list of one image or more")
    model.check_count(len(listed))
    options = dict(protocol.parameters_of(fields))
    target = options.pop("target", None)
    pixels = pixel_type(model.manifest)
    datatypes = (pixels, "FP32") if options.get("preprocessed") is True else (pixels,)
    images, owns = [], []
    for index, instance in enumerate(listed):
        is_whole = isinstance(instance, dict) and "b64" not in instance
        own = dict(instance) if is_whole else {"image": instance}
        image = own.pop(next((key for key in _IMAGE_KEYS if key in own), "image"), None)
        images.append(_picture(f"instance {index}", image, datatypes))
        owns.append(own)
    targets = [own.pop("target", target) for own in owns]
    each = {
        name: [_value(model, name, own.get(name)) for own in owns]
        for name in {name for own in owns for name in own if own[name] is not None}
    }
    question = model.question(images, targets, options, each)
    if with_pictures and question.request.method.answer == "image" and not question.as_png:
        values = len(images) * math.prod(question.preprocessing.framed_shape)
        check_limit("values in a JSON answer", values, MAX_JSON_VALUES, "set pictures to 'png'")
    return question


def _value(model: Model, name: str, value: Any) -> Any:
    if name in model.masks and value is not None:
        return _picture(name, value, ("BOOL", "UINT8"))
    if isinstance(value, list) and name not in model.name_lists:
        return _array(name[:100], value, ("FP32",))
    return value


def _picture(name: str, value: Any, datatypes: tuple[str, ...]) -> bytes | NDArray[Any]:
    text = value.get("b64") if isinstance(value, dict) else value
    if isinstance(text, str):
        return tensors.from_base64(name, text)
    if not isinstance(value, list):
        raise InputError(f'{name} must be nested lists of pixels, or a file as {{"b64": "..."}}')
    return _array(name, value, datatypes)


def _array(name: str, data: list[Any], datatypes: tuple[str, ...]) -> NDArray[Any]:
    """In the first of the datatypes that holds it."""
    shape, first = list[int](), data
    while isinstance(first, list) and first and len(shape) < _MOST_AXES:
        shape.append(len(first))
        first = first[0]
    for datatype in datatypes[:-1]:
        with contextlib.suppress(InputError):
            return tensors.from_json(name, datatype, shape, data)
    try:
        return tensors.from_json(name, datatypes[-1], shape, data)
    except InputError as error:
        advice = protocol.FLOAT_ADVICE * (datatypes == ("UINT8",) and isinstance(first, float))
        raise InputError(f"{error}{advice}") from error
