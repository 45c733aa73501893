"""Find the picture that a table's cell names: by path, by name, by id or by URL."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from cfx_runtime.datasets.csv_files import IMAGE_NAME
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.parquet import is_embedded

_SAMPLE = 200
# Label Studio puts eight digits before the name of a file that is uploaded.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


class FileNames:
    """A path starts at one of `roots`. If no cell is such a path, `pictures` are searched."""

    def __init__(self, roots: Sequence[Path], pictures: Callable[[], Sequence[Path]]) -> None:
        self._roots, self._pictures = roots, pictures

    def name_pictures(self, cells: Sequence[str]) -> bool:
        sample = [cell for cell in _sample(cells) if cell]
        if 2 * len(set(sample)) <= len(sample) and not any(map(IMAGE_NAME.search, sample)):
            return False  # Labels repeat, and may be numbers as the files' names are.
        return self._root(sample) is not None or any(map(self._matches, sample))

    def files(self, cells: Sequence[str]) -> list[Path]:
        """One that is not found keeps its path, so that reading it says so."""
        if root := self._root(cells):
            return [root / _path(cell) for cell in cells]
        uses = Counter(_parts(cell)[-1] for cell in set(cells))
        files = []
        for cell in cells:
            found = self._matches(cell, by_name_alone=uses[_parts(cell)[-1]] == 1)
            if len(found) > 1:
                raise InputError(
                    f"{cell!r} may be {found[0]} or {found[1]}; name the files in full, or give "
                    "their folder as the data and the table as --labels"
                )
            files.append(found[0] if found else self._roots[0] / _path(cell))
        return files

    def _root(self, cells: Sequence[str]) -> Path | None:
        paths = [*map(_path, _sample(cells))]
        counts = {root: sum(_is_there(root / path) for path in paths) for root in self._roots}
        return max(counts, key=counts.__getitem__) if any(counts.values()) else None

    def _matches(self, cell: str, by_name_alone: bool = True) -> list[Path]:
        """Those whose path ends as the cell does, for the most folders."""
        *folders, name = _parts(cell)
        names = name, _UPLOAD_PREFIX.sub("", name), _number(name)
        found = next((self._index[each] for each in names if each in self._index), [])
        if not folders:
            return found
        shared = [_common_end(folders, _parts(str(file))[:-1]) for file in found]
        most = max([*shared, 0 if by_name_alone else 1])
        return [file for file, count in zip(found, shared, strict=True) if count == most]

    @functools.cached_property
    def _index(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for file in self._pictures():
            stem = file.stem.casefold()
            for key in {file.name.casefold(), stem, _number(stem)}:
                index[key].append(file)
        return dict(index)


def _common_end(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, reversed(one), reversed(other))))


def _sample(cells: Sequence[str]) -> Sequence[str]:
    return cells[:: max(1, len(cells) // _SAMPLE)]


def _path(cell: str) -> str:
    return cell.replace("\\", "/")


def _is_there(path: Path) -> bool:
    # Unlike Path's, these do not raise for a cell that is too long to be a name.
    return (os.path.lexists(path) and not os.path.isdir(path)) or is_embedded(path)  # noqa: PTH112


def _parts(cell: str) -> list[str]:
    if "://" in cell or cell.startswith("/data/"):
        cell = unquote(cell.replace("?d=", "").partition("?")[0])
    return _path(cell).casefold().split("/")


def _number(name: str) -> str:
    """A spreadsheet drops an id's leading zeros, and may add a fraction."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"#\1", name)
