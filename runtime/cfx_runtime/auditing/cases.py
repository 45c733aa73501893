"""The labelled files that an audit is asked about."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cfx_runtime.auditing.records import SkippedFile
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.labels import Classes, Labelling
from cfx_runtime.inputs.layouts import list_splits
from cfx_runtime.inputs.listings import Listing
from cfx_runtime.inputs.walking import Cause

log = logging.getLogger(__name__)

_MOST_WARNINGS = 10


@dataclass(frozen=True)
class UnknownLabel:
    label: str
    error: str


# A file's class, or the labels that a multi-label model should turn on for it.
Truth = tuple[int, ...] | UnknownLabel


@dataclass(frozen=True)
class Cases:
    """A report names the files from `folder` on. The last three are as in a `Listing`."""

    folder: Path
    files: list[str]
    truths: list[Truth]
    skipped: Sequence[SkippedFile] = ()
    notes: Sequence[str] = ()
    lost_folders: Sequence[str] = ()


def skipped_file(file: str | Path, cause: Cause, error: str) -> SkippedFile:
    return SkippedFile(file=str(file), error=error, label=None, cause=cause.value)


def of_unknown_label(file: str, truth: UnknownLabel) -> SkippedFile:
    return {**skipped_file(file, Cause.UNKNOWN_LABEL, truth.error), "label": truth.label}


def read_cases(data: Path, labelling: Labelling) -> Cases:
    """Of a data set in two parts, the held-out one."""
    *training, listing = list_splits(data, labelling)
    if training and listing.labels is None and training[0].labels is not None:
        advice = f"to audit the training images, give {training[0].source}"
        raise InputError(f"{listing.why_unlabelled}; or, {advice}")
    if training:
        log.info(f"taking the held-out images, from {listing.source}")
    return cases_of(listing, labelling.classes)


def cases_of(listing: Listing, classes: Classes) -> Cases:
    if listing.labels is None:
        raise InputError(listing.why_unlabelled)
    files, labels = [*map(str, listing.files)], [[label] for label in listing.labels]
    if classes.multi_label:
        on = {x: [y for y in classes.parts(x) if not classes.is_off(y)] for x in {*listing.labels}}
        by_file: dict[str, list[str]] = {}
        for file, cell in zip(files, listing.labels, strict=True):
            by_file.setdefault(file, []).extend(on[cell])
        files, labels = [*by_file], [*by_file.values()]
    elif repeated := [file for file, count in Counter(files).items() if count > 1]:
        log.warning(
            f"Warning: files with several rows count once for each in the accuracy: "
            f"{len(repeated):,}, such as {repeated[0]}"
        )
    return Cases(
        listing.source.parent if listing.source.is_file() else listing.source,
        files,
        _truths(labels, classes),
        [skipped_file(each.file, each.cause, each.error) for each in listing.skipped],
        listing.notes,
        listing.lost_folders,
    )


def _truths(labels: Sequence[Sequence[str]], classes: Classes) -> list[Truth]:
    indices = classes.indices(label for each in labels for label in each)
    advice = '; an image without labels has an empty cell, or "none"' * classes.multi_label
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
        cause = next(iter(unknown.values())).error
        raise InputError(f"no label names a class: {cause}; --map LABEL=CLASS renames a label")
    for each in [*unknown.values()][:_MOST_WARNINGS]:
        log.warning(f"Warning: {each.error}; its files are left out")
    return [truths[tuple(names)] for names in labels]
