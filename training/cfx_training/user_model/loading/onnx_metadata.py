"""What an ONNX file's metadata says of its classes and its pixels."""

import ast
import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from cfx_runtime.errors import InputError
from cfx_training.user_model.classifier import ONLY_PICTURES
from cfx_training.user_model.onnx_graphs.dequantising import last_operator
from cfx_training.user_model.onnx_graphs.editing import stated_shape
from cfx_training.user_model.onnx_graphs.ml_operators import class_labels
from cfx_training.user_model.onnx_graphs.standard import image_input

_NAME_KEYS = ("names", "classes", "class_names", "labels", "class_labels", "id2label")
# ONNX's own keys, from its document on metadata. They and their values may be in any case.
_FORMAT, _RANGE = "Image.BitmapPixelFormat", "Image.NominalPixelRange"
_ORDERS = {"rgb8": "rgb", "bgr8": "bgr", "gray8": "grey"}
_UNSCALED = {"scale": 1, "mean": 0, "std": 1}
_RANGES: dict[str, dict[str, float]] = {
    "nominalrange_0_255": {"scale": 255},
    "nominalrange_16_235": {"scale": 219, "mean": -16},
    "normalized_0_1": {"scale": 1},
    "normalized_1_1": {"mean": 0.5, "std": 0.5},
}
# Some code divides by 128 where other code divides by 127.5.
_RANGE_TOLERANCE = 0.01


def with_metadata(model: onnx.ModelProto, keys: Mapping[str, Any], file: str) -> dict[str, Any]:
    """A description's `keys`, completed by the metadata. They may not disagree."""
    metadata = {entry.key.lower(): entry.value.strip() for entry in model.metadata_props}
    stated: dict[str, Any] = {}
    listed = (_names(metadata[key]) for key in _NAME_KEYS if key in metadata)
    if names := next(filter(None, listed), None) or class_labels(model):
        stated["classes"] = names
        if isinstance(keys.get("classes"), list):
            _check_order(keys["classes"], names, file)
    if pixel_format := metadata.get(_FORMAT.lower()):
        claim = f"{file} has {_FORMAT} = {pixel_format} in its metadata"
        if (order := _ORDERS.get(pixel_format.lower())) is None:
            raise InputError(f"{claim}, and {ONLY_PICTURES}")
        if keys.get("channel_order", order).replace("gray", "grey") != order:
            raise _contradiction(claim, "channel_order")
        stated["channel_order"] = order
    if pixel_range := metadata.get(_RANGE.lower()):
        claim = f"{file} has {_RANGE} = {pixel_range} in its metadata"
        stated |= _scaling(_RANGES.get(pixel_range.lower()), keys, claim)
    if "ultralytics" in f"{metadata.get('author')} {metadata.get('description')}".lower():
        stated |= _ultralytics(model, metadata, keys, file)
    return stated | dict(keys)


def _ultralytics(
    model: onnx.ModelProto, metadata: Mapping[str, str], keys: Mapping[str, Any], file: str
) -> dict[str, Any]:
    """Its predictor resizes the shorter side with Pillow, and crops the centre."""
    if metadata.get("task", "classify") != "classify":
        raise InputError(
            f"{file} is an Ultralytics model for the task {metadata['task']}, and cfx explains "
            "classifiers alone"
        )
    stated: dict[str, Any] = (
        {"output": "probabilities"} if last_operator(model) == "Softmax" else {}
    )
    fixed = [side for side in stated_shape(image_input(model))[2:] if side]
    sides = fixed or [int(side) for side in re.findall(r"\d+", metadata.get("imgsz", ""))]
    if sides:
        stated |= {"height": sides[0], "width": sides[-1]}
    if "resize" in keys or "aspect" in keys:
        return stated
    height, width = ((stated | dict(keys)).get(key) for key in ("height", "width"))
    if height != width:
        raise InputError(
            f"{file} is an Ultralytics classifier whose input is not square, so it does not tell "
            'how production resizes; set aspect to "stretch" or "crop", or give resize'
        )
    return stated | {"resize": height}


def _names(text: str) -> list[str]:
    """From a list or a table by index, in JSON or Python, or from lines or commas."""
    value: Any = text.split("\n" if "\n" in text else ",")
    for parse in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError, TypeError):
            value = parse(text)
    if isinstance(value, dict):
        by_index = {str(index): name for index, name in value.items()}
        value = [by_index.get(str(index)) for index in range(len(value))]
    is_list = isinstance(value, list | tuple) and all(isinstance(x, str | int) for x in value)
    return [str(name).strip() for name in value] if is_list and text else []


def _check_order(given: Sequence[object], names: Sequence[str], file: str) -> None:
    """Classes may be renamed, but may not take each other's names."""
    ours, theirs = ([str(x).strip().casefold() for x in each] for each in (given, names))
    shared = {*ours} & {*theirs}
    moved = [(a, b) for a, b in zip(ours, theirs, strict=False) if a != b and {a, b} <= shared]
    if moved and Counter(a for a, _ in moved) == Counter(b for _, b in moved):
        raise InputError(
            f"classes are in another order than in the metadata of {file}, which has "
            f"{', '.join(names):.200}; leave classes out, or list them in that order"
        )


def _scaling(
    stated: Mapping[str, float] | None, keys: Mapping[str, Any], claim: str
) -> Mapping[str, float]:
    """The keys to add. Any that the description has must give black and white the same values."""
    if stated is None:
        raise InputError(f"{claim}, which is not one of ONNX's ranges")
    if keys.keys().isdisjoint(_UNSCALED):
        return stated
    ours, theirs = _black_and_white(keys), _black_and_white(stated)
    if not np.allclose(ours, theirs, rtol=0, atol=_RANGE_TOLERANCE):
        raise _contradiction(claim, "scale, mean and std")
    return {}


def _black_and_white(keys: Mapping[str, Any]) -> NDArray[np.float64]:
    """What the model is given for each, [2, channels]. NaN where the keys make no sense."""
    with suppress(TypeError, ValueError), np.errstate(all="ignore"):
        scale, mean, std = (np.array(keys.get(k, x), float) for k, x in _UNSCALED.items())
        return np.asarray((np.array([[0], [1]]) * scale - mean) / std)
    return np.array(math.nan)


def _contradiction(claim: str, keys: str) -> InputError:
    return InputError(
        f"{claim}, which the description contradicts; leave out {keys} or, if the file is wrong, "
        "delete that entry from it"
    )
