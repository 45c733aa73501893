"""Tell the names of splits, and find the folders and tables that have one."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from cfx_runtime.datasets.parquet_tables import is_parquet
from cfx_runtime.datasets.table_files import tables_among
from cfx_runtime.datasets.walking import entries_of

TRAIN = "train"
# An audit takes the first group that has labels. Within a group, it does not choose.
HELD_OUT_GROUPS = (("val",), ("test",), ("dev", "eval", "holdout"))

_SPELLINGS = {
    TRAIN: "train training trn trainval",
    "val": "val valid validation validate",
    "test": "test testing tst",
    "dev": "dev devel development",
    "eval": "eval evaluation",
    "holdout": "holdout heldout",
}
SPLIT_OF_WORD = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
# Words that may stand beside a split's own, as in train_images, trainLabels.csv or is_valid.
_FILLERS = {
    *"image images img imgs jpg jpeg png label labels metadata data dataset set split".split(),
    *"seg v is in for use used flag only sample public private".split(),
}
_JOINED_FILLER = re.compile(r"(data)?(set)?$|(images|imgs)$")


class Place(NamedTuple):
    """A split has a folder, tables that are named as it is, or both."""

    split: str
    folder: Path | None
    tables: Sequence[Path] = ()

    @property
    def path(self) -> Path:
        return self.folder or self.tables[0]


def places(parent: Path) -> list[Place]:
    """Beside `val`, a numbered folder such as `val2` is none."""
    entries = entries_of(parent)
    # eval.json and the like hold a training run's metrics.
    tables = [x for x in tables_among(entries) if x.suffix != ".json" or split_name(x) != "eval"]
    folders = [x for x in entries if not x.is_file()]  # A dead link counts, so that it is reported.
    found = []
    for split in _SPELLINGS:
        own_tables = [table for table in tables if split_name(table) == split]
        own_folders = [folder for folder in folders if split_name(folder) == split]
        unnumbered = [x for x in own_folders if not re.search(r"\d", x.name)]
        found += [Place(split, folder, own_tables) for folder in unnumbered or own_folders]
        if own_tables and not own_folders:
            found.append(Place(split, None, own_tables))
    return found


def split_name(path: Path) -> str | None:
    """A shard's name may have anything beside it, as in test-00000-of-00002-9f3a.parquet."""
    if is_parquet(path):
        return split_in(" ".join(x for x in words_of(path.stem) if x in SPLIT_OF_WORD))
    return split_in(path.stem if path.suffix[1:].isalpha() else path.name)


@functools.lru_cache(256)  # It is asked of every row.
def split_in(name: str) -> str | None:
    """The split that a folder, a column or a cell is named as: `val` for Validation2017."""
    joined = "".join(word for word in words_of(name) if word not in _FILLERS)
    return SPLIT_OF_WORD.get(_JOINED_FILLER.sub("", joined, count=1))


def split_mentioned(name: str) -> str | None:
    """Like `split_in`, whatever words stand beside the split's own: `train` for train_small."""
    return next(filter(None, map(split_in, words_of(name))), split_in(name))


def words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+", spaced.lower())
