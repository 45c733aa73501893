"""The images of a split, with their labels and what is left out; and those of a table."""

import functools
import logging
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cfx_runtime.datasets.columns import UnclearColumnsError, file_column, header_score
from cfx_runtime.datasets.csv_files import Row, check_columns
from cfx_runtime.datasets.file_names import FileNames
from cfx_runtime.datasets.label_columns import label_cells, may_hold_labels
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.datasets.table_files import needs_a_header, read_table_file
from cfx_runtime.datasets.walking import Cause, Skipped, not_a_file, warn_of
from cfx_runtime.errors import InputError

log = logging.getLogger(__name__)

_MOST_NAMED = 5


@dataclass(frozen=True)
class Listing:
    """Every picture of the folder or table `source` is in `files` or in `skipped`.

    Without `labels`, `why_unlabelled` is the error for those who need them. `order` lists the
    classes, where the data does. `lost_folders` are class folders of which no picture is listed.

    `rows` has each picture's rows of a table, with every column, and `used_columns` are those of
    the file and the label. With `has_unread_columns`, one of the others may hold the labels.

    `split` is empty unless the data set has splits. `why_not_audited` is the error for an audit
    that is left with training images which nobody asked for, and `why_not_trained` its opposite.
    """

    source: Path
    files: list[Path]
    labels: list[str] | None
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    why_unlabelled: str = ""
    order: Sequence[str] = ()
    lost_folders: list[str] = field(default_factory=list)
    rows: Mapping[Path, Sequence[Row]] = field(default_factory=dict)
    used_columns: Sequence[str] = ()
    has_unread_columns: bool = False
    split: str = ""
    why_not_audited: str = ""
    why_not_trained: str = ""

    @property
    def pictures(self) -> list[Path]:
        return [*self.files, *(each.file for each in self.skipped)]

    def where(self, kept: Container[Path]) -> "Listing":
        rows = [row for row, file in enumerate(self.files) if file in kept]
        return replace(
            self,
            files=[self.files[row] for row in rows],
            labels=None if self.labels is None else [self.labels[row] for row in rows],
            skipped=[each for each in self.skipped if each.file in kept],
            rows={file: own for file, own in self.rows.items() if file in kept},
        )

    def log(self) -> None:
        for text in self.notes:
            log.info(f"note: {text}")
        warn_of(self.skipped)


def joined(parts: Sequence[Listing]) -> Listing:
    unlabelled = [part.why_unlabelled for part in parts if part.labels is None]
    return replace(
        parts[0],
        files=[file for part in parts for file in part.files],
        labels=None if unlabelled else [label for part in parts for label in part.labels or ()],
        skipped=[*dict.fromkeys(each for part in parts for each in part.skipped)],
        rows={file: own for part in parts for file, own in part.rows.items()},
        notes=[*dict.fromkeys(text for part in parts for text in part.notes)],
        lost_folders=[name for part in parts for name in part.lost_folders],
        why_unlabelled=unlabelled[0] if unlabelled else "",
    )


def list_table(path: Path, names: FileNames, labelling: Labelling) -> Listing:
    table = read_table_file(path, functools.partial(header_score, labelling=labelling))
    column = file_column(table, labelling, names)
    if not header_score([column], labelling) and names.name_pictures([column]):
        raise needs_a_header(path)
    check_columns([column], table.columns, table.rows, path)
    files = names.files([_file_cell(row, column) for row in table.rows])
    pipes = {file for file in files if _is_no_file(file)}
    skipped = [not_a_file(file) for file in files if file in pipes]
    rows: dict[Path, list[Row]] = {}
    for file, row in zip(files, table.rows, strict=True):
        rows.setdefault(file, []).append(row)
    regular = [file for file in files if file not in pipes]
    unlabelled = Listing(path, regular, None, skipped, rows=rows, used_columns=[column])
    try:
        cells = label_cells(table, column, labelling)
    except UnclearColumnsError as error:
        unread = any(may_hold_labels(table, x, labelling) for x in table.columns if x != column)
        return replace(unlabelled, why_unlabelled=str(error), has_unread_columns=unread)
    used, labels = [], []
    doubted = {file for file, label in zip(files, cells.labels, strict=True) if label is None}
    for row, file, label in zip(table.rows, files, cells.labels, strict=True):
        if file in pipes:
            continue
        if label is None:
            skipped.append(Skipped(file, Cause.UNCERTAIN, f"{row.where} has -1, for uncertain"))
        elif file in doubted:
            continue
        elif label or labelling.classes.multi_label:
            used.append(file)
            labels.append(label)
        else:
            skipped.append(Skipped(file, Cause.NO_LABEL, f"{row.where} has no label"))
    how = f"the files are read from the column {column!r}, and the labels from {cells.origin}"
    is_plain = (column.lower(), cells.origin.lower()) == ("file", "'label'")
    return replace(
        unlabelled,
        files=used,
        labels=labels,
        skipped=skipped,
        notes=[] if is_plain else [how],
        order=cells.order,
        used_columns=[column, *cells.columns],
    )


def some_of(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def listed_file(row: Row, table: Path) -> Path:
    """The image that a row names, relative to its table."""
    return table.parent / _file_cell(row, "file").replace("\\", "/")


def absolute(path: Path) -> Path:
    """Links are not followed, since a class folder may be one, or hold them."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _file_cell(row: Row, column: str) -> str:
    if not row.cells[column]:
        raise InputError(f"{row.where} names no file")
    return row.cells[column]


def _is_no_file(path: Path) -> bool:
    """Such as a named pipe. The reader says what is wrong with any other path."""
    return not os.path.isfile(path) and os.path.exists(path)  # noqa: PTH110, PTH113
