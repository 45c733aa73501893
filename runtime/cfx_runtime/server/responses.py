"""Metadata and responses, from what the methods declare."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from starlette.responses import Response

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.pngs import as_base64, as_png
from cfx_runtime.answers.strict_json import strict
from cfx_runtime.bundle.declarations import MAPS, MASK, SEEN, UNGROUNDED
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.server import tensors
from cfx_runtime.server.admission import MAX_JSON_VALUES, check_limit
from cfx_runtime.server.questions import Question, Row
from cfx_runtime.server.served_models import Model

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
VERSION = "1"

# Fields of `Explanation`: the datatype, and what stands for `None`.
_FIELDS = {
    "status": ("BYTES", ""),
    "source": ("BYTES", ""),
    "target": ("BYTES", ""),
    "source_index": ("INT64", -1),
    "target_index": ("INT64", -1),
    "probability": ("FP32", 0),
    "steps": ("INT64", 0),
    "distance": ("FP32", 0),
    "warnings": ("BYTES", ""),
    "warning_codes": ("BYTES", ""),
    "error": ("BYTES", ""),
    "method": ("BYTES", ""),
    "options": ("BYTES", ""),
    "source_probability": ("FP32", -1),
}
# The datatype of each tensor, and the shape of a row.
_Types = dict[str, tuple[str, tuple[int, ...]]]
_FIELD_TYPES: _Types = {name: (datatype, ()) for name, (datatype, _) in _FIELDS.items()}
_DATATYPES = {"array": "FP32", "count": "INT64", "flag": "BOOL", "number": "FP32"}
# The fields that `pictures="png"` sends as files.
_PICTURES = ("image", MASK)

_field_values = attrgetter(*_FIELDS)
compact_json = json.JSONEncoder(separators=(",", ":")).encode


def pixel_type(manifest: Manifest) -> str:
    return f"UINT{manifest.preprocessing.bits}"


def output_types(manifest: Manifest, method: Method, as_files: bool = False) -> _Types:
    framed = manifest.preprocessing.framed_shape[:2]
    types: _Types = {
        **_FIELD_TYPES,
        "box": ("INT64", (4,)),
        **({"changes": ("BYTES", ())} if method.patches or method.added_column else {}),
        **_types_of_the_answer(manifest, method),
        **({MASK: ("FP32", framed)} if MASK in method.outputs else {}),
        **{name: (_DATATYPES[each.type], each.shape) for name, each in method.own_outputs.items()},
    }
    if not as_files:
        return types
    files: _Types = dict.fromkeys(_PICTURES, ("BYTES", ())) | {MAPS: ("BYTES", (-1,))}
    return types | {name: files[name] for name in files.keys() & types.keys()}


def answer_types(model: Model, question: Question) -> _Types:
    """The outputs of the question's own method."""
    key = question.request.method_name, question.bundle is model.bundle, question.as_png
    if key not in model.output_types:
        about = question.bundle.manifest, question.request.method, question.as_png
        model.output_types[key] = output_types(*about)
    return model.output_types[key]


def _types_of_the_answer(manifest: Manifest, method: Method) -> _Types:
    names, numbers = ("BYTES", (-1,)), ("FP32", (-1,))
    types: _Types = {"concepts": names, "weights": numbers} if method.columns else {}
    if method.answer == "image":
        return {"image": (pixel_type(manifest), manifest.preprocessing.framed_shape), **types}
    if manifest.shares:
        types |= {SEEN: names, "strengths": numbers, UNGROUNDED: names}
    if any(each.locate for each in manifest.methods.values()):
        types |= {"mapped": names, MAPS: ("FP32", (-1, *manifest.preprocessing.shape[:2]))}
    return types


def all_output_types(manifest: Manifest, as_files: bool = False) -> _Types:
    """A client may ask for any of these. Those that its method lacks come empty, or as zeros."""
    types = (output_types(manifest, method, as_files) for method in manifest.methods.values())
    return {name: kind for each in types for name, kind in each.items()}


def metadata(model: Model) -> dict[str, Any]:
    inputs: _Types = {"image": (pixel_type(model.manifest), model.picture_shape)}
    inputs["target"] = "BYTES", ()
    outputs = all_output_types(model.manifest)
    for method in model.manifest.methods.values():
        inputs |= {
            name: ("FP32", x.shape) for name, x in method.inputs.items() if x.type == "array"
        }
        inputs |= dict.fromkeys(method.mask_inputs, ("BOOL", (-1, -1)))
    return {
        "name": model.name,
        "versions": [VERSION],
        "platform": "cfx",
        **{
            key: [
                {"name": name, "datatype": datatype, "shape": [-1, *shape]}
                for name, (datatype, shape) in types.items()
            ]
            for key, types in (("inputs", inputs), ("outputs", outputs))
        },
        "parameters": {"bundle_id": model.bundle_id, "device": model.explainer.device},
        "classes": model.manifest.classes,
        "multi_label": model.manifest.multi_label,
        "default_method": model.manifest.default_method,
        "methods": {name: _taken(each) for name, each in model.manifest.methods.items()},
    }


def _taken(method: Method) -> list[str]:
    """The inputs and options of a method under its default rule."""
    return [
        *method.inputs,
        *method.rules[method.default_rule].defaults,
        *([MAPS] if method.locate else []),
    ]


