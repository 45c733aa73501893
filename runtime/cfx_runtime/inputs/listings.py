"""List the images of one folder or table, with their labels, and what is left out."""

import functools
import logging
import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.class_folders import (
    are_parts,
    class_level,
    masks_among,
    repeated_subfolders,
)
from cfx_runtime.inputs.columns import UnclearColumnsError, file_column, header_score, label_cells
from cfx_runtime.inputs.file_names import FileNames
from cfx_runtime.inputs.labels import Labelling
from cfx_runtime.inputs.table_files import TABLE_SUFFIXES, read_table_file
from cfx_runtime.inputs.tables import Row, check_columns
from cfx_runtime.inputs.walking import Cause, Contents, Skipped, not_a_file, walk, warn_of

log = logging.getLogger(__name__)

# Hugging Face's and Roboflow's names. These hold over any class folders.
_OWN_TABLES = ("metadata", "_classes")
_MOST_NAMED = 5


@dataclass(frozen=True)
class Listing:
    """Every picture of the folder or table `source` is in `files` or in `skipped`.

    Without `labels`, `why_unlabelled` is the error for those who need them. `order` lists the
    classes, where the data does. `lost_folders` are those of which no picture is listed.
    """

    source: Path
    files: list[Path]
    labels: list[str] | None
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    why_unlabelled: str = ""
    order: Sequence[str] = ()
    lost_folders: list[str] = field(default_factory=list)

    @property
    def pictures(self) -> list[Path]:
        return [*self.files, *(each.file for each in self.skipped)]

    def where(self, keep: Callable[[Path], bool]) -> "Listing":
        rows = [row for row, file in enumerate(self.files) if keep(file)]
        return replace(
            self,
            files=[self.files[row] for row in rows],
            labels=None if self.labels is None else [self.labels[row] for row in rows],
            skipped=[each for each in self.skipped if keep(each.file)],
        )

    def log(self) -> None:
        for text in self.notes:
            log.info(f"note: {text}")
        warn_of(self.skipped)


class Folder:
    """A folder's contents, read once, with the masks set apart."""

    def __init__(self, path: Path, labelling: Labelling) -> None:
        self.path, self._labelling = path, labelling
        found = walk(path)
        self._masks = masks_among(found.pictures, path, labelling)
        self.contents = Contents(
            [file for file in found.images if file not in self._masks],
            [each for each in found.skipped if each.file not in self._masks],
            found.others,
        )

    def listing(self, tables: Sequence[Path] = (), sure: Sequence[Path] = ()) -> Listing:
        """By a table if one has the labels, and else by class folders.

        `tables` lie outside, and may be about it; the `sure` ones are.
        """
        inside = tables_in(self.path, self.contents.others)
        sure = [*sure, *(table for table in inside if table.stem.lower() in _OWN_TABLES)]
        unlabelled = None
        for table in sure:
            if (listing := self.by_table(table)).labels is not None:
                return listing
            unlabelled = unlabelled or listing
        by_folders = self._by_class_folders()
        tables = [x for x in (*tables, *inside) if x not in sure and self._may_hold(x, by_folders)]
        found, doubt = self._covering(tables)
        if len(found) > 1:
            both = f"{found[0].source} or {found[1].source}"
            raise InputError(f"{both} may have the labels; name one with --labels")
        if found:
            return found[0]
        names = set(by_folders.labels or ())
        if unlabelled and (all(map(str.isdecimal, names)) or not self._are_classes(by_folders)):
            return unlabelled
        if self._labelling.names_a_table:
            return unlabelled or self.unlabelled(doubt or f"{self.path} has no table of labels")
        return self.unlabelled(doubt) if doubt and are_parts(names) else by_folders

    def by_table(self, table: Path) -> Listing:
        names = FileNames([self.path, table.parent], lambda: self.contents.pictures)
        return self.completed(list_table(table, names, self._labelling))

    def completed(self, listing: Listing) -> Listing:
        """A table's listing, with the pictures that have no row as skipped."""
        table, in_table = listing.source, {*map(absolute, listing.pictures)}
        no_row = [
            Skipped(file, Cause.NO_ROW, f"{file}, which has no row in {table.name}")
            for file in self.contents.images
        ]
        rest = [x for x in no_row + self.contents.skipped if absolute(x.file) not in in_table]
        notes = listing.notes + self._not_pictures(table)
        return replace(listing, skipped=listing.skipped + rest, notes=notes)

    def unlabelled(self, why: str = "") -> Listing:
        why = why or f"{self.path} has no labels; give class folders, or a table as --labels"
        found = self.contents
        return Listing(self.path, found.images, None, found.skipped, self._not_pictures(), why)

    def _by_class_folders(self) -> Listing:
        images, depth = self.contents.images, len(self.path.parts)
        level = class_level(images, self.path, self._labelling) if images else None
        if level is None:
            return self.unlabelled()
        depth += level
        files = [file for file in images if len(file.parts) > depth + 1]
        labels, notes = [file.parts[depth] for file in files], self._not_pictures()
        loose = [
            Skipped(file, Cause.NO_CLASS_FOLDER, f"{file}, which is in no class folder")
            for file in images
            if len(file.parts) <= depth + 1
        ]
        if level:
            notes.append(
                f"the class folders are those such as {Path(*files[0].parts[: depth + 1])}"
            )
        elif not self._labelling.classes.names and (
            inner := repeated_subfolders(files, self.path, level)
        ):
            log.warning(
                f"warning: each class folder has {listed(inner)}; if those are the classes, give "
                "a table as --labels"
            )
        unread = self.contents.skipped
        lost = {x.file.parts[depth] for x in unread if len(x.file.parts) > depth + 1} - {*labels}
        return Listing(self.path, files, labels, unread + loose, notes, lost_folders=sorted(lost))

    def _are_classes(self, by_folders: Listing) -> bool:
        names, classes = set(by_folders.labels or ()), self._labelling.classes
        if classes.names:
            return any(self._labelling.is_class(x) or classes.index(x) is not None for x in names)
        return len(names) > 1 and not are_parts(names)

    def _may_hold(self, table: Path, by_folders: Listing) -> bool:
        """Class folders hold over a stray table, which may be of predictions. Numbered ones may be
        shards."""
        if self._labelling.names_a_table or not self._are_classes(by_folders):
            return True
        return "label" in table.stem.lower() and all(
            map(str.isdecimal, set(by_folders.labels or ()))
        )

    def _covering(self, tables: Sequence[Path]) -> tuple[list[Listing], str]:
        """Those that label most of the pictures, and what is wrong with the first other."""
        found, doubts = [], []
        for table in tables:
            try:
                listing = self.by_table(table)
            except InputError as error:
                doubts.append(str(error))
                continue
            if 2 * sum(x.cause is Cause.NO_ROW for x in listing.skipped) > len(
                self.contents.images
            ):
                doubts.append(f"{table} names few of the pictures; to use it, give it as --labels")
            elif listing.labels is None:
                doubts.append(listing.why_unlabelled)
            else:
                found.append(listing)
        return found, doubts[0] if doubts else ""

    def _not_pictures(self, used: Path | None = None) -> list[str]:
        names = [str(x.relative_to(self.path)) for x in self.contents.others if x != used]
        if self._masks:
            example = min(self._masks).relative_to(self.path)
            names.insert(0, f"masks such as {example} ({len(self._masks):,})")
        return [f"passed over, as no images: {listed(names)}"] if names else []


