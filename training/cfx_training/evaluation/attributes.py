"""The table of which class has which attribute: the answer key for concept methods."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.datasets.csv_files import Row, read_table, read_text
from cfx_runtime.datasets.labels import truth_value
from cfx_runtime.errors import InputError, MissingFileError
from cfx_training.data.name_lists import listed_names

# For AwA2 and CUB: the attributes' names, the matrix, and the value from which a class has one.
_OFFICIAL = (
    ("predicates.txt", "predicate-matrix-binary.txt", 1),
    ("attributes.txt", "class_attribute_labels_continuous.txt", 50),
)


@dataclass(frozen=True)
class AttributeTable:
    """`present` is [classes, attributes]."""

    classes: list[str]
    attributes: list[str]
    present: NDArray[np.bool_]

    def check_covers(self, classes: Sequence[str], concepts: Sequence[str]) -> None:
        if (_find(classes, self.classes) >= 0).sum() < 2:
            raise InputError(f"the attribute table lacks the classes, such as {classes[0]!r}")
        if (_find(concepts, self.attributes) < 0).all():
            raise InputError(
                f"none of the concepts is an attribute, such as {self.attributes[0]!r}"
            )

    def aligned(self, classes: Sequence[str], concepts: Sequence[str]) -> NDArray[np.float32]:
        """[classes, concepts] of 1 and 0, with NaN where the table says nothing."""
        rows, columns = _find(classes, self.classes), _find(concepts, self.attributes)
        padded = np.pad(self.present.astype(np.float32), (0, 1), constant_values=np.nan)
        aligned: NDArray[np.float32] = padded[rows][:, columns]
        return aligned


def read_attributes(path: Path) -> AttributeTable:
    """From the folder of AwA2 or CUB, or a CSV with a `class` column and one for each attribute."""
    if not path.is_dir():
        return _csv_table(path)
    for names, matrix, least in _OFFICIAL:
        # CUB's archive keeps the matrix in a folder below, and the names in the folder above.
        places = (path, path / "attributes", path.resolve().parent)
        found = [[f / name for f in places if (f / name).is_file()] for name in (names, matrix)]
        if all(found):
            return _official_table(path / "classes.txt", found[0][0], found[1][0], least)
    wanted = " nor ".join(f"{names} with {matrix}" for names, matrix, _ in _OFFICIAL)
    raise MissingFileError(f"{path} holds neither {wanted}")


def _official_table(classes: Path, names: Path, matrix: Path, least: int) -> AttributeTable:
    rows, columns = (listed_names(read_text(file)) for file in (classes, names))
    try:
        values = np.array(read_text(matrix).split(), float).reshape(len(rows), len(columns))
    except ValueError as error:
        raise InputError(f"{matrix} needs {len(rows)} rows of {len(columns)} numbers") from error
    return AttributeTable(rows, [*map(_in_words, columns)], values >= least)


def _csv_table(path: Path) -> AttributeTable:
    rows = read_table(path, ("class",))
    columns = [name for name in (rows[0].cells if rows else ()) if name not in ("class", "")]
    if not columns:
        raise InputError(f"{path} needs a row for each class, and a column for each attribute")
    present: dict[str, list[bool]] = {}
    for row in rows:
        values = [_truth(row, name) for name in columns]
        if present.setdefault(_key(row.cells["class"]), values) != values:
            raise InputError(f"{row.where}: {row.cells['class']!r} has another row that differs")
    return AttributeTable(list(present), columns, np.array([*present.values()]))


def _truth(row: Row, column: str) -> bool:
    is_present = truth_value(row.cells[column])
    if is_present is None:
        raise InputError(f"{row.where}: {column!r} must be 1 or 0, not {row.cells[column]!r}")
    return is_present


def _in_words(name: str) -> str:
    """CUB's `has_wing_color::blue` becomes `blue wing color`."""
    part, _, value = name.removeprefix("has_").rpartition("::")
    return f"{value} {part}".replace("_", " ").strip() if part else name


def _key(name: str) -> str:
    return " ".join(re.sub(r"[_+]", " ", normalize("NFC", _in_words(name)).casefold()).split())


def _find(names: Sequence[str], among: Sequence[str]) -> NDArray[np.int64]:
    position = {_key(name): index for index, name in enumerate(among)}
    return np.array([position.get(_key(name), -1) for name in names], np.int64)
