"""Tell which layout `DATA` has, and list its images and labels."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cfx_runtime.errors import InputError, InputTypeError, MissingFileError
from cfx_runtime.inputs.images import find_images
from cfx_training.data.arrays import array_split, idx_image_files, read_idx_folder, read_npz
from cfx_training.data.splits import Data, Split
from cfx_training.data.tables import Row, find_table, read_table, read_text

DataSource = str | os.PathLike[str] | tuple[NDArray[Any], NDArray[Any] | None] | Iterable[Any]

_TRAINING_NAMES = ("train", "training")
_HELD_OUT_NAMES = ("val", "valid", "validation", "test", "testing")


def read_data(source: DataSource) -> Data:
    """Read a path, a pair of arrays (images, labels), or a data set of (image, label) items."""
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[0], np.ndarray):
        labels = None if source[1] is None else np.asarray(source[1])
        return Data(array_split(source[0], labels, "the data"))
    if not isinstance(source, str | os.PathLike):
        return _item_data(source)
    path = Path(source)
    if not path.exists():
        raise MissingFileError(f"there is no file or folder {path}")
    if path.is_dir():
        return read_idx_folder(path) if idx_image_files(path) else _folder_data(path)
    if path.suffix.lower() == ".npz":
        arrays = read_npz(path, ("images",))
        return Data(array_split(arrays["images"], arrays.get("labels"), path))
    return Data(_csv_split(path))


def listed_file(row: Row, table: Path) -> Path:
    """The image that a row names, relative to its table."""
    if not row.cells["file"]:
        raise InputError(f"{row.where} names no file")
    return table.parent / row.cells["file"].replace("\\", "/")


def _folder_data(folder: Path) -> Data:
    entries = {path.name.lower(): path for path in folder.iterdir()}

    def named(name: str) -> Split | None:
        if f"{name}.csv" in entries:
            return _csv_split(entries[f"{name}.csv"])
        return _folder_split(entries[name]) if name in entries else None

    if {"images", "images.txt", "train_test_split.txt"} <= entries.keys():
        return _cub_data(folder)
    if "jpegimages" in entries:  # AwA2, as its makers pack it.
        return Data(_folder_split(entries["jpegimages"]))
    if train := next(filter(None, map(named, _TRAINING_NAMES)), None):
        others = (p for name, p in entries.items() if name not in _TRAINING_NAMES + _HELD_OUT_NAMES)
        # Beside bus/ and car/, train/ is a class.
        if train.labels or "train.csv" in entries or not any(map(find_images, others)):
            return Data(train, next(filter(None, map(named, _HELD_OUT_NAMES)), None))
    return Data(_folder_split(folder))


def _cub_data(folder: Path) -> Data:
    """CUB-200-2011 as its makers pack it: two lists, each with an image's number on a line."""
    names, sides = (
        dict(re.findall(r"^(\d+) +(\S+)", read_text(folder / file), re.MULTILINE))
        for file in ("images.txt", "train_test_split.txt")
    )
    if names.keys() != sides.keys() or set(sides.values()) != {"0", "1"}:
        raise InputError(f"{folder}: train_test_split.txt needs a 0 or a 1 for each of images.txt")

    def split(side: str) -> Split:
        files = [folder / "images" / name for key, name in names.items() if sides[key] == side]
        return Split(files, [file.parent.name for file in files])

    return Data(split("1"), split("0"))


def _folder_split(folder: Path) -> Split:
    loose = find_images(folder)
    # Class folders are often links to where the images really are.
    linked = [path for path in sorted(folder.iterdir()) if path.is_symlink() and path.is_dir()]
    files = loose + [file for path in linked for file in find_images(path)]
    if not files:
        raise InputError(
            f"{folder} holds no images; DATA is class folders, IDX files, a CSV or an .npz"
        )
    in_class_folders = [file for file in files if file.parent != folder]
    if len(in_class_folders) * 2 < len(files):
        return Split(files, None)
    return Split(in_class_folders, [file.relative_to(folder).parts[0] for file in in_class_folders])


def _csv_split(path: Path) -> Split:
    unlabelled = find_table(path, ("file", "label")) is None and find_table(path, ("file",))
    if unlabelled and len(unlabelled[0].cells) == 1:
        return Split([listed_file(row, path) for row in unlabelled], None)
    rows = read_table(path, ("file", "label"))
    if not rows:
        raise InputError(f"{path} has a header but no rows")
    spellings: dict[str, str] = {}
    labels = []
    for row in rows:
        # A spreadsheet that has met an empty cell writes whole numbers as 3.0.
        label = re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(row.cells["label"].split()))
        if not label:
            raise InputError(f"{row.where} has no label")
        if spellings.setdefault(label.casefold(), label) != label:
            first = spellings[label.casefold()]
            raise InputError(f"{row.where}: labels {first!r} and {label!r} differ only in case")
        labels.append(label)
    return Split([listed_file(row, path) for row in rows], labels)


def _item_data(dataset: Any) -> Data:
    names = [*map(str, getattr(dataset, "classes", ()))]
    images, labels = [], []
    try:
        for item in dataset:
            image, *label = item if isinstance(item, tuple | list) else (item,)
            images.append(_tensor_pixels(image) if isinstance(image, torch.Tensor) else image)
            if label:
                (value,) = (x.item() if hasattr(x, "item") else x for x in label)
                labels.append(names[value] if names and isinstance(value, int) else str(value))
        if labels and len(labels) != len(images):
            raise ValueError("some have no label")
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise InputTypeError(f"a data set yields images, or (image, label): {error}") from error
    return Data(Split(images, labels or None), order=names)


def _tensor_pixels(image: torch.Tensor) -> NDArray[Any]:
    """Undo torchvision's conversion to a tensor."""
    if image.ndim != 3 or len(image) not in (1, 3):
        raise ValueError(f"a tensor must be [channels, height, width], not {list(image.shape)}")
    if image.is_floating_point():
        if not (image.min() >= 0 and image.max() <= 1):
            raise ValueError(
                "its tensors are not in 0..1; remove the normalisation, and give a classifier "
                "that needs it the same mean and std in its TOML file"
            )
        image = (image * 255).round().to(torch.uint8)
    return image.permute(1, 2, 0).numpy(force=True)