def list_table(path: Path, names: FileNames, labelling: Labelling) -> Listing:
    table = read_table_file(path, functools.partial(header_score, labelling=labelling))
    column = file_column(
        table, labelling, lambda name: names.name_pictures([x.cells[name] for x in table.rows])
    )
    check_columns([column], table.columns, table.rows, path)
    files = names.files([_file_cell(row, column) for row in table.rows])
    try:
        cells = label_cells(table, column, labelling)
    except UnclearColumnsError as error:
        why = str(error) if len(table.columns) > 1 else f"{path} has no labels"
        return _without_pipes(Listing(path, files, None, why_unlabelled=why))
    blank_is_none = labelling.classes.multi_label
    if not (blank_is_none or any(cells.labels)):
        why = f"{path} has no labels: every cell of {cells.origin} is empty"
        return _without_pipes(Listing(path, files, None, why_unlabelled=why))
    listing = Listing(path, [], labels := list[str](), order=cells.order)
    if (column.lower(), cells.origin.lower()) != ("file", "'label'"):
        listing.notes.append(
            f"the files are read from the column {column!r}, and the labels from {cells.origin}"
        )
    for row, file, label in zip(table.rows, files, cells.labels, strict=True):
        if label or blank_is_none:
            listing.files.append(file)
            labels.append(label)
        else:
            listing.skipped.append(Skipped(file, Cause.NO_LABEL, f"{row.where} has no label"))
    return _without_pipes(listing)


def tables_in(folder: Path, entries: Sequence[Path]) -> list[Path]:
    """A competition's sample submission has the shape of a table of labels."""
    return [
        path
        for path in entries
        if path.suffix.lower() in TABLE_SUFFIXES and path.parent == folder and path.is_file()
        if not re.search("submission", path.name, re.IGNORECASE)
    ]


def listed_file(row: Row, table: Path) -> Path:
    """The image that a row names, relative to its table."""
    return table.parent / _file_cell(row, "file").replace("\\", "/")


def absolute(path: Path) -> Path:
    """Links are not followed, since a class folder may be one, or hold them."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)


def _file_cell(row: Row, column: str) -> str:
    if not row.cells[column]:
        raise InputError(f"{row.where} names no file")
    return row.cells[column]


def _without_pipes(listing: Listing) -> Listing:
    pipes = []
    for file in listing.files:
        with suppress(OSError, ValueError):  # The reader says what is wrong with the file.
            pipes += [] if stat.S_ISREG(file.stat().st_mode) else [file]
    if not pipes:
        return listing
    bad = set(pipes)
    kept = listing.where(lambda file: file not in bad)
    return replace(kept, skipped=[*listing.skipped, *map(not_a_file, pipes)])
