"""Tell how a data set is laid out, and list its splits. docs/data.md shows each layout."""

import re
from dataclasses import replace
from pathlib import Path

from cfx_runtime.datasets.class_folders import masks_among
from cfx_runtime.datasets.csv_files import read_text
from cfx_runtime.datasets.file_names import FileNames
from cfx_runtime.datasets.image_folders import Folder, by_shared_table
from cfx_runtime.datasets.labels import NO_LABELLING, Labelling
from cfx_runtime.datasets.listings import Listing, joined, list_table, some_of
from cfx_runtime.datasets.parquet_tables import is_parquet
from cfx_runtime.datasets.split_names import HELD_OUT_GROUPS, TRAIN, Place, places, split_name
from cfx_runtime.datasets.splits import training_and_held_out
from cfx_runtime.datasets.table_files import tables_among
from cfx_runtime.datasets.walking import Cause, entries_of, walk
from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.folders import resolved
from cfx_runtime.inputs.formats import IMAGE_SUFFIXES, why_foreign

_NO_TABLES = {*IMAGE_SUFFIXES, ".npy", ".npz", ".xls", ".xlsx", ".zip"}


def list_splits(path: Path, labelling: Labelling = NO_LABELLING) -> list[Listing]:
    """All the images or, where the layout parts them, the training and then the held-out ones."""
    for each in filter(None, (path, labelling.table)):
        if not Path(each).exists():
            resolved(each)  # It names a loop of links.
            raise MissingFileError(f"there is no file or folder {each}")
    splits = _of_folder(path, labelling) if path.is_dir() else [_of_table(path, labelling)]
    splits = training_and_held_out(splits)
    for split in splits:
        if not split.files:
            cause = split.skipped[0].error if split.skipped else "give class folders, or a table"
            raise InputError(f"{split.source} holds no images that can be used; {cause}")
    if labelling.names_a_table and all(split.labels is None for split in splits):
        raise InputError(splits[0].why_unlabelled)
    labels = {label for split in splits for label in split.labels or ()}
    labelling.check_numbering(labels)
    names = labelling.mapping(labels)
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
        of_split = (x.folder for x in places(path.parent) if x.split == split_name(path))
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
    return [_of_place(Place("", path), labelling)]


def _cub(folder: Path, _: Labelling) -> list[Listing]:
    """CUB-200-2011 as its makers pack it: two lists, each with an image's number on a line."""
    lists = folder / "images.txt", folder / "train_test_split.txt"
    if not all(x.exists() for x in (*lists, folder / "images")):
        return []
    names, sides = (dict(re.findall(r"^(\d+) +(\S+)", read_text(x), re.MULTILINE)) for x in lists)
    if names.keys() != sides.keys() or set(sides.values()) != {"0", "1"}:
        raise InputError(f"{folder}: train_test_split.txt needs a 0 or a 1 for each of images.txt")
    listings = []
    for side, split in (("1", TRAIN), ("0", "test")):
        files = [folder / "images" / names[x] for x in names if sides[x] == side]
        listings.append(Listing(folder, files, [x.parent.name for x in files], split=split))
    return listings


def _awa2(folder: Path, labelling: Labelling) -> list[Listing]:
    images = [x for x in entries_of(folder) if x.name.lower() == "jpegimages"]
    return [Folder(each, labelling).listing() for each in images[:1]]


def _wrapped(folder: Path, labelling: Labelling) -> list[Listing]:
    """An archive or a hub puts its splits or shards in one folder."""
    entries = entries_of(folder)
    holders = [*filter(_may_hold_pictures, entries)]
    if len(holders) != 1 or labelling.is_class(holders[0].name):
        return []
    inner = holders[0]
    below = entries_of(inner)
    has_splits = any(split_name(x) or x.name == inner.name for x in below)
    is_wrapper = any(map(is_parquet, below)) or (has_splits and not tables_among(entries))
    return _of_folder(inner, labelling) if is_wrapper else []


def _named_splits(path: Path, labelling: Labelling) -> list[Listing]:
    """The training images, and the held-out ones up to the first that have labels."""
    every = [x for x in places(path) if x.folder or labelling.table is None]
    if not every or _are_classes(path, every, labelling):
        return []
    training = [x for x in every if x.split == TRAIN]
    if len(training) > 1:
        choices = some_of([str(x.path) for x in training])
        raise InputError(f"{path} has several sets of training images; give one of {choices}")
    taken, listings, why = [*training], [], ""
    if labelling.table is None:
        listings = [_of_place(place, labelling) for place in training]
    for group in HELD_OUT_GROUPS:
        choices_here = [x for x in every if x.split in group]
        if len(choices_here) > 1:
            choices = some_of([str(x.path) for x in choices_here])
            why = f"{path} has several sets of held-out images; give one of {choices}"
            break
        taken += choices_here
        if choices_here and labelling.table is None:
            listings.append(_of_place(choices_here[0], labelling))
            if listings[-1].labels is not None:
                break
    if not taken:
        raise InputError(why)
    listings = _with_shared_table(path, taken, listings, labelling)
    used = {x for place in taken for x in (place.folder, *place.tables)}
    others = [str(x) for x in entries_of(path) if x not in used and (x.is_dir() or is_parquet(x))]
    notes = [f"passed over, as no split that is taken: {some_of(others)}"] if others else []
    # A hub's shards have no folder of their own that could be named.
    if taken == training and not why and (others or not is_parquet(taken[0].path)):
        choices = some_of([*others, f"{listings[0].source} (the training images)"])
        why = f"{path} has no split named val or test; give the images to audit: {choices}"
    why_not_trained = ""
    if not training and not all(split_name(Path(other)) for other in others):
        choices = some_of([*others, f"{listings[0].source} (held out)"])
        why_not_trained = f"{path} has no split named train; give the training images: {choices}"
    return [
        replace(
            x,
            split=place.split,
            notes=x.notes + notes,
            why_not_audited=why,
            why_not_trained=why_not_trained,
        )
        for place, x in zip(taken, listings, strict=True)
    ]


