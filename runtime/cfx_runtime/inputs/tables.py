"""Read CSV files as people and spreadsheets save them."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cfx_runtime.errors import InputError, MissingFileError

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Row:
    where: str
    cells: dict[str, str]


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError as error:
        raise MissingFileError(f"there is no file {path}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def read_table(path: Path, columns: Sequence[str], text: str | None = None) -> list[Row]:
    rows = find_table(path, columns, text)
    if rows is None:
        raise InputError(f"{path} needs a header row with the columns {','.join(columns)}")
    return rows


def find_table(path: Path, columns: Sequence[str], text: str | None = None) -> list[Row] | None:
    """The rows under the first line that names all of `columns`, keyed on lower-case names.

    That line also settles the separator. Titles, empty rows, fences and repeats of it are skipped.
    A caller that looks twice passes the file's `text`, since a pipe can be read only once.
    """
    lines = io.StringIO(read_text(path) if text is None else text).readlines()
    for number, line in enumerate(lines):
        if all(column in line.casefold() for column in columns):
            for separator in _SEPARATORS:
                header = [cell.casefold() for cell in _records([line], separator, path, 0)[0][1]]
                if set(columns) <= set(header):
                    body = _records(lines[number + 1 :], separator, path, number + 1)
                    return _rows(header, body, columns, path)
    return None


def _records(
    lines: list[str], separator: str, path: Path, skipped: int
) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        return [(skipped + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {skipped + reader.line_num}: {error}") from error


def _rows(
    header: list[str], body: list[tuple[int, list[str]]], columns: Sequence[str], path: Path
) -> list[Row]:
    for column in columns:
        if header.count(column) > 1:
            raise InputError(f"{path} has two columns named {column!r}")
    rows = []
    for line, cells in body:
        where = f"{path}, line {line}"
        if not "".join(cells).strip("`") or [cell.casefold() for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(f"{where} has more cells than the header; quote text with a separator")
        if any("\n" in cell for name, cell in zip(header, cells, strict=False) if name in columns):
            raise InputError(f"{where}: a cell spans several lines; is a quote left open?")
        padded = cells + [""] * len(header)
        rows.append(Row(where, dict(zip(header, padded, strict=False))))
    return rows
