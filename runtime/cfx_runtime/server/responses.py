"""The Open Inference Protocol's metadata and responses, from what the methods declare."""

import json
from typing import Any

import numpy as np
from starlette.responses import Response

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.kinds import KINDS
from cfx_runtime.bundle.declarations import MASK
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.server import tensors
from cfx_runtime.server.models import Model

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
    "error": ("BYTES", ""),
    "method": ("BYTES", ""),
    "options": ("BYTES", ""),
    "source_probability": ("FP32", -1),
}
# The datatype of each tensor, and the shape of a row.
_Types = dict[str, tuple[str, tuple[int, ...]]]
_DATATYPES = {"array": "FP32", "count": "INT64", "flag": "BOOL", "number": "FP32"}


def output_types(manifest: Manifest, method: Method) -> _Types:
    return {
        **{name: (datatype, ()) for name, (datatype, _) in _FIELDS.items()},
        "box": ("INT64", (4,)),
        **KINDS[method.answer].tensor_types(manifest),
        **({MASK: ("FP32", method.outputs[MASK].shape)} if MASK in method.outputs else {}),
        **{name: (_DATATYPES[each.type], each.shape) for name, each in method.own_outputs.items()},
    }


def all_output_types(manifest: Manifest) -> _Types:
    """A client may ask for any of these. Those that its method lacks come as zeros."""
    types = (output_types(manifest, method) for method in manifest.methods.values())
    return {name: kind for each in types for name, kind in each.items()}


def metadata(model: Model) -> dict[str, Any]:
    inputs: _Types = {"image": ("UINT8", model.picture_shape), "target": ("BYTES", ())}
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
        "methods": {name: [*each.inputs] for name, each in model.manifest.methods.items()},
    }


def write_response(
    model: Model,
    method: Method,
    request_id: str | None,
    wanted: dict[str, bool],
    results: list[Explanation],
) -> Response:
    """`wanted` maps the name of each output to whether it goes as binary."""
    outputs, blobs, types = [], [], output_types(model.manifest, method)
    for name, binary in wanted.items():
        if name in types:
            datatype, rows = types[name][0], _rows(model.manifest, method, name, results)
        else:
            datatype, shape = all_output_types(model.manifest)[name]
            rows = [np.zeros(shape)] * len(results)
        tensor = tensors.as_tensor(datatype, rows)
        output: dict[str, Any] = {"name": name, "datatype": datatype, "shape": tensor.shape}
        if binary:
            blobs.append(tensors.to_binary(tensor))
            output["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            output["data"] = tensors.to_json(tensor)
        outputs.append(output)
    fields = {
        "model_name": model.name,
        "model_version": VERSION,
        "id": request_id or "",
        "parameters": {"bundle_id": model.bundle_id},
        "outputs": outputs,
    }
    text = json.dumps(fields, separators=(",", ":")).encode()
    if not blobs:
        return Response(text, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(len(text))}
    return Response(b"".join([text, *blobs]), 200, headers, "application/octet-stream")


def _rows(manifest: Manifest, method: Method, name: str, results: list[Explanation]) -> list[Any]:
    if name == "warnings":
        return ["\n".join(result.warnings) for result in results]
    if name == "options":
        return [json.dumps(result.options) for result in results]
    if name in _FIELDS:
        values = (getattr(result, name) for result in results)
        return [_FIELDS[name][1] if value is None else value for value in values]
    if name == "box":
        return [result.box or (0, 0, 0, 0) for result in results]
    if name == MASK:
        nothing = np.zeros(method.outputs[MASK].shape)
        return [nothing if result.mask is None else result.mask for result in results]
    if name in method.own_outputs:
        blank = np.zeros(method.own_outputs[name].shape)
        return [result.extras.get(name, blank) for result in results]
    return KINDS[method.answer].tensor(manifest, name, results)
