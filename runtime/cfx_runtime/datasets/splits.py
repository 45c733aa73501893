"""Part a table's rows by their split, and choose the training and the held-out images."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cfx_runtime.datasets.csv_files import Row
from cfx_runtime.datasets.labels import folded, truth_value, whole_number
from cfx_runtime.datasets.listings import Listing, absolute, joined, some_of
from cfx_runtime.datasets.split_names import (
    HELD_OUT_GROUPS,
    TRAIN,
    split_in,
    split_mentioned,
    split_name,
    words_of,
)
from cfx_runtime.datasets.walking import Cause, Skipped
from cfx_runtime.errors import InputError

# A column with such a word in its name holds splits, whatever its cells say.
_SPLIT_WORDS = {"split", "splits", "partition"}
# These have other meanings too, so a cell must name a split.
_LIKELY_WORDS = {"set", "subset", "dataset", "fold", "group", "usage", "phase", "stage", "mode"}
_FOLD_WORDS = {"fold", "folds", "kfold"}
_MOST_SPELLINGS = 20


def training_and_held_out(listings: Sequence[Listing]) -> list[Listing]:
    """One listing, or the training and then the held-out one. Its notes name what is not taken."""
    by_split = defaultdict[str, list[Listing]](list)
    for listing in listings:
        for part in _parts(listing):
            by_split[part.split].append(part)
    splits = {name: joined(parts) for name, parts in by_split.items()}
    training = splits.pop(TRAIN, None)
    if not splits or "" in splits:
        return [training or splits[""]]
    groups = [[splits[name] for name in group if name in splits] for group in HELD_OUT_GROUPS]
    labelled = [[x for x in group if x.labels is not None] for group in groups]
    held_out, *rivals = next(group for group in (*labelled, *groups) if group)
    if rivals:
        names = some_of([x.split for x in (held_out, *rivals)])
        why = f"{held_out.source} has the splits {names}; rename the one to audit as val"
        if training is None:
            raise InputError(why)
        return [replace(training, why_not_audited=why)]
    if others := [name for name in splits if name != held_out.split]:
        choice = f"the split {held_out.split} is taken, and not {some_of(others)}"
        held_out = replace(held_out, notes=[*held_out.notes, choice])
    if held_out.labels is not None:
        held_out = replace(held_out, why_not_audited="")
    if training is None:
        return [held_out]
    why = "" if held_out.labels is not None else held_out.why_not_audited or held_out.why_unlabelled
    if why and training.labels is not None:
        why += f"; or, to audit the training images, give {training.source}"
    return [replace(training, why_not_audited=why), held_out]


def _parts(listing: Listing) -> list[Listing]:
    """A column of splits holds over the folder that a file is in."""
    named, flags = _split_columns(listing)
    if named or flags:
        origin = f"the column {some_of([*map(repr, named + flags)])}"
        splits = {
            file: _split_of_rows(rows, named, flags, listing.split)
            for file, rows in listing.rows.items()
        }
    else:
        origin, splits = "the files' folders", _splits_of_paths(listing)
    if not splits:
        return [_with_doubt_of_numbers(listing)]
    files = defaultdict[str, set[Path]](set)
    for file, split in splits.items():
        files[split].add(file)
    unknown = {name: files.pop(name) for name in [*files] if not split_in(name)}
    doubt = (
        f"by {origin}, {listing.source} has the splits {some_of([*map(repr, [*files, *unknown])])}"
        "; write them as train, val or test, or remove the column and the rows not to use"
    )
    if TRAIN not in files and (not files or any(unknown)):
        raise InputError(doubt)
    strays = [
        Skipped(file, Cause.NO_SPLIT, f"{file}, whose split is {name!r}")
        for name, group in unknown.items()
        for file in sorted(group)
    ]
    without_a_row = [each for each in listing.skipped if each.file not in splits]
    parts = []
    for split, own in files.items():
        part = listing.where(own)
        skipped = part.skipped + strays
        if listing.split in ("", split):
            skipped += without_a_row
        notes = [*part.notes, f"the splits are read from {origin}"]
        why = doubt if unknown and files.keys() == {TRAIN} else listing.why_not_audited
        parts.append(replace(part, split=split, skipped=skipped, notes=notes, why_not_audited=why))
    return parts


def _with_doubt_of_numbers(listing: Listing) -> Listing:
    """Folds and numbered sets do not say which rows the model was trained on.

    Cross-validation trains on every row in turn, so training may take all the folds.
    """
    if listing.split or split_name(listing.source) or split_name(absolute(listing.source).parent):
        return listing
    for column, values in _other_columns(listing).items():
        words, parts = words_of(column), sorted(values - {""})
        are_folds = not _FOLD_WORDS.isdisjoint(words)
        are_few_numbers = len(parts) <= 3 and None not in map(whole_number, parts)
        are_sets = words in (["set"], ["subset"]) and are_few_numbers
        if len(parts) > 1 and (are_folds or are_sets):
            why = (
                f"the column {column!r} parts {listing.source} into {some_of(parts)}, and does not "
                "say which are held out; write train and val in it, or remove it to use every row"
            )
            return replace(listing, why_not_audited=why, why_not_trained=why if are_sets else "")
    return listing


def _other_columns(listing: Listing) -> dict[str, set[str]]:
    """The values of each column but the files' and the labels'."""
    rows = [row for own in listing.rows.values() for row in own]
    columns = [x for x in rows[0].cells if x not in listing.used_columns] if rows else []
    return {column: {row.cells.get(column, "") for row in rows} for column in columns}


def _split_columns(listing: Listing) -> tuple[list[str], list[str]]:
    """Those whose cells name a split, and those that are named as one and say true or false."""
    named, flags = [], []
    for column, values in _other_columns(listing).items():
        words = {*words_of(column)}
        if split_in(column):
            states = {truth_value(value or "0") for value in values}
            if states == {True, False}:
                flags.append(column)
            if None not in states:
                continue
        is_few = len(values) <= _MOST_SPELLINGS
        splits = {*map(split_mentioned, values)} - {None} if is_few else set()
        has_both = TRAIN in splits and len(splits) > 1 and len(values) < 2 * len(splits) + 2
        # Such as train_test in 0 and 1, is_valid in another language, or a cross under val.
        is_marked = "is" in words or (len(values) == 2 and "" in values)
        is_a_flag = TRAIN in map(split_in, words) or (is_marked and split_in(column))
        is_sure = len(values) > 1 and (words & _SPLIT_WORDS or (is_a_flag and len(values) <= 3))
        if has_both or is_sure or (splits and words & (_SPLIT_WORDS | _LIKELY_WORDS)):
            named.append(column)
    return named, flags


def _split_of_rows(rows: Sequence[Row], named: list[str], flags: list[str], place: str) -> str:
    """Of one file, which lies in the split `place`, if any. An unknown name is given as it is."""
    claims = {}
    for row in rows:
        for column in named:
            if cell := row.cells[column]:
                claims[split_in(cell) or cell] = column
        for column in flags:
            if truth_value(row.cells[column]):
                claims[split_in(column) or column] = column
    if len(claims) > 1:
        both = " and ".join(f"{split} by {column!r}" for split, column in claims.items())
        raise InputError(
            f"{rows[-1].where}: the file's split is {both}; keep one split for each file, and "
            "remove any column that should not decide it"
        )
    if claims:
        return next(iter(claims))
    if named:
        return place
    if TRAIN not in map(split_in, flags):
        return place or TRAIN
    is_stated = all(row.cells[column] for row in rows for column in flags)
    return "test" if is_stated and len(flags) == 1 else ""


def _splits_of_paths(listing: Listing) -> dict[Path, str]:
    """Empty unless a table's files lie in a folder of training images and in others beside it."""
    if listing.split or not listing.rows or split_name(listing.source):
        return {}
    folders = {file: absolute(file).parent for file in listing.rows}
    depth = len(Path(os.path.commonpath({*folders.values()})).parts)
    labels = defaultdict[Path, set[str]](set)
    for file, label in zip(listing.files, listing.labels or (), strict=False):
        labels[folders[file]].add(folded(label))

    kinds = [own for own in labels.values() if own]
    by_class = all(len(own) == 1 for own in kinds) and len(set().union(*kinds)) > 1

    def split_of(folder: Path) -> str:
        """Its top folder, if no name on its path is a split's. A class may be called train."""
        names, own = folder.parts[depth:], labels[folder]
        if by_class or own == {folded(folder.name)}:
            names = names[:-1]
        top = "".join(names[:1])
        return next(filter(None, map(split_in, names)), split_mentioned(top) or top)

    splits = {folder: split_of(folder) for folder in {*folders.values()}}
    if TRAIN not in splits.values():
        return {}
    return {file: splits[folder] for file, folder in folders.items()}
