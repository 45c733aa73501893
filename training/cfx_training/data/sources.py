"""Tell which layout `DATA` has, and list its images and labels."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cfx_runtime.datasets.labels import NO_LABELLING, Labelling
from cfx_runtime.datasets.layouts import list_splits
from cfx_runtime.errors import InputError, InputTypeError
from cfx_runtime.inputs.depths import HIGHEST_LEVEL
from cfx_training.data.arrays import array_split, idx_image_files, read_idx_folder, read_npz
from cfx_training.data.data_sets import Data, Split
from cfx_training.data.wrapped_sets import inherited_names

_NO_LABELS = "none"

DataSource = str | os.PathLike[str] | tuple[NDArray[Any], NDArray[Any] | None] | Iterable[Any]


def read_data(source: DataSource, labelling: Labelling = NO_LABELLING) -> Data:
    """Read a path, a pair of arrays (images, labels), or a data set of (image, label) items."""
    if data := _in_memory(source):
        if labelling.names_a_table:
            raise InputError("arrays and data sets bring their own labels, and take no table")
        return _mapped(data, labelling)
    assert isinstance(source, str | os.PathLike)
    wants_labels = labelling.label_column != _NO_LABELS
    listings = list_splits(
        Path(source), labelling if wants_labels else replace(labelling, label_column=None)
    )
    if listings[0].why_not_trained:
        raise InputError(listings[0].why_not_trained)
    for listing in listings:
        listing.log()
    why = listings[0].why_unlabelled
    if wants_labels and listings[0].has_unread_columns:
        raise InputError(f"{why}, or give --label-column {_NO_LABELS} to go on without labels")
    train, *held_out = (Split(x.files, x.labels if wants_labels else None) for x in listings)
    return Data(train, next(iter(held_out), None), listings[0].order, why)


def _in_memory(source: DataSource) -> Data | None:
    if isinstance(source, tuple) and len(source) == 2 and isinstance(source[0], np.ndarray):
        labels = None if source[1] is None else np.asarray(source[1])
        return Data(array_split(source[0], labels, "the data"))
    if not isinstance(source, str | os.PathLike):
        return _item_data(source)
    path = Path(source)
    if path.is_dir() and idx_image_files(path):
        return read_idx_folder(path)
    if path.is_file() and path.suffix.lower() == ".npz":
        arrays = read_npz(path, ("images",))
        return Data(array_split(arrays["images"], arrays.get("labels"), path))
    return None


def _mapped(data: Data, labelling: Labelling) -> Data:
    splits = [data.train, *filter(None, [data.held_out])]
    names = labelling.mapping(label for split in splits for label in split.labels or ())
    train, *held_out = (
        replace(x, labels=x.labels and [*map(names.__getitem__, x.labels)]) for x in splits
    )
    order = [*dict.fromkeys(map(labelling.mapped, data.order))]
    return Data(train, next(iter(held_out), None), order)


def _item_data(dataset: Any) -> Data:
    names = [*map(str, getattr(dataset, "classes", ()))]
    images, labels, values = [], [], []
    try:
        for item in dataset:
            image, *label = item if isinstance(item, tuple | list) else (item,)
            images.append(_tensor_pixels(image) if isinstance(image, torch.Tensor) else image)
            if label:
                (value,) = (x.item() if hasattr(x, "item") else x for x in label)
                values.append(value)
                labels.append(names[value] if names and isinstance(value, int) else str(value))
        if labels and len(labels) != len(images):
            raise ValueError("some have no label")
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise InputTypeError(f"a data set yields images, or (image, label): {error}") from error
    inherited = None if names else inherited_names(dataset, values)
    if inherited:
        labels, names = inherited
    return Data(Split(images, labels or None), order=names)


def _has_whole_levels(image: torch.Tensor, highest: int) -> bool:
    levels = image.double() * highest
    return bool((levels - levels.round()).abs().max() < 0.02)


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
        is_deep = _has_whole_levels(image, HIGHEST_LEVEL) and not _has_whole_levels(image, 255)
        highest, dtype = (HIGHEST_LEVEL, torch.uint16) if is_deep else (255, torch.uint8)
        image = (image.float() * highest).round().to(dtype)
    return image.permute(1, 2, 0).numpy(force=True)
