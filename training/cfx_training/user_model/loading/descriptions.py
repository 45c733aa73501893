"""The user's own model, as a TOML file describes it. docs/classifiers.md lists the keys."""

import copy
import logging
import math
import pkgutil
import re
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import ImageColor
from torch import nn

from cfx_runtime.bundle import records
from cfx_runtime.datasets.csv_files import read_text
from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.inputs.aspects import Rounding
from cfx_runtime.inputs.images import Transparency
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.profiles import Handling
from cfx_runtime.inputs.resizing import Interpolation, Resizer
from cfx_training.user_model.classifier import ONLY_PICTURES, Classifier, Normalised
from cfx_training.user_model.decisions import Decision, OutputKind, score_widths
from cfx_training.user_model.loading.checkpoints import load_weights
from cfx_training.user_model.loading.hubs import loading
from cfx_training.user_model.loading.onnx_models import check_ending, read_onnx, with_stated_keys
from cfx_training.user_model.loading.weight_digests import file_digests

log = logging.getLogger(__name__)

_KEYWORDS = (
    "resizer",
    "interpolation",
    "channel_order",
    "layout",
    "output",
    "colour_profiles",
    "exif",
    "transparency",
    "aspect",
    "rounding",
)


@dataclass(frozen=True)
class Description:
    height: int
    width: int
    classes: tuple[str | int, ...]
    factory: Any = None
    arguments: dict[str, Any] = field(default_factory=dict)
    weights: str | None = None
    weights_key: str | None = None
    onnx: str | None = None
    resize: int | tuple[int, int] | None = None
    aspect: Literal["stretch", "crop", "pad"] | None = None
    pad_colour: tuple[int, int, int] | int | str | None = None
    rounding: Rounding | None = None
    resizer: Resizer | None = None
    interpolation: Interpolation = "bilinear"
    antialias: bool | None = None
    colour_profiles: Handling | None = None
    exif: Handling | None = None
    transparency: Transparency | None = None
    preprocessed: bool | None = None
    scale: float = 1.0
    mean: tuple[float, ...] | float = 0.0
    std: tuple[float, ...] | float = 1.0
    channel_order: Literal["rgb", "bgr", "grey", "gray"] = "rgb"
    layout: Literal["nchw", "nhwc"] = "nchw"
    split: str | None = None
    output: OutputKind | None = None
    output_key: str | int | None = None
    threshold: float | tuple[float, ...] = 0.5


def toml_classifier(path: Path) -> Classifier:
    try:
        fields = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    return described_classifier(fields, path.parent, path.name)


def described_classifier(fields: Mapping[str, Any], folder: Path, where: str) -> Classifier:
    """Paths and the factory's module are looked up from `folder`."""
    plain = {key.lower(): list(v) if isinstance(v, tuple) else v for key, v in fields.items()}
    plain |= {key: str(plain[key]).strip().lower() for key in _KEYWORDS if key in plain}
    if plain.get("channel_order") in ("rgba", "bgra", "cmyk"):
        raise InputError(f"{where}: {ONLY_PICTURES}")
    file = plain.get("onnx")
    if isinstance(file, str):
        plain = with_stated_keys(_existing(folder / file, where), plain)
    model = records.parse(Description, plain, where)
    channels: Literal[1, 3] = 3 if model.channel_order in ("rgb", "bgr") else 1
    mean, std, thresholds = (
        x if isinstance(x, tuple) else (x,) for x in (model.mean, model.std, model.threshold)
    )
    is_score, limit = model.output == "score", plain.get("threshold")
    for holds, problem in (
        (max(len(mean), len(std)) <= 3, f"mean or std has over 3 values, and {ONLY_PICTURES}"),
        ({len(mean), len(std)} <= {1, channels}, f"mean and std need {channels} values, or one"),
        (min(std, default=0) > 0, "std must be above 0"),
        (model.scale >= 1, "scale is the value of white before the mean is taken off: 1 or 255"),
        (
            is_score or all(0 < x < 1 for x in thresholds),
            'threshold is a probability above 0 and below 1; for a raw limit, set output = "score"',
        ),
        (
            not is_score or (isinstance(limit, int | float) and math.isfinite(limit)),
            'output = "score" needs a threshold: the number above which the second class wins',
        ),
        (model.pad_colour is None or model.aspect == "pad", 'pad_colour needs aspect = "pad"'),
        (
            not (model.aspect and isinstance(model.resize, int)),
            f"resize = {model.resize} keeps the proportions by itself; with aspect, give resize as "
            "[height, width], or leave it out",
        ),
    ):
        if not holds:
            raise InputError(f"{where}: {problem}")
    preprocessing = _preprocessing(model, channels)
    network = Normalised(
        _module(model, folder, where),
        mean,
        std,
        model.scale,
        bgr=model.channel_order == "bgr",
        channels_last=model.layout == "nhwc",
        output_key=None if model.onnx or model.output_key is None else str(model.output_key),
    )
    return Classifier(
        network,
        preprocessing,
        tuple(map(str, model.classes)),
        Decision(model.output or "logits", model.threshold),
        model.split,
        output_stated=model.output is not None,
        arrays_preprocessed=model.preprocessed,
        weight_digests=file_digests(folder, model.onnx, model.weights),
    )


