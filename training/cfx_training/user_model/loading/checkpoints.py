"""Find a model's weights in a checkpoint, wherever its trainer put them, without running code."""

import pickle
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from cfx_runtime.errors import InputError
from cfx_training.user_model.loading.hubs import loading

# What torch.compile and DataParallel add to a name.
_WRAPPERS = ("_orig_mod", "module")
# What a training wrapper keeps beside the model, and which has no part in a prediction.
_FOR_TRAINING = re.compile(
    r"(^|[._])(loss(es|fn)?|criterion|metrics?|(class|pos)_weights?|acc(uracy)?|ema)\d*($|[._])",
    re.I,
)
# Of the standard library, what trainers save beside the weights.
_PLAIN_DATA = re.compile(
    r"(argparse|collections|datetime|decimal|pathlib|typing|uuid)\.[\w.]+|types\.SimpleNamespace"
    r"|builtins\.(bool|dict|float|int|list|range|slice|str|tuple)"
)
_MAPPINGS = re.compile(r"(dict|CfgNode|Munch|Box)$", re.IGNORECASE)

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
    for holder, name, value in entries:
        outside = key is None and holder in holders and not _plain(holder + name).startswith(place)
        if outside and torch.is_tensor(value) and not _FOR_TRAINING.search(name):
            raise InputError(
                f"{path} holds {name!r} beside the model's weights, so the factory may build only "
                "a part of what was trained; give a factory for the whole, or, if production does "
                f'without it, set weights_key = "{place[:-1]}"'
            )
    if any("lora_" in name and name not in names for name in weights):
        raise InputError(
            f"{path} holds LoRA weights, which the model lacks; give a factory that adds the "
            "adapter, or merge it with PEFT's merge_and_unload() and save that model's state dict"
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
    first, *others = (_under(place, entries, shapes) for place in best)
    if not all(_are_equal(first, other) for other in others):
        listed = ", ".join(f'"{place[:-1]}"' for place in best)
        raise InputError(
            f"{path} holds several sets of weights that fit the model; set weights_key to the "
            f"one in production: {listed}"
        )
    return best[0]


def _under(place: str, entries: list[Entry], names: Container[str]) -> dict[str, torch.Tensor]:
    tensors = {_plain(holder + name): x for holder, name, x in entries if torch.is_tensor(x)}
    inside = {name.removeprefix(place): x for name, x in tensors.items() if name.startswith(place)}
    return {name: tensor for name, tensor in inside.items() if name in names}


def _are_equal(ours: Mapping[str, torch.Tensor], theirs: Mapping[str, torch.Tensor]) -> bool:
    return ours.keys() == theirs.keys() and all(torch.equal(ours[x], theirs[x]) for x in ours)


def _entries(contents: object, holder: str) -> Iterator[Entry]:
    if not isinstance(contents, Mapping):
        return
    for name, value in contents.items():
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
                match = re.search(r"GLOBAL (\S+)", str(error))
                name = match[1] if match else ""
                if name and "." not in name:  # torch's message leaves this module out.
                    name = f"builtins.{name}"
                if not _may_be_skipped(name) or any(name == known for _, known in stand_ins):
                    raise _refusal(path, name) from error
                is_mapping = _MAPPINGS.search(name)
                stand_ins.append((_SkippedMapping if is_mapping else _Skipped, name))


def _may_be_skipped(name: str) -> bool:
    """A trainer's scores and settings may be. A pickled layer holds weights that would be lost."""
    package = name.partition(".")[0]
    if not name or package in sys.stdlib_module_names:
        return bool(_PLAIN_DATA.fullmatch(name))
    return not name.startswith("torch.nn.")


def _refusal(path: Path, name: str) -> InputError:
    found = f"holds a pickled {name}" if name else "is not a file of plain weights"
    return InputError(
        f"{path} {found}, and cfx runs no code from a file; where you trust it, load it and save "
        "the weights alone with torch.save(model.state_dict(), FILE), then give FILE as weights, "
        "with the model's class as factory"
    )
