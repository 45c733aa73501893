"""Find the folders and tables that are named as a split: train, val or test."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cfx_runtime.inputs.parquet import is_parquet
from cfx_runtime.inputs.table_files import tables_among
from cfx_runtime.inputs.walking import entries_of

TRAINING_NAMES = ("train", "training")
HELD_OUT_NAMES = ("val", "valid", "validation", "test", "testing")

# Words that may stand beside a split's own, as in train_images or trainLabels.csv.
_FILLERS = {*"image images img imgs jpg jpeg png label labels metadata data set seg v".split()}


class Place(NamedTuple):
    """A split has a folder, tables that are named as it is, or both."""

    folder: Path | None
    tables: Sequence[Path] = ()


def places(parent: Path, names: Sequence[str]) -> list[Place]:
    """In the order of `names`."""
    entries = entries_of(parent)
    tables, found = tables_among(entries), []
    # A dead link counts, so that it is reported.
    folders = sorted((x for x in entries if not x.is_file()), key=lambda x: len(x.name))
    for name in names:
        folder = next((x for x in folders if split_name(x) == name), None)
        own = [table for table in tables if split_name(table) == name]
        found += [Place(folder, own)] if folder or own else []
    return found


def split_name(path: Path) -> str | None:
    """A shard's name may have anything beside it, as in test-00000-of-00002-9f3a.parquet."""
    name = path.stem if path.suffix[1:].isalpha() else path.name
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    names = [word for word in words if word in TRAINING_NAMES + HELD_OUT_NAMES]
    is_plain = {*words} <= {*names, *_FILLERS} and not (path.is_dir() and re.search(r"\d", name))
    return names[0] if len(names) == 1 and (is_plain or is_parquet(path)) else None
