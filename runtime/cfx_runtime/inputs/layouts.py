"""Tell how a data set is laid out, and list its splits. docs/data.md shows each layout."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.folders import resolved
from cfx_runtime.inputs.class_folders import HELD_OUT_NAMES, TRAINING_NAMES, masks_among
from cfx_runtime.inputs.file_names import FileNames
from cfx_runtime.inputs.formats import IMAGE_SUFFIXES, why_foreign
from cfx_runtime.inputs.labels import NO_LABELLING, Labelling
from cfx_runtime.inputs.listings import Folder, Listing, absolute, list_table, listed, tables_in
from cfx_runtime.inputs.parquet import is_embedded
from cfx_runtime.inputs.tables import read_text
from cfx_runtime.inputs.walking import Cause, walk

log = logging.getLogger(__name__)

# Words that may stand beside a split's own, as in train_images or trainLabels.csv.
_FILLERS = {*"image images img imgs jpg jpeg png label labels metadata data set seg v".split()}
_NO_TABLES = {*IMAGE_SUFFIXES, ".npy", ".npz", ".xls", ".xlsx", ".zip"}


def list_splits(path: Path, labelling: Labelling = NO_LABELLING) -> list[Listing]:
    """All the images or, where the layout parts them, the training and then the held-out ones."""
    for each in (path, labelling.table):
        if each is not None and not Path(each).exists():
            resolved(each)  # It names a loop of links.
            raise MissingFileError(f"there is no file or folder {each}")
    splits = _of_folder(path, labelling) if path.is_dir() else [_of_file(path, labelling)]
    for split in splits:
        if not split.files:
            cause = split.skipped[0].error if split.skipped else "give class folders, or a table"
            raise InputError(f"{split.source} holds no images that can be used; {cause}")
    if labelling.names_a_table and all(split.labels is None for split in splits):
        raise InputError(splits[0].why_unlabelled)
    if len(splits) > 1:  # val.csv may name pictures in train/.
        named = {file for split in splits for file in split.files}
        for split in splits:
            split.skipped[:] = [
                x for x in split.skipped if x.cause is not Cause.NO_ROW or x.file not in named
            ]
    return _mapped(splits, labelling)


def _mapped(splits: list[Listing], labelling: Labelling) -> list[Listing]:
    names = labelling.mapping(label for split in splits for label in split.labels or ())
    return [
        replace(
            split,
            labels=split.labels and [names[label] for label in split.labels],
            order=[*dict.fromkeys(map(labelling.mapped, split.order))],
        )
        for split in splits
    ]


def labelled_files(
    inputs: Sequence[Path], labelling: Labelling
) -> tuple[Listing, dict[str, int | InputError]]:
    """For `--target-from-labels`: every split of the inputs as one, and each label's class.

    An image that is named alone, or in a folder of one class, has its folder's name as its label.
    """
    if labelling.classes.multi_label:
        raise InputError(
            "this model gives several labels an image, so a file has no one target; "
            "cfx audit explains each label that it gets wrong"
        )
    splits = []
    for item in inputs:
        is_image = item.suffix.lower() in IMAGE_SUFFIXES and not item.is_dir()
        if is_image and labelling.names_a_table:
            raise InputError(f"{item} is one image; give its folder, to read labels from a table")
        splits += [Listing(item, [item], None)] if is_image else list_splits(item, labelling)
    if len(splits) > 1 and splits[-1].labels is None and splits[-1].source not in inputs:
        log.warning(f"warning: left out: {splits.pop().why_unlabelled}")
    whole = _joined([_by_own_folder(x, labelling) if x.labels is None else x for x in splits])
    whole.log()
    indices = labelling.classes.indices(whole.labels or ())
    if all(isinstance(index, InputError) for index in indices.values()):
        unlabelled = [x.why_unlabelled for x in splits if "--label-column" in x.why_unlabelled]
        first = next(iter(indices.values()))
        raise InputError(unlabelled[0] if unlabelled else f"no label names a class: {first}")
    return whole, indices


def _by_own_folder(listing: Listing, labelling: Labelling) -> Listing:
    if is_embedded(listing.files[0]):
        raise InputError(listing.why_unlabelled)
    names = (absolute(file).parent.name for file in listing.files)
    return replace(listing, labels=[*map(labelling.mapped, names)])


def _of_file(path: Path, labelling: Labelling) -> Listing:
    if why := why_foreign(path) if path.suffix else None:
        raise InputError(f"{path}: {why}")
    if path.suffix.lower() in _NO_TABLES:
        raise InputError(f"{path} is no CSV, JSON or Parquet table; give one, or class folders")
    if labelling.table is not None:
        raise InputError(f"{path} is a table itself; with --labels, give the folder of the images")

    def pictures() -> list[Path]:
        """In the folders named as the table is, if there are any."""
        split = _split_name(path)
        homes = [
            x for x in _entries(path.parent) if x.is_dir() and split and _split_name(x) == split
        ]
        return [
            x for home in homes or [path.parent] for x in Folder(home, labelling).contents.pictures
        ]

    return list_table(path, FileNames([path.parent], pictures), labelling)


def _of_folder(path: Path, labelling: Labelling) -> list[Listing]:
    entries = _entries(path)
    by_name = {entry.name.lower(): entry for entry in entries}
    if not labelling.names_a_table:
        if {"images", "images.txt", "train_test_split.txt"} <= by_name.keys():
            return _cub(path)
        if "jpegimages" in by_name:  # AwA2, as its makers pack it.
            return [Folder(by_name["jpegimages"], labelling).listing()]
    if splits := _named_splits(path, entries, labelling):
        return splits
    # An archive or a hub wraps its splits in a folder.
    inner = [entry for entry in entries if entry.is_dir()]
    has_images = any(entry.suffix.lower() in IMAGE_SUFFIXES for entry in entries)
    if len(inner) == 1 and not has_images and not labelling.is_class(inner[0].name):
        below = _entries(inner[0]) if os.access(inner[0], os.R_OK) else []
        is_wrapper = any(_split_name(x) or x.name == inner[0].name for x in below)
        if any(map(_is_parquet, below)) or (is_wrapper and not tables_in(path, entries)):
            return _of_folder(inner[0], labelling)
    if labelling.table is not None:
        return _by_shared_table(Path(labelling.table), [Folder(path, labelling)], labelling)
    return [_split(path, [], labelling)]


def _named_splits(path: Path, entries: list[Path], labelling: Labelling) -> list[Listing]:
    """Folders and tables named train, val or test. Of those held out, the first that has labels."""
    tables = tables_in(path, entries)
    folders = [x for x in entries if x.is_dir() or (x.is_symlink() and not x.exists())]
    rest = [x for x in entries if x in folders or x.suffix.lower() in IMAGE_SUFFIXES]
    rest = [x for x in rest if not _split_name(x) or x not in folders]

    def homes(names: Sequence[str]) -> Iterator[tuple[Path | None, list[Path]]]:
        for name in names:
            found = sorted(
                (x for x in folders if _split_name(x) == name), key=lambda x: len(x.name)
            )
            own = [table for table in tables if _split_name(table) == name]
            if found or own:
                yield next(iter(found), None), own

    def has_other_pictures() -> bool:
        found = [file for x in rest for file in (walk(x).images if x in folders else [x])]
        return len(masks_among(found, path, labelling)) < len(found)

    training, held_out = [*homes(TRAINING_NAMES)][:1], [*homes(HELD_OUT_NAMES)]
    if not (training or held_out) or (not training and has_other_pictures()):
        return []
    whole = [home for home, _ in training + held_out[:1] if home]
    if labelling.table is not None:
        if not whole or (len(whole) == 1 and has_other_pictures()):
            return []
        every = [Folder(home, labelling) for home, _ in training + held_out if home]
        return _first_held_out(_by_shared_table(Path(labelling.table), every, labelling), training)
    splits = []
    for home, own in training + held_out:
        splits.append(_split(home, own, labelling))
        if len(splits) > len(training) and splits[-1].labels is not None:
            break
    if splits[0].labels is None and not (training or held_out)[0][1]:
        if has_other_pictures():  # Beside bus/ and car/, train/ is a class.
            return []
        if len(shared := [table for table in tables if not _split_name(table)]) == 1:
            every = [Folder(home, labelling) for home, _ in training + held_out if home]
            try:
                splits = _by_shared_table(shared[0], every, labelling)
            except InputError as error:
                splits = [replace(split, why_unlabelled=str(error)) for split in splits]
    return _first_held_out(splits, training)


def _first_held_out(splits: list[Listing], training: Sequence[object]) -> list[Listing]:
    held_out = sorted(splits[len(training) :], key=lambda split: split.labels is None)
    return splits[: len(training)] + held_out[:1]


def _split(home: Path | None, tables: list[Path], labelling: Labelling) -> Listing:
    """One split, of a folder, tables named as it is, or both."""
    if home is not None:
        folder = Folder(home, labelling)
        shards = [file for file in folder.contents.others if _is_parquet(file)]
        if folder.contents.pictures or not (tables or shards):
            sure = [x for x in tables if x.name.lower() == f"{_split_name(x)}.csv"]
            return folder.listing(tables, sure)
        tables = tables or shards
    if shards := [*filter(_is_parquet, tables)]:
        if len({(shard.parent, _split_name(shard)) for shard in shards}) > 1:
            raise InputError(
                f"{home} holds several data sets; give one, such as {shards[0].parent}"
            )
        return _joined([_of_file(shard, labelling) for shard in shards])
    found = [_of_file(table, labelling) for table in tables]
    return min(found, key=lambda listing: listing.labels is None)


def _by_shared_table(table: Path, folders: list[Folder], labelling: Labelling) -> list[Listing]:
    """Each folder takes the rows of its own pictures, from a table that may have more."""
    roots = [*(folder.path for folder in folders), table.parent, folders[0].path.parent]
    pictures = [file for folder in folders for file in folder.contents.pictures]
    whole = list_table(table, FileNames(roots, lambda: pictures), labelling)
    present = {*map(absolute, pictures)}
    strays = [file for file in whole.pictures if absolute(file) not in present]
    absent = {file for file in strays if not os.path.exists(file)}  # noqa: PTH110
    # A few absent files are the folder's own. Many are of a larger set, as with a partial download.
    are_own = len(folders) == 1 and 2 * len(strays) < len(whole.pictures)
    if others := [file for file in strays if not (are_own and file in absent)]:
        examples = listed([file.name for file in others])
        whole.notes.append(f"rows of {table.name} that name no picture here: {examples}")
    splits = []
    for folder in folders:
        own = {*map(absolute, [*folder.contents.pictures, *(absent if are_own else ())])}
        part = whole.where({file for file in whole.pictures if absolute(file) in own}.__contains__)
        why = f"{table} names no picture in {folder.path}"
        listing = folder.completed(part) if part.pictures else folder.unlabelled(why)
        splits.append(replace(listing, source=folder.path))
    return splits


def _cub(folder: Path) -> list[Listing]:
    """CUB-200-2011 as its makers pack it: two lists, each with an image's number on a line."""
    names, sides = (
        dict(re.findall(r"^(\d+) +(\S+)", read_text(folder / file), re.MULTILINE))
        for file in ("images.txt", "train_test_split.txt")
    )
    if names.keys() != sides.keys() or set(sides.values()) != {"0", "1"}:
        raise InputError(f"{folder}: train_test_split.txt needs a 0 or a 1 for each of images.txt")

    def split(side: str) -> Listing:
        files = [folder / "images" / name for key, name in names.items() if sides[key] == side]
        return Listing(folder, files, [file.parent.name for file in files])

    return [split("1"), split("0")]


def _joined(parts: list[Listing]) -> Listing:
    unlabelled = [part.why_unlabelled for part in parts if part.labels is None]
    return replace(
        parts[0],
        files=[file for part in parts for file in part.files],
        labels=None if unlabelled else [label for part in parts for label in part.labels or ()],
        skipped=[each for part in parts for each in part.skipped],
        notes=[*dict.fromkeys(text for part in parts for text in part.notes)],
        lost_folders=[name for part in parts for name in part.lost_folders],
        why_unlabelled=unlabelled[0] if unlabelled else "",
    )


def _entries(folder: Path) -> list[Path]:
    return sorted(x for x in folder.iterdir() if not x.name.startswith((".", "__MACOSX")))


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _split_name(path: Path) -> str | None:
    """A shard's name may have anything beside it, as in test-00000-of-00002-9f3a.parquet."""
    name = path.stem if path.suffix[1:].isalpha() else path.name
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    names = [word for word in words if word in TRAINING_NAMES + HELD_OUT_NAMES]
    is_plain = {*words} <= {*names, *_FILLERS} and not (path.is_dir() and re.search(r"\d", name))
    return names[0] if len(names) == 1 and (is_plain or _is_parquet(path)) else None
