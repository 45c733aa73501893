"""The labelled files that an audit is asked about."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cfx_runtime.bundle.manifest import Manifest
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.labels import class_indices
from cfx_runtime.inputs.listings import list_splits

log = logging.getLogger(__name__)

_SEPARATORS = r"[|;,]"


@dataclass(frozen=True)
class UnknownLabel:
    label: str
    error: str


# A file's class, or the labels that a multi-label model should turn on for it.
Truth = tuple[int, ...] | UnknownLabel


@dataclass(frozen=True)
class Cases:
    """A report names the files from `folder` on."""

    folder: Path
    files: list[str]
    truths: list[Truth]


def read_cases(data: Path, manifest: Manifest) -> Cases:
    """Of a data set in two parts, the held-out one."""
    *training, listing = list_splits(data, blank_labels=manifest.multi_label)
    if training:
        log.info(f"taking the held-out images, from {listing.source}")
    if listing.labels is None:
        raise InputError(f"{listing.source} has no labels; give class folders, or a file,label CSV")
    files, labels = [*map(str, listing.files)], listing.labels
    folder = listing.source if listing.source.is_dir() else listing.source.parent
    if not manifest.multi_label:
        if repeated := [file for file, count in Counter(files).items() if count > 1]:
            log.warning(
                f"Warning: files with several rows count once for each, which overstates a "
                f"finding's support: {len(repeated):,}, such as {repeated[0]}"
            )
        return Cases(folder, files, class_truths(labels, manifest))
    by_file: dict[str, list[str]] = {}
    parts = {cell: _labels_in(cell, manifest) for cell in set(labels)}
    for file, cell in zip(files, labels, strict=True):
        by_file.setdefault(file, []).extend(parts[cell])
    return Cases(folder, [*by_file], _truths([*by_file.values()], manifest))


def class_truths(labels: Sequence[str], manifest: Manifest) -> list[Truth]:
    return _truths([[label] for label in labels], manifest)


def _truths(labels: Sequence[Sequence[str]], manifest: Manifest) -> list[Truth]:
    indices = class_indices((label for each in labels for label in each), manifest.classes)
    advice = '; an image without labels has an empty cell, or "none"' * manifest.multi_label
    unknown = {
        label: UnknownLabel(label, f"{index}{advice}")
        for label, index in indices.items()
        if isinstance(index, InputError)
    }

    def truth(names: Sequence[str]) -> Truth:
        known = {index for name in names if isinstance(index := indices[name], int)}
        return next((unknown[name] for name in names if name in unknown), tuple(sorted(known)))

    truths = {names: truth(names) for names in dict.fromkeys(map(tuple, labels))}
    if all(isinstance(each, UnknownLabel) for each in truths.values()):
        raise InputError(f"no label names a class: {next(iter(unknown.values())).error}")
    for each in unknown.values():
        log.warning(f"Warning: {each.error}; its files are left out")
    return [truths[tuple(names)] for names in labels]


def _labels_in(cell: str, manifest: Manifest) -> list[str]:
    """The labels that are on. `none` and `no X` name none."""
    on = {name.casefold() for name in manifest.classes}
    off = {"", "none", *(name.casefold() for name in manifest.outcomes)} - on
    whole = cell.casefold() in on | off
    labels: list[str] = []
    for part in [cell] if whole else [part.strip() for part in re.split(_SEPARATORS, cell)]:
        words = part.casefold().split()
        is_list = part.casefold() not in on and all(x in on or x.isdecimal() for x in words)
        labels += part.split() if is_list else [part]
    return [label for label in labels if label.casefold() not in off]
