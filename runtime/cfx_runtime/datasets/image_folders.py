"""Label the pictures of one folder, by its class folders or by a table."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cfx_runtime.datasets.class_folders import (
    are_parts,
    class_level,
    masks_among,
)
from cfx_runtime.datasets.file_names import FileNames
from cfx_runtime.datasets.label_columns import RivalColumnsError, is_label_name
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.datasets.listings import Listing, absolute, list_table, some_of
from cfx_runtime.datasets.split_names import SPLIT_OF_WORD
from cfx_runtime.datasets.table_files import tables_among
from cfx_runtime.datasets.walking import Cause, Contents, Skipped, walk
from cfx_runtime.errors import InputError

# Hugging Face's and Roboflow's names.
_OWN_TABLES = ("metadata", "_classes")


class Folder:
    """Its contents are read once, with the masks set apart. `beside` are tables named as it is."""

    def __init__(self, path: Path, labelling: Labelling, beside: Sequence[Path] = ()) -> None:
        self.path, self._labelling = path, labelling
        found = walk(path)
        for name in labelling.classes.names:  # A walk takes a class such as .NET for hidden.
            if (
                name.startswith(".")
                and name.strip(".")
                and "/" not in name
                and (path / name).is_dir()
            ):
                own = walk(path / name)
                found.images += own.images
                found.skipped += own.skipped
        self._masks = masks_among(found.pictures, path, labelling)
        self._tables = [*beside, *tables_among(x for x in found.others if x.parent == path)]
        self.contents = Contents(
            [file for file in found.images if file not in self._masks],
            [each for each in found.skipped if each.file not in self._masks],
            [*beside, *found.others],
        )

    def listing(self) -> Listing:
        """A table that is surely the folder's comes first, then class folders, then any table."""
        unread = []
        for table in filter(self._is_own, self._tables):
            listing = self._by_table(table)
            if listing.labels is not None:
                self._check_against_folders(listing)
                return listing
            unread.append(listing)
        by_folders, is_asked = self._by_class_folders(), self._labelling.names_a_table
        names = {*(by_folders.labels or ())}
        are_numbers = all(map(str.isdecimal, names))  # They may be shards.
        strays = [table for table in self._tables if not self._is_own(table)]
        if are_classes := self._are_classes(names) and not is_asked:
            # A stray table beside class folders may well hold predictions.
            strays = [x for x in strays if are_numbers and "label" in x.stem.lower()]
        found, doubts = self._covering(strays)
        if len(found) > 1:
            both = f"{found[0].source} or {found[1].source}"
            raise InputError(f"{both} may have the labels; name one with --labels")
        if found:
            return found[0]
        if is_asked or (unread and (are_numbers or not are_classes)):
            return self._unlabelled_by(unread + doubts)
        return self._unlabelled_by(doubts) if doubts and are_parts(names) else by_folders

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

    def _unlabelled_by(self, tables: list[Listing]) -> Listing:
        """The cause is that of a table that may have the labels, or else of the first."""
        for table in tables:
            if table.has_unread_columns:
                return replace(self.unlabelled(table.why_unlabelled), has_unread_columns=True)
        return self.unlabelled(tables[0].why_unlabelled if tables else "")

    def _is_own(self, table: Path) -> bool:
        if table.parent == self.path:
            return table.stem.lower() in _OWN_TABLES
        return table.suffix.lower() == ".csv" and table.stem.lower() in SPLIT_OF_WORD

    def _check_against_folders(self, listing: Listing) -> None:
        """Without a model's classes, a table's only other column may as well hold a camera."""
        _, column, *more = listing.used_columns
        is_asked = self._labelling.names_a_table
        if is_asked or more or is_label_name(column) or self._labelling.classes.names:
            return
        folders = [file.parent.name for file in listing.files]
        if self._are_classes({*folders}) and folders != listing.labels:
            raise InputError(
                f"the labels may be the folders of {self.path}, or the column {column!r} of "
                f"{listing.source}; give --label-column {column}, or move the table away"
            )

    def _by_table(self, table: Path) -> Listing:
        names = FileNames([self.path, table.parent], lambda: self.contents.pictures)
        return self.completed(list_table(table, names, self._labelling))

    def _by_class_folders(self) -> Listing:
        images, unread = self.contents.images, self.contents.skipped
        level = class_level(images, self.path, self._labelling) if images else None
        if level is None:
            return self.unlabelled()
        depth = len(self.path.parts) + level
        files = [file for file in images if len(file.parts) > depth + 1]
        loose = [
            Skipped(file, Cause.NO_CLASS_FOLDER, f"{file}, which is in no class folder")
            for file in images
            if len(file.parts) <= depth + 1
        ]
        labels, notes = [file.parts[depth] for file in files], self._not_pictures()
        if level:
            example = Path(*files[0].parts[: depth + 1])
            notes.append(f"the class folders are those such as {example}")
        lost = {x.file.parts[depth] for x in unread if len(x.file.parts) > depth + 1} - {*labels}
        return Listing(self.path, files, labels, unread + loose, notes, lost_folders=sorted(lost))

    def _are_classes(self, names: set[str]) -> bool:
        classes = self._labelling.classes
        if classes.names:
            return any(self._labelling.is_class(x) or classes.index(x) is not None for x in names)
        return len(names) > 1 and not are_parts(names)

    def _covering(self, tables: Sequence[Path]) -> tuple[list[Listing], list[Listing]]:
        """Those that label most of the pictures, and the others with what is wrong."""
        found, doubts = [], []
        for table in tables:
            try:
                listing = self._by_table(table)
            except InputError as error:
                has_rivals = isinstance(error, RivalColumnsError)
                doubts.append(replace(self.unlabelled(str(error)), has_unread_columns=has_rivals))
                continue
            without_a_row = sum(x.cause is Cause.NO_ROW for x in listing.skipped)
            if 2 * without_a_row > len(self.contents.images):
                why = f"{table} names few of the pictures; to use it, give it as --labels"
                doubts.append(self.unlabelled(why))
            elif listing.labels is None:
                doubts.append(listing)
            else:
                found.append(listing)
        return found, doubts

    def _not_pictures(self, used: Path | None = None) -> list[str]:
        others = [x for x in self.contents.others if not used or absolute(x) != absolute(used)]
        names = [os.path.relpath(x, self.path) for x in others]
        if self._masks:
            example = min(self._masks).relative_to(self.path)
            names.insert(0, f"masks such as {example} ({len(self._masks):,})")
        return [f"passed over, as no images to classify: {some_of(names)}"] if names else []


