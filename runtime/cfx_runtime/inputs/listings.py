"""List the image files of class folders and of `file,label` tables, with their labels."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.inputs.formats import IMAGE_SUFFIXES
from cfx_runtime.inputs.images import find_images
from cfx_runtime.inputs.tables import Row, find_table, read_table, read_text

log = logging.getLogger(__name__)

_TRAINING_NAMES = ("train", "training")
_HELD_OUT_NAMES = ("val", "valid", "validation", "test", "testing")


@dataclass(frozen=True)
class Listing:
    """`source` is the folder or table that the files were found in."""

    source: Path
    files: list[Path]
    labels: list[str] | None


def list_splits(path: Path, blank_labels: bool = False) -> list[Listing]:
    """All the images or, where the layout parts them, the training and then the held-out ones.

    With `blank_labels`, a table may leave a label empty.
    """
    if not path.exists():
        raise MissingFileError(f"there is no file or folder {path}")
    if not path.is_dir():
        if path.suffix.lower() in {*IMAGE_SUFFIXES, ".npy", ".npz", ".xls", ".xlsx", ".zip"}:
            raise InputError(f"{path} is no CSV; give class folders, or a file,label CSV")
        return [_table(path, blank_labels)]
    entries = {entry.name.lower(): entry for entry in path.iterdir()}

    def named(name: str) -> Listing | None:
        if f"{name}.csv" in entries:
            return _table(entries[f"{name}.csv"], blank_labels)
        return _class_folders(entries[name]) if name in entries else None

    if {"images", "images.txt", "train_test_split.txt"} <= entries.keys():
        return _cub(path)
    if "jpegimages" in entries:  # AwA2, as its makers pack it.
        return [_class_folders(entries["jpegimages"])]
    if train := next(filter(None, map(named, _TRAINING_NAMES)), None):
        others = (p for name, p in entries.items() if name not in _TRAINING_NAMES + _HELD_OUT_NAMES)
        # Beside bus/ and car/, train/ is a class.
        if train.labels or "train.csv" in entries or not any(map(find_images, others)):
            held_out = next(filter(None, map(named, _HELD_OUT_NAMES)), None)
            return [train, held_out] if held_out else [train]
    return [_class_folders(path)]


def listed_file(row: Row, table: Path) -> Path:
    """The image that a row names, relative to its table."""
    if not row.cells["file"]:
        raise InputError(f"{row.where} names no file")
    return table.parent / row.cells["file"].replace("\\", "/")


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


def _class_folders(folder: Path) -> Listing:
    loose = find_images(folder)
    # Class folders are often links to where the images really are.
    linked = [path for path in sorted(folder.iterdir()) if path.is_symlink() and path.is_dir()]
    files = loose + [file for path in linked for file in find_images(path)]
    if not files:
        raise InputError(f"{folder} holds no images; give class folders, or a file,label CSV")
    in_class_folders = [file for file in files if file.parent != folder]
    if len(in_class_folders) * 2 < len(files):
        return Listing(folder, files, None)
    if left_out := [file for file in files if file.parent == folder]:
        log.warning(
            f"warning: images that are in no class folder are left out: {len(left_out):,}, such as "
            f"{left_out[0]}"
        )
    labels = [file.relative_to(folder).parts[0] for file in in_class_folders]
    return Listing(folder, in_class_folders, labels)


def _table(path: Path, blank_labels: bool) -> Listing:
    text, both = read_text(path), ("file", "label")
    unlabelled = find_table(path, both, text) is None and find_table(path, ("file",), text)
    if unlabelled and len(unlabelled[0].cells) == 1:
        return Listing(path, [listed_file(row, path) for row in unlabelled], None)
    rows = read_table(path, both, text)
    if not rows:
        raise InputError(f"{path} has a header but no rows")
    spellings: dict[str, str] = {}
    labels = []
    for row in rows:
        # A spreadsheet that has met an empty cell writes whole numbers as 3.0.
        label = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(row.cells["label"].split()))
        if not label and not blank_labels:
            raise InputError(f"{row.where} has no label")
        first = spellings.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
        if normalize("NFC", first) != normalize("NFC", label):
            raise InputError(
                f"{row.where}: labels {first!r} and {label!r} differ only in case, width or a "
                "full stop; write them alike"
            )
        labels.append(first)
    return Listing(path, [listed_file(row, path) for row in rows], labels)
