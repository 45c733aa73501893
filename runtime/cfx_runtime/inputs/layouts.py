"""Tell how a data set is laid out, and list its splits. docs/data.md shows each layout."""

import re
from dataclasses import replace
from pathlib import Path

from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.folders import resolved
from cfx_runtime.inputs.class_folders import masks_among
from cfx_runtime.inputs.file_names import FileNames
from cfx_runtime.inputs.formats import IMAGE_SUFFIXES, why_foreign
from cfx_runtime.inputs.image_folders import Folder, by_shared_table
from cfx_runtime.inputs.labels import NO_LABELLING, Labelling
from cfx_runtime.inputs.listings import Listing, joined, list_table
from cfx_runtime.inputs.parquet import is_parquet
from cfx_runtime.inputs.split_names import HELD_OUT_NAMES, TRAINING_NAMES, Place, places, split_name
from cfx_runtime.inputs.table_files import tables_among
from cfx_runtime.inputs.tables import read_text
from cfx_runtime.inputs.walking import Cause, entries_of, walk

_NO_TABLES = {*IMAGE_SUFFIXES, ".npy", ".npz", ".xls", ".xlsx", ".zip"}


def list_splits(path: Path, labelling: Labelling = NO_LABELLING) -> list[Listing]:
    """All the images or, where the layout parts them, the training and then the held-out ones."""
    for each in filter(None, (path, labelling.table)):
        if not Path(each).exists():
            resolved(each)  # It names a loop of links.
            raise MissingFileError(f"there is no file or folder {each}")
    splits = _of_folder(path, labelling) if path.is_dir() else [_of_table(path, labelling)]
    for split in splits:
        if not split.files:
            cause = split.skipped[0].error if split.skipped else "give class folders, or a table"
            raise InputError(f"{split.source} holds no images that can be used; {cause}")
    if labelling.names_a_table and all(split.labels is None for split in splits):
        raise InputError(splits[0].why_unlabelled)
    names = labelling.mapping(label for split in splits for label in split.labels or ())
    used = {file for split in splits for file in split.files}  # val.csv may name some in train/.
    return [
        replace(
            split,
            labels=split.labels and [names[label] for label in split.labels],
            order=[*dict.fromkeys(map(labelling.mapped, split.order))],
            skipped=[x for x in split.skipped if x.cause is not Cause.NO_ROW or x.file not in used],
        )
        for split in splits
    ]


def _of_table(path: Path, labelling: Labelling) -> Listing:
    """Its ids are sought in the folder that is named as it is, or else anywhere beside it."""
    if path.suffix.lower() not in {"", *IMAGE_SUFFIXES} and (why := why_foreign(path)):
        raise InputError(f"{path}: {why}")
    if path.suffix.lower() in _NO_TABLES:
        raise InputError(f"{path} is no CSV, JSON or Parquet table; give one, or class folders")
    if labelling.table is not None:
        raise InputError(f"{path} is a table itself; with --labels, give the folder of the images")

    def pictures() -> list[Path]:
        of_split = (x.folder for x in places(path.parent, [split_name(path) or ""]))
        home = next(x for x in (path.with_suffix(""), *of_split, path.parent) if x and x.is_dir())
        return Folder(home, labelling).contents.pictures

    return list_table(path, FileNames([path.parent], pictures), labelling)


def _of_folder(path: Path, labelling: Labelling) -> list[Listing]:
    packed = () if labelling.names_a_table else (_cub, _awa2)
    for layout in (*packed, _named_splits, _wrapped):
        if splits := layout(path, labelling):
            return splits
    if labelling.table is not None:
        return by_shared_table(Path(labelling.table), [path], labelling)
    return [_of_place(Place(path), labelling)]


