"""A classifier that exists only as an ONNX file, and what the file says about it."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import onnx

from cfx_runtime.errors import InputError, unknown_name
from cfx_training.user_model.classifier import ONLY_PICTURES
from cfx_training.user_model.decisions import OutputKind
from cfx_training.user_model.loading.hubs import loading
from cfx_training.user_model.loading.onnx_metadata import with_metadata
from cfx_training.user_model.loading.structured_outputs import by_name
from cfx_training.user_model.onnx_graphs.dequantising import last_operator
from cfx_training.user_model.onnx_graphs.editing import stated_shape
from cfx_training.user_model.onnx_graphs.ml_operators import without_zip_maps
from cfx_training.user_model.onnx_graphs.modules import OnnxModule, quiet
from cfx_training.user_model.onnx_graphs.standard import (
    check_known_operators,
    image_input,
    output_widths,
    standardised,
)

_OUTPUT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
_CHANNELS = {"rgb": 3, "bgr": 3, "grey": 1, "gray": 1}
_MOST_CHANNELS = 4


def read_onnx(
    path: Path,
    row: tuple[int, ...],
    span: tuple[float, float],
    key: str | int | None,
    widths: Collection[int],
    kind: OutputKind | None = None,
) -> OnnxModule:
    """`row` is the input's shape after the batch axis, and `span` its values for black and white.

    `key` is the name or number of the output that holds the scores, which have one of `widths`.
    """
    with loading(str(path)):
        original = without_zip_maps(onnx.load(path, "protobuf"))
        if _takes_bytes(image_input(original)) and [*map(round, span)] != [0, 255]:
            raise InputError(f"{path.name} takes uint8 pixels; leave out scale, mean and std")
        check_known_operators(original)
        output = _scores_output(original, row, key, widths, kind)
        with quiet():
            return OnnxModule(standardised(original, row, output))


def check_ending(module: OnnxModule, output: OutputKind | None) -> None:
    """Rounding blurs what a model's outputs are, and its last operator does not."""
    ending = last_operator(module.model)
    if ending == "Softmax":
        fitting = ["probabilities"]
    elif ending == "Sigmoid" and module.output_row == (1,):
        fitting = ["probabilities", "label_probabilities"]
    elif ending == "Sigmoid":
        fitting = ["label_probabilities"]
    else:
        return
    if output not in [*fitting, "score"]:
        raise InputError(f'the ONNX model ends in {ending}; set output = "{fitting[0]}"')


def with_stated_keys(path: Path, keys: Mapping[str, Any]) -> dict[str, Any]:
    """A description's `keys`, completed by what the file states. They may not disagree."""
    with loading(str(path)):
        model = onnx.load(path, "protobuf", load_external_data=False)
        port = image_input(model)
    keys = with_metadata(model, keys, path.name)
    row = stated_shape(port)[1:] or (None, None, None)
    first, last = (size is not None and size <= _MOST_CHANNELS for size in (row[0], row[2]))
    layout = keys.get("layout", "nchw") if first == last else "nchw" if first else "nhwc"
    channels, height, width = (row[2], *row[:2]) if layout == "nhwc" else row
    takes = f"{path.name} takes {onnx.helper.printable_type(port.type)}"
    if channels not in (None, 1, 3):
        raise InputError(f"{takes}, and {ONLY_PICTURES}")
    stated = {"layout": layout, "height": height, "width": width}
    if channels and _CHANNELS.get(keys.get("channel_order", "rgb"), channels) != channels:
        stated["channel_order"] = "grey" if channels == 1 else "rgb"
    for key, value in stated.items():
        if value is not None and keys.get(key, value) != value:
            raise InputError(f"{takes}, which does not fit {key} = {keys[key]!r}")
    if _takes_bytes(port) and "std" not in keys:
        stated["scale"] = 255
    return {key: value for key, value in stated.items() if value is not None} | dict(keys)


def _scores_output(
    model: onnx.ModelProto,
    row: tuple[int, ...],
    key: str | int | None,
    widths: Collection[int],
    kind: OutputKind | None,
) -> int:
    """Without a key, the output of floats that has one of `widths` when the model runs."""
    ports = model.graph.output
    floats = {
        port.name: index
        for index, port in enumerate(ports)
        if port.type.tensor_type.elem_type in _OUTPUT_TYPES
    }
    if not floats:
        found = ", ".join(map(onnx.helper.printable_value_info, ports))
        raise InputError(
            f"the ONNX model must give its logits or probabilities as floats, and gives {found}; "
            "export it with that output too"
        )
    if key is not None:
        known = {str(index): index for index in floats.values()} | floats
        if str(key) not in known:
            raise unknown_name("output_key", key, floats)
        return known[str(key)]
    if len(floats) == 1:
        return floats.popitem()[1]
    found_widths = output_widths(model, row, [*floats])
    suitable = [name for name, width in found_widths.items() if width in widths]
    listed = ", ".join(f'"{name}" with {width} values' for name, width in found_widths.items())
    advice = f"set output_key to the one that production reads: {listed}"
    if not suitable:
        raise InputError(f"no output of the ONNX model suits its classes and output; {advice}")
    chosen = suitable[0] if len(suitable) == 1 else by_name(suitable, kind)
    if chosen is None:
        raise InputError(f"several outputs of the ONNX model suit its classes; {advice}")
    return floats[chosen]


def _takes_bytes(port: onnx.ValueInfoProto) -> bool:
    return bool(port.type.tensor_type.elem_type == onnx.TensorProto.UINT8)
