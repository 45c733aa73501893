"""The files and targets of `--target-from-labels`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.datasets.layouts import list_splits
from cfx_runtime.datasets.listings import Listing, absolute, joined
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.formats import IMAGE_SUFFIXES
from cfx_runtime.inputs.parquet import is_embedded

log = logging.getLogger(__name__)


def labelled_files(
    inputs: Sequence[Path], labelling: Labelling
) -> tuple[Listing, dict[str, int | InputError]]:
    """For `--target-from-labels`: every split of the inputs as one, and each label's class."""
    return with_targets(labelled_splits(inputs, labelling), labelling)


def labelled_splits(inputs: Sequence[Path], labelling: Labelling) -> list[Listing]:
    """An image that is named alone, or in a folder of one class, has its folder as its label."""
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
    return [_by_own_folder(x, labelling) if x.labels is None else x for x in splits]


def with_targets(
    splits: Sequence[Listing], labelling: Labelling
) -> tuple[Listing, dict[str, int | InputError]]:
    whole = joined(splits)
    whole.log()
    indices = labelling.classes.indices(whole.labels or ())
    if all(isinstance(index, InputError) for index in indices.values()):
        first = next(iter(indices.values()))
        raise InputError(f"no label names a class: {first}; --map LABEL=CLASS renames a label")
    return whole, indices


def _by_own_folder(listing: Listing, labelling: Labelling) -> Listing:
    if listing.has_unread_columns or is_embedded(listing.files[0]):
        raise InputError(listing.why_unlabelled)
    names = (absolute(file).parent.name for file in listing.files)
    return replace(listing, labels=[*map(labelling.mapped, names)])