def _cub(folder: Path, _: Labelling) -> list[Listing]:
    """CUB-200-2011 as its makers pack it: two lists, each with an image's number on a line."""
    lists = folder / "images.txt", folder / "train_test_split.txt"
    if not all(x.exists() for x in (*lists, folder / "images")):
        return []
    names, sides = (dict(re.findall(r"^(\d+) +(\S+)", read_text(x), re.MULTILINE)) for x in lists)
    if names.keys() != sides.keys() or set(sides.values()) != {"0", "1"}:
        raise InputError(f"{folder}: train_test_split.txt needs a 0 or a 1 for each of images.txt")
    splits = ([folder / "images" / names[x] for x in names if sides[x] == side] for side in "10")
    return [Listing(folder, files, [file.parent.name for file in files]) for files in splits]


def _awa2(folder: Path, labelling: Labelling) -> list[Listing]:
    images = [x for x in entries_of(folder) if x.name.lower() == "jpegimages"]
    return [Folder(each, labelling).listing() for each in images[:1]]


def _wrapped(folder: Path, labelling: Labelling) -> list[Listing]:
    """An archive or a hub puts its splits or shards in one folder."""
    entries = entries_of(folder)
    holders = [*filter(_may_hold_pictures, entries)]
    if len(holders) != 1 or labelling.is_class((inner := holders[0]).name):
        return []
    below = entries_of(inner)
    has_splits = any(split_name(x) or x.name == inner.name for x in below)
    is_wrapper = any(map(is_parquet, below)) or (has_splits and not tables_among(entries))
    return _of_folder(inner, labelling) if is_wrapper else []


def _named_splits(path: Path, labelling: Labelling) -> list[Listing]:
    """Of the held-out splits, it takes the first that has labels."""
    training, held_out = (
        [x for x in places(path, names) if x.folder or labelling.table is None]
        for names in (TRAINING_NAMES, HELD_OUT_NAMES)
    )
    every, count = training[:1] + held_out, len(training[:1])
    if not every or _are_classes(path, training, held_out, labelling):
        return []
    folders = [x.folder for x in every if x.folder]
    if labelling.table is not None:
        splits = by_shared_table(Path(labelling.table), folders, labelling)
    else:
        splits = []
        for place in every:
            splits.append(_of_place(place, labelling))
            if len(splits) > count and splits[-1].labels is not None:
                break
        shared = [x for x in tables_among(entries_of(path)) if not split_name(x)]
        if splits[0].labels is None and not every[0].tables and len(shared) == 1:
            try:
                splits = by_shared_table(shared[0], folders, labelling)
            except InputError as error:  # Some callers can do without labels.
                splits = [replace(split, why_unlabelled=str(error)) for split in splits]
    return splits[:count] + sorted(splits[count:], key=lambda split: split.labels is None)[:1]


def _are_classes(
    path: Path, training: list[Place], held_out: list[Place], labelling: Labelling
) -> bool:
    """Beside bus/ and car/, a train/ that holds only pictures is a class."""
    if len(training + held_out) > 1:
        return False
    for folder, tables in training:
        inside = entries_of(folder) if folder else []
        if tables or tables_among(inside) or any(x.is_dir() for x in inside):
            return False
    rest = [x for x in entries_of(path) if _may_hold_pictures(x) and not split_name(x)]
    pictures = [file for x in rest for file in (walk(x).images if x.is_dir() else [x])]
    return len(masks_among(pictures, path, labelling)) < len(pictures)


def _of_place(place: Place, labelling: Labelling) -> Listing:
    path, tables = place
    if path is not None:
        folder = Folder(path, labelling, tables)
        tables = tables or [*filter(is_parquet, folder.contents.others)]
        if folder.contents.pictures or not tables:
            return folder.listing()
    if not (shards := [*filter(is_parquet, tables)]):
        return min((_of_table(x, labelling) for x in tables), key=lambda x: x.labels is None)
    if len({(shard.parent, split_name(shard)) for shard in shards}) > 1:
        raise InputError(f"{path} holds several data sets; give one, such as {shards[0].parent}")
    return joined([_of_table(shard, labelling) for shard in shards])


def _may_hold_pictures(entry: Path) -> bool:
    return entry.is_dir() or entry.suffix.lower() in IMAGE_SUFFIXES