def by_shared_table(table: Path, paths: Sequence[Path], labelling: Labelling) -> list[Listing]:
    """Each folder takes the rows of its own pictures, from a table that may have more."""
    folders = [Folder(path, labelling) for path in paths]
    pictures = [file for folder in folders for file in folder.contents.pictures]
    # No one of several folders is the root of every row.
    roots = [*(paths if len(paths) == 1 else ()), table.parent, paths[0].parent]
    whole = list_table(table, FileNames(roots, lambda: pictures), labelling)
    present = {*map(absolute, pictures)}
    strays = [file for file in whole.pictures if absolute(file) not in present]
    # A few absent files are the folder's own. Many are of a larger set, as with a partial download.
    are_own = len(paths) == 1 and 2 * len(strays) < len(whole.pictures)
    absent = {file for file in strays if are_own and not os.path.exists(file)}  # noqa: PTH110
    if others := [file.name for file in strays if file not in absent]:
        whole.notes.append(f"rows of {table.name} that name no picture here: {some_of(others)}")
    splits = []
    for folder in folders:
        own = {*map(absolute, [*folder.contents.pictures, *absent])}
        part = whole.where({file for file in whole.pictures if absolute(file) in own})
        why = f"{table} names no picture in {folder.path}"
        listing = folder.completed(part) if part.pictures else folder.unlabelled(why)
        splits.append(replace(listing, source=folder.path))
    return splits
