"""Find the pictures in a folder, and account for everything else that is there."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path

from cfx_runtime.errors import InputError
from cfx_runtime.folders import OUTPUT_MARKER
from cfx_runtime.inputs.formats import IMAGE_SUFFIXES, why_foreign

log = logging.getLogger(__name__)

_HIDDEN = (".", "__MACOSX", "lost+found")


class Cause(StrEnum):
    """Why a picture is left out. `audit.json` has these names."""

    UNREADABLE = auto()
    FOLDER = auto()
    FORMAT = auto()
    NO_CLASS_FOLDER = auto()
    NO_LABEL = auto()
    NO_ROW = auto()
    NO_SPLIT = auto()
    UNCERTAIN = auto()
    UNKNOWN_LABEL = auto()
    NAN = auto()
    LEFT_OUT = auto()


# Each follows a count, as in "3 with no label".
CAUSE_WORDS: dict[str, str] = {
    Cause.UNREADABLE: "that cannot be read",
    Cause.FOLDER: "standing for a whole folder that cannot be read",
    Cause.FORMAT: "in DICOM or another format that cfx does not read",
    Cause.NO_CLASS_FOLDER: "in no class folder",
    Cause.NO_LABEL: "with no label",
    Cause.NO_ROW: "with no row in the table",
    Cause.NO_SPLIT: "in no known split",
    Cause.UNCERTAIN: "with an uncertain label",
    Cause.UNKNOWN_LABEL: "with a label that is no class",
    Cause.NAN: "for which the model gives NaN",
    Cause.LEFT_OUT: "with a label that --leave-out names",
}


@dataclass(frozen=True)
class Skipped:
    """`error` names the file. A folder that cannot be read counts as one."""

    file: Path
    cause: Cause
    error: str


@dataclass
class Contents:
    """`others` are no pictures: tables, notes and the like."""

    images: list[Path] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)

    @property
    def pictures(self) -> list[Path]:
        return [*self.images, *(each.file for each in self.skipped)]


def walk(folder: Path, follow_links: bool = True) -> Contents:
    """All that is in and below a folder, in order, without hidden files or cfx's answers."""
    found, pending = Contents(), [(folder, tuple[Path, ...]())]
    while pending:
        parent, above = pending.pop()
        real = Path(os.path.realpath(parent))
        if any(each.is_relative_to(real) for each in above):  # A link back up would never end.
            found.others.append(parent)
            continue
        try:
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError as error:
            cause = f"cannot read {parent}: {error.strerror}"
            found.skipped.append(Skipped(parent, Cause.FOLDER, cause))
            continue
        if above and any(entry.name == OUTPUT_MARKER for entry in entries):
            continue
        below = _sort_into(found, parent, entries, follow_links)
        pending += [(path, (*above, real)) for path in reversed(below)]
    return found


def entries_of(folder: Path) -> list[Path]:
    """None for what cannot be listed, which `walk` reports."""
    try:
        return sorted(x for x in folder.iterdir() if not x.name.startswith(_HIDDEN))
    except OSError:
        return []


def find_images(folder: Path) -> list[Path]:
    """The images of a folder that has no labels to keep. It warns of other pictures."""
    found = walk(folder, follow_links=False)
    warn_of(found.skipped)
    return found.images


def image_files(inputs: Sequence[Path]) -> list[Path]:
    """The files that are named, and the images in the folders that are."""
    files = [file for item in inputs for file in (find_images(item) if item.is_dir() else [item])]
    if not files:
        raise InputError(f"there are no images in {', '.join(map(str, inputs))}")
    return files


def warn_of(skipped: Iterable[Skipped]) -> None:
    by_cause = defaultdict(list)
    for each in skipped:
        by_cause[each.cause].append(each.error)
    for cause, errors in by_cause.items():
        count = f"{len(errors):,}, such as {errors[0]}"
        log.warning(f"warning: files {CAUSE_WORDS[cause]} are left out: {count}")


def not_a_file(path: Path) -> Skipped:
    """Opening a named pipe would wait for ever."""
    return Skipped(path, Cause.UNREADABLE, f"{path} is not a regular file")


def _sort_into(
    found: Contents, parent: Path, entries: list[os.DirEntry[str]], follow_links: bool
) -> list[Path]:
    """Returns the folders among the entries."""
    folders: list[Path] = []
    for entry in entries:
        if entry.name.startswith(_HIDDEN):
            continue
        path = parent / entry.name
        is_dead = entry.is_symlink() and not os.path.exists(path)  # noqa: PTH110
        if not is_dead and entry.is_dir():
            (folders if follow_links or not entry.is_symlink() else found.others).append(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES:
            if is_dead or entry.is_file():  # The reader says what is wrong with a link.
                found.images.append(path)
            else:
                found.skipped.append(not_a_file(path))
        elif is_dead and not path.suffix[1:].isalpha():
            error = f"{path} is a link that leads nowhere"
            found.skipped.append(Skipped(path, Cause.FOLDER, error))
        elif why := why_foreign(path):
            found.skipped.append(Skipped(path, Cause.FORMAT, f"{path}: {why}"))
        else:
            found.others.append(path)
    return folders