def _preprocessing(model: Description, channels: Literal[1, 3]) -> Preprocessing:
    antialias = model.resizer != "opencv" if model.antialias is None else model.antialias
    if model.resizer is None and not antialias and model.interpolation in ("bicubic", "nearest"):
        raise InputError(
            f"without antialiasing, Pillow, torch and OpenCV each have their own "
            f'{model.interpolation} resize; set resizer to production\'s: "pillow", "torch" or '
            '"opencv"'
        )
    size = model.height, model.width, channels
    aspect = None if model.aspect == "stretch" else model.aspect
    rounding = model.rounding
    if aspect and not (model.resizer in (None, "pillow") and antialias):
        rounding = rounding or "down"  # Code that slices or pads an array divides with //.
    return Preprocessing(
        *size,
        model.resize,
        model.interpolation,
        antialias,
        model.resizer or "pillow",
        colour_profiles=model.colour_profiles,
        exif=model.exif,
        transparency=model.transparency,
        aspect=aspect,
        pad_colour=_colour(model.pad_colour or 0) if aspect == "pad" else None,
        rounding=rounding,
    )


def _colour(given: tuple[int, int, int] | int | str) -> tuple[int, int, int]:
    problem = f"pad_colour is a level from 0 to 255, three for RGB, or a colour's name, not {given}"
    try:
        levels = ImageColor.getrgb(given) if isinstance(given, str) else given
    except ValueError as error:
        raise InputError(problem) from error
    red, green, blue, *_ = (levels,) * 3 if isinstance(levels, int) else levels
    if min(red, green, blue) < 0 or max(red, green, blue) > 255:
        raise InputError(problem)
    return red, green, blue


def call_factory(factory: object, arguments: Mapping[str, Any], folder: Path) -> nn.Module:
    """The module that `package.module:factory` makes, or a copy of one that is given."""
    is_module = isinstance(factory, nn.Module)
    module = copy.deepcopy(factory) if is_module else _built(str(factory), arguments, folder)
    if not isinstance(module, nn.Module):
        raise InputError(f"{factory} must return an nn.Module, not {type(module).__name__}")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError("TorchScript cannot be traced; give the plain module, or an ONNX file")
    return _uncompiled(module).cpu()


def _uncompiled(module: nn.Module) -> nn.Module:
    """cfx traces the model itself, so it takes off what `torch.compile` put around any part."""
    module = getattr(module, "_orig_mod", module)
    for name, part in list(module.named_children()):
        setattr(module, name, _uncompiled(part))
    return module


def _built(factory: str, arguments: Mapping[str, Any], folder: Path) -> object:
    name = re.split("[.:]", factory)[0]
    beside = PathFinder.find_spec(name, [str(folder.resolve())])
    loaded = getattr(sys.modules.get(name), "__file__", None)
    if beside and beside.origin and loaded and Path(loaded).resolve() != Path(beside.origin):
        raise InputError(f"{name!r} is already imported from {loaded}; rename {beside.origin}")
    places = [str(folder.resolve()), str(Path.cwd())]
    sys.path[:0] = places
    try:
        with loading(factory):
            return pkgutil.resolve_name(factory)(**arguments)
    finally:
        for place in places:
            sys.path.remove(place)


def _module(model: Description, folder: Path, where: str) -> nn.Module:
    if (model.factory is None) == (model.onnx is None) or (model.onnx and model.weights):
        raise InputError(f"{where} needs either 'factory', with any 'weights', or 'onnx'")
    if model.onnx is not None:
        return _onnx_module(model, folder / model.onnx)
    module = call_factory(model.factory, model.arguments, folder)
    if model.weights is not None:
        load_weights(module, _existing(folder / model.weights, where), model.weights_key)
    return module


def _onnx_module(model: Description, path: Path) -> nn.Module:
    size, channels = (model.height, model.width), 3 if model.channel_order in ("rgb", "bgr") else 1
    row = (*size, channels) if model.layout == "nhwc" else (channels, *size)
    mean, std = torch.tensor(model.mean), torch.tensor(model.std)
    span = float((-mean / std).min()), float(((model.scale - mean) / std).max())
    widths = score_widths(model.output, len(model.classes))
    module = read_onnx(path, row, span, model.output_key, widths, model.output)
    check_ending(module, model.output)
    return module


def _existing(path: Path, where: str) -> Path:
    if not path.is_file():
        raise MissingFileError(f"{where}: there is no file {path}")
    return path