def _with_shared_table(
    path: Path, splits: list[Place], listings: list[Listing], labelling: Labelling
) -> list[Listing]:
    """One table may label all the splits' folders, where they have no labels of their own."""
    folders = [x.folder for x in splits if x.folder]
    if labelling.table is not None:
        return by_shared_table(Path(labelling.table), folders, labelling)
    shared = [x for x in tables_among(entries_of(path)) if not split_name(x)]
    if listings[0].labels is not None or splits[0].tables or len(shared) != 1:
        return listings
    try:
        by_folder = iter(by_shared_table(shared[0], folders, labelling))
    except InputError as error:  # Some callers can do without labels.
        return [replace(listing, why_unlabelled=str(error)) for listing in listings]
    return [next(by_folder) if x.folder else own for x, own in zip(splits, listings, strict=True)]


def _are_classes(path: Path, named: list[Place], labelling: Labelling) -> bool:
    """Whether folders that are named as splits are classes, as train/ is beside bus/ and car/."""
    rest = [x for x in entries_of(path) if _may_hold_pictures(x) and not split_name(x)]
    folders = [x.folder for x in named if x.folder]
    if not folders:  # One table of held-out images is found among the folder's own.
        return len(named) == 1 and named[0].split != TRAIN and bool(rest)
    inside = [entry for folder in folders for entry in entries_of(folder)]
    below = [entry.name for entry in inside if entry.is_dir()]
    if any(x.tables for x in named) or any(map(labelling.is_class, below)):
        return False
    classes = labelling.classes
    if any(labelling.is_class(x.name) for x in rest if x.is_dir()):
        return True
    if len(folders) > 1 and all(labelling.is_class(x.name) for x in folders):
        return True
    if below or tables_among(inside):
        if below and len(named) == 1 and not classes.names:
            _check_is_no_class(folders[0], below, rest, labelling)
        return False
    pictures = [file for x in rest for file in (walk(x).images if x.is_dir() else [x])]
    if len(masks_among(pictures, path, labelling)) == len(pictures):
        return False
    if len(named) == 1:
        return not classes.names or named[0].split != TRAIN or labelling.is_class(folders[0].name)
    has_table = labelling.table is not None or tables_among(entries_of(path))
    if classes.names or has_table or not any(x.is_dir() for x in rest):
        return False
    raise InputError(
        f"in {path}, {some_of([x.name for x in folders])} may be splits or classes; give one "
        "split's folder, or a table of files and labels"
    )


def _check_is_no_class(
    folder: Path, below: list[str], siblings: list[Path], labelling: Labelling
) -> None:
    """A split's folders are those of its siblings too. A class's may be its own."""
    pictures = [file for x in siblings if x.is_dir() for file in walk(x).images]
    images = {*pictures} - masks_among(pictures, folder.parent, labelling)
    paths = {file.parent.relative_to(folder.parent).parts for file in images}
    if paths and all(len(parts) > 1 and {*parts}.isdisjoint(below) for parts in paths):
        raise InputError(
            f"{folder} may be a split, or a class beside {some_of(sorted({x[0] for x in paths}))}; "
            "give that folder, or a table of files and labels"
        )


def _of_place(place: Place, labelling: Labelling) -> Listing:
    _, path, tables = place
    if path is not None:
        folder = Folder(path, labelling, tables)
        tables = tables or [*filter(is_parquet, folder.contents.others)]
        if folder.contents.pictures or not tables:
            return folder.listing()
    shards = [*filter(is_parquet, tables)]
    if not shards:
        listings = [_of_table(table, labelling) for table in tables]
        first, *rivals = [x for x in listings if x.labels is not None] or listings[:1]
        if any((x.files, x.labels) != (first.files, first.labels) for x in rivals):
            choices = some_of([str(x.source) for x in (first, *rivals)])
            raise InputError(f"several tables label one split; give one of {choices}")
        return first
    if len({(shard.parent, split_name(shard)) for shard in shards}) > 1:
        raise InputError(f"{path} holds several data sets; give one, such as {shards[0].parent}")
    return joined([_of_table(shard, labelling) for shard in shards])


def _may_hold_pictures(entry: Path) -> bool:
    return entry.is_dir() or entry.suffix.lower() in IMAGE_SUFFIXES
