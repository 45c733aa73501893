"""The labelled files that an audit is asked about."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cfx_runtime.auditing.schema import SkippedFile
from cfx_runtime.datasets.labels import Classes, Labelling, folded
from cfx_runtime.datasets.layouts import list_splits
from cfx_runtime.datasets.listings import Listing
from cfx_runtime.datasets.walking import Cause
from cfx_runtime.errors import InputError

log = logging.getLogger(__name__)

_MOST_WARNINGS = 10


@dataclass(frozen=True)
class UnknownLabel:
    """One that is no class, or that the user leaves out."""

    label: str
    error: str
    cause: Cause = Cause.UNKNOWN_LABEL


# A file's class, or the labels that a multi-label model should turn on for it.
Truth = tuple[int, ...] | UnknownLabel


@dataclass(frozen=True)
class Cases:
    """A report names the files from `folder` on. `skipped` to `lost_folders` are a `Listing`'s.

    `cells` has each file's row by column, if a table listed it. `training` is the data set's own
    training split.
    """

    folder: Path
    files: list[str]
    truths: list[Truth]
    skipped: Sequence[SkippedFile] = ()
    notes: Sequence[str] = ()
    lost_folders: Sequence[str] = ()
    cells: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    training: Listing | None = None


def skipped_file(file: str | Path, cause: Cause, error: str) -> SkippedFile:
    return SkippedFile(file=str(file), error=error, label=None, cause=cause.value)


def of_unknown_label(file: str, truth: UnknownLabel) -> SkippedFile:
    return {**skipped_file(file, truth.cause, truth.error), "label": truth.label}


def read_cases(data: Path, labelling: Labelling, leave_out: Collection[str] = ()) -> Cases:
    return cases_of(list_splits(data, labelling), labelling.classes, leave_out)


def cases_of(splits: Sequence[Listing], classes: Classes, leave_out: Collection[str] = ()) -> Cases:
    """Of a data set in two parts, the held-out one."""
    *training, listing = splits
    if why := splits[0].why_not_audited:
        raise InputError(why)
    if listing.labels is None:
        raise InputError(listing.why_unlabelled)
    if training:
        log.info(f"taking the split {listing.split}, from {listing.source}")
    parts = {x: [x] for x in {*listing.labels}}
    if classes.multi_label:
        parts = {x: [y for y in classes.parts(x) if not classes.is_off(y)] for x in parts}
    labels: dict[str, list[str]] = {}
    for path, cell in zip(listing.files, listing.labels, strict=True):
        labels.setdefault(str(path), []).extend(parts[cell])
    skipped = [skipped_file(x.file, x.cause, x.error) for x in listing.skipped]
    truths = dict(zip(labels, _truths([*labels.values()], classes, leave_out), strict=True))
    for file, truth in [*truths.items()]:
        if not classes.multi_label and isinstance(truth, tuple) and len(truth) > 1:
            both = " and ".join(classes.names[index] for index in truth)
            skipped.append(skipped_file(file, Cause.UNCERTAIN, f"{file} has rows for {both}"))
            del truths[file]
    return Cases(
        listing.source.parent if listing.source.is_file() else listing.source,
        [*truths],
        [*truths.values()],
        [*{x["file"]: x for x in skipped if x["file"] not in truths}.values()],
        listing.notes,
        listing.lost_folders,
        {str(file): rows[0].cells for file, rows in listing.rows.items()},
        training[0] if training else None,
    )


def _truths(
    labels: Sequence[Sequence[str]], classes: Classes, leave_out: Collection[str]
) -> list[Truth]:
    """A label that is left out has no say in whether the others are indices."""
    unwanted = {*map(folded, leave_out)}
    every = dict.fromkeys(label for each in labels for label in each)
    indices = classes.indices(label for label in every if folded(label) not in unwanted)
    advice = '; an image without labels has an empty cell, or "none"' * classes.multi_label
    unknown = {
        label: UnknownLabel(label, f"{index}{advice}")
        for label, index in indices.items()
        if isinstance(index, InputError)
    }

    left_out = {}
    for label in every:
        index = indices.get(label)
        if index is None or (isinstance(index, int) and folded(classes.names[index]) in unwanted):
            left_out[label] = UnknownLabel(label, f"{label!r} is left out", Cause.LEFT_OUT)
    unused = unknown | left_out

    def truth(names: Sequence[str]) -> Truth:
        known = {index for name in names if isinstance(index := indices.get(name), int)}
        return next((unused[name] for name in names if name in unused), tuple(sorted(known)))

    truths = {names: truth(names) for names in dict.fromkeys(map(tuple, labels))}
    if unknown and all(isinstance(each, UnknownLabel) for each in truths.values()):
        cause = next(iter(unknown.values())).error
        raise InputError(f"no label names a class: {cause}; --map LABEL=CLASS renames a label")
    for each in [*unknown.values()][:_MOST_WARNINGS]:
        log.warning(f"Warning: {each.error}; its files are left out")
    return [truths[tuple(names)] for names in labels]