def write_response(
    model: Model,
    question: Question,
    request_id: str | None,
    wanted: dict[str, bool],
    results: list[Explanation],
) -> Response:
    """`wanted` maps the name of each output to whether it goes as binary."""
    outputs, blobs, columns = [], [], _field_columns(results)
    for name, binary in wanted.items():
        if name in columns:
            datatype, rows = _FIELDS[name][0], columns[name]
        else:
            datatype, rows = _column(model, question, name, results)
        if binary:
            shape, blob = tensors.to_binary(datatype, rows)
            outputs.append(_binary_output(name, datatype, shape, len(blob)))
            blobs.append(blob)
        else:
            tensor = tensors.as_tensor(datatype, rows)
            check_limit("values in a JSON answer", tensor.size, MAX_JSON_VALUES, "ask for binary")
            output = {"name": name, "datatype": datatype, "shape": tensor.shape}
            outputs.append(compact_json(output | {"data": tensors.to_json(tensor)}))
    text = (
        f'{{"model_name":{compact_json(model.name)},"model_version":"{VERSION}",'
        f'"id":{compact_json(request_id or "")},"parameters":{{"bundle_id":"{model.bundle_id}"}},'
        f'"outputs":[{",".join(outputs)}]}}'
    ).encode()
    if not blobs:
        return Response(text, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(len(text))}
    return Response(b"".join([text, *blobs]), 200, headers, "application/octet-stream")


@lru_cache(1024)
def _binary_output(name: str, datatype: str, shape: tuple[int, ...], size: int) -> str:
    """Few of these differ, and writing them anew would be the largest cost of a small answer."""
    output = {"name": name, "datatype": datatype, "shape": shape}
    return compact_json(output | {"parameters": {"binary_data_size": size}})


def as_dict(result: Explanation, question: Question) -> dict[str, Any]:
    """`to_dict()`, with its pictures in the form that was asked for."""
    if not question.as_png:
        return result.to_dict()
    files = {x: as_base64(array) for x in _PICTURES if (array := getattr(result, x)) is not None}
    nothing: dict[str, Any] = dict.fromkeys(files)
    maps = {name: as_base64(each) for name, each in result.maps.items()}
    return replace(result, maps={}, **nothing).to_dict() | files | {MAPS: maps}


def explanations(question: Question, results: list[Explanation]) -> dict[str, Any]:
    if not question.as_png:  # How many maps there are is known only now.
        values = sum(each.size for result in results for each in result.maps.values())
        check_limit("values in a JSON answer", values, MAX_JSON_VALUES, "set pictures to 'png'")
    return {"explanations": [as_dict(result, question) for result in results]}


def predictions(model: Model, question: Question, rows: list[Row]) -> dict[str, Any]:
    probabilities = model.forward(model.manifest.predict, rows, "probabilities")
    warnings = [row.view.warnings for row in rows]
    fields = {"predictions": strict(probabilities)}
    if any(warnings):
        fields["warnings"] = [[each.message for each in row] for row in warnings]
        fields["warning_codes"] = [[each.code for each in row] for row in warnings]
    return fields


def _field_columns(results: list[Explanation]) -> dict[str, Sequence[Any]]:
    columns: dict[str, Sequence[Any]] = {}
    for name, values in zip(_FIELDS, zip(*map(_field_values, results), strict=True), strict=True):
        absent = _FIELDS[name][1]
        columns[name] = [absent if x is None else x for x in values] if None in values else values
    for name in ("warnings", "warning_codes"):
        columns[name] = [*map("\n".join, columns[name])]
    columns["options"] = [*map(json.dumps, columns["options"])]
    return columns


def _column(
    model: Model, question: Question, name: str, results: list[Explanation]
) -> tuple[str, Sequence[Any]]:
    """The datatype and the rows of an output that is not among `_FIELDS`."""
    if question.as_png and name in _PICTURES:
        pictures = (getattr(result, name) for result in results)
        return "BYTES", [b"" if x is None else as_png(x) for x in pictures]
    if question.as_png and name == MAPS:
        files = [[*map(as_png, result.maps.values())] for result in results]
        return "BYTES", _padded(files, b"")
    manifest, method = question.bundle.manifest, question.request.method
    types = answer_types(model, question)
    if name in types:
        return types[name][0], _rows(manifest, method, name, results)
    datatype, shape = all_output_types(manifest)[name]
    if datatype == "BYTES":
        return datatype, [[] if shape else ""] * len(results)
    return datatype, [np.zeros([max(size, 0) for size in shape])] * len(results)


def _rows(manifest: Manifest, method: Method, name: str, results: list[Explanation]) -> list[Any]:
    if name == "changes":
        return [compact_json(strict(result.changes)) for result in results]
    if name == "box":
        return [result.box or (0, 0, 0, 0) for result in results]
    if name in _PICTURES:
        shape = manifest.preprocessing.framed_shape
        nothing = np.zeros(shape[:2] if name == MASK else shape, np.uint8)
        return [nothing if (x := getattr(result, name)) is None else x for result in results]
    if name in method.own_outputs:
        blank = np.zeros(method.own_outputs[name].shape)
        return [result.extras.get(name, blank) for result in results]
    if name == MAPS:
        blank = np.zeros(manifest.preprocessing.shape[:2], np.float32)
        rows = _padded([[*result.maps.values()] for result in results], blank)
        return [np.reshape(row, (len(row), *blank.shape)) for row in rows]
    if name in (UNGROUNDED, "mapped"):
        return _padded([[*r.maps] if name == "mapped" else r.ungrounded for r in results], "")
    pairs = [r.seen if name in (SEEN, "strengths") else r.concepts for r in results]
    part = int(name in ("weights", "strengths"))
    return [[pair[part] for pair in row] for row in _padded(pairs, ("", 0.0))]


def _padded(rows: Sequence[Sequence[Any]], blank: Any) -> list[list[Any]]:
    width = max(map(len, rows))
    return [[*row, *[blank] * (width - len(row))] for row in rows]
