"""Find a model's weights in a checkpoint, wherever its trainer put them, without running code."""

import logging
import pickle
import re
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cfx_runtime.errors import InputError
from cfx_training.classifiers.hubs import loading

log = logging.getLogger(__name__)

# What torch.compile and DataParallel add to a name.
_WRAPPERS = ("_orig_mod", "module")
# Where a checkpoint holds several sets of weights, the first of these is the model's.
_USUAL_PLACES = ("state_dict", "model", "model_state_dict")
# What a training wrapper keeps beside the model, and which has no part in a prediction.
_FOR_TRAINING = re.compile(
    r"(^|[._])(loss(es|fn)?|criterion|metrics?|(class|pos)_weights?|acc(uracy)?|ema)\d*($|[._])",
    re.I,
)
# Scores and settings that trainers save beside the weights. They are skipped, never built.
_SKIPPED = re.compile(r"(numpy|argparse|pathlib|datetime|collections|easydict|\w*lightning\w*)\.")

# A value's place in a checkpoint, by dotted names: its dictionary's, and then its own.
Entry = tuple[str, str, Any]


def load_weights(module: nn.Module, path: Path, key: str | None = None) -> None:
    """`key` is the dotted place of the weights, such as `state_dict.model`."""
    entries = list(_entries(_read(path), ""))
    own = module.state_dict()
    names = {_plain(name): name for name in own}
    shapes = {_plain(name): value.shape for name, value in own.items() if torch.is_tensor(value)}
    place = _place(entries, shapes, path) if key is None else _dotted(key)
    inside = [entry for entry in entries if _plain(entry[0] + entry[1]).startswith(place)]
    weights = {_plain(holder + name).removeprefix(place): value for holder, name, value in inside}
    holders = {holder for holder, _, _ in inside}
    for holder, name, value in entries if key is None else ():
        outside = holder in holders and not _plain(holder + name).startswith(place)
        if outside and torch.is_tensor(value) and not _FOR_TRAINING.search(name):
            raise InputError(
                f"{path} holds {name!r} beside the model's weights, so the factory may build only "
                "a part of what was trained; give a factory for the whole, or, if production does "
                f'without it, set weights_key = "{place[:-1]}"'
            )
    if not weights:
        raise InputError(f"{path} holds no weights" + (f" under {key!r}" if key else ""))
    kept = {names.get(n, n): v for n, v in weights.items() if n in names or torch.is_tensor(v)}
    try:
        module.load_state_dict(kept)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the model: {error!s:.400}") from error


def _place(entries: list[Entry], shapes: Mapping[str, torch.Size], path: Path) -> str:
    """The prefix under which the most names and shapes are the model's."""
    fitting: Counter[str] = Counter()
    for holder, name, value in entries:
        parts = _plain(holder + name).split(".")
        for cut in range(len(parts) if torch.is_tensor(value) else 0):
            if shapes.get(".".join(parts[cut:])) == value.shape:
                fitting["".join(f"{part}." for part in parts[:cut])] += 1
    best = [place for place, count in fitting.items() if count == max(fitting.values())] or [""]
    if len(best) > 1:
        listed = ", ".join(f'"{place[:-1]}"' for place in best)
        usual = (place for name in _USUAL_PLACES for place in best if place == f"{name}.")
        if (chosen := next(usual, None)) is None:
            raise InputError(
                f"{path} holds several sets of weights that fit the model; set weights_key to the "
                f"one in production: {listed}"
            )
        log.warning(f"assuming that production uses {chosen[:-1]}; weights_key chooses: {listed}")
        return chosen
    return best[0]


def _entries(contents: object, holder: str) -> Iterator[Entry]:
    for name, value in contents.items() if isinstance(contents, Mapping) else ():
        if isinstance(value, Mapping) and not str(name).endswith("_extra_state"):
            yield from _entries(value, f"{holder}{name}.")
        else:
            yield holder, str(name), value


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _dotted(key: str) -> str:
    return "".join(f"{part}." for part in _plain(key).split(".") if part)


class _Skipped:
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _SkippedMapping:
    """torch's reader fills only real dictionaries."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def _read(path: Path) -> object:
    """torch's restricted reader does the work. Each skipped class gets an inert stand-in."""
    stand_ins: list[Any] = []
    with loading(str(path)):
        while True:
            try:
                with torch.serialization.safe_globals(stand_ins):
                    return torch.load(path, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError as error:
                name = match[1] if (match := re.search(r"GLOBAL (\S+)", str(error))) else ""
                if not _SKIPPED.match(name) or any(name == known for _, known in stand_ins):
                    raise _refusal(path, name) from error
                is_mapping = name.lower().endswith("dict")
                stand_ins.append((_SkippedMapping if is_mapping else _Skipped, name))


def _refusal(path: Path, name: str) -> InputError:
    found = f"holds a pickled {name}" if name else "is not a file of plain weights"
    return InputError(
        f"{path} {found}, and cfx runs no code from a file; where you trust it, load it and save "
        "the weights alone with torch.save(model.state_dict(), FILE), then give FILE as weights, "
        "with the model's class as factory"
    )
