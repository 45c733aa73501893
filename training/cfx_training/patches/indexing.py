"""Make the index of the training images."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cfx_runtime.inputs.images import ImageSource
from cfx_runtime.inputs.listings import absolute
from cfx_runtime.likeness.fingerprints import Fingerprints, Floats
from cfx_runtime.likeness.grouping import group
from cfx_runtime.likeness.index import Projection, TrainingIndex
from cfx_training.data.splits import Split

log = logging.getLogger(__name__)

_CODE_WIDTH = 256
_AT_A_TIME = 2048


def index_of(
    split: Split,
    data: object,
    prints: Fingerprints,
    summaries: Floats,
    widths: Sequence[int],
    multi_label: bool,
) -> TrainingIndex:
    """`widths` are those of the maps in a summary. It has a row for each of the split's."""
    log.info("looking for duplicates")
    folder, names = located(split.images, data)
    labels = split.labels
    if labels and multi_label:  # A file may have a row for each of its labels.
        cells: dict[str, list[str]] = {}
        for name, label in zip(names, labels, strict=True):
            cells.setdefault(name, []).append(label)
        labels = ["|".join(cells[name]) for name in names]
    projection, groups = _fitted(summaries[:: -(-len(names) // _AT_A_TIME)], widths), group(prints)
    starts = range(0, len(names), _AT_A_TIME)
    codes = np.concatenate([projection(summaries[x : x + _AT_A_TIME]) for x in starts])
    labels = [*labels] if labels else None
    return TrainingIndex(
        folder, names, labels, prints, codes=codes, **vars(groups), **vars(projection)
    )


def located(images: Sequence[ImageSource], data: object) -> tuple[str | None, list[str]]:
    """The data's folder, or else the one that holds all its files, and each one's path in it."""
    paths = {row: absolute(x) for row, x in enumerate(images) if isinstance(x, Path)}
    places = {path.parent for path in paths.values()}
    if paths and isinstance(data, str | os.PathLike):
        places.add(given if (given := absolute(Path(data))).is_dir() else given.parent)
    folder = os.path.commonpath([*places]) if places else ""
    names = [
        paths[row].relative_to(folder).as_posix() if row in paths else f"image {row}"
        for row in range(len(images))
    ]
    return folder or None, names


def _fitted(summaries: Floats, widths: Sequence[int]) -> Projection:
    """Their principal components, where each map has the same say."""
    centred = summaries - (centre := summaries.mean(0))
    parts = np.split(centred, np.cumsum(widths)[:-1], 1)
    scales = np.concatenate([np.full(x.shape[1], 1 / (np.linalg.norm(x) + 1e-12)) for x in parts])
    components = np.linalg.svd(centred * scales.astype(np.float32), full_matrices=False)[2]
    axes = components[:_CODE_WIDTH].T * scales[:, None]
    return Projection(centre, (axes / abs(axes).max()).astype(np.float16))
