"""Read CSV files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cfx_runtime.errors import InputError, MissingFileError

SEPARATORS = ",;\t|"
# How a row names an image, as prose seldom does.
IMAGE_NAME = re.compile(r"\w\.(jpe?g|png|tiff?|bmp|webp|gif|dcm)\b", re.IGNORECASE)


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

    That line also settles the separator. A caller that looks twice passes the file's `text`, since
    a pipe can be read only once.
    """
    lines = io.StringIO(read_text(path) if text is None else text).readlines()
    for number, line in enumerate(lines):
        if all(column in line.casefold() for column in columns):
            for separator in SEPARATORS:
                header = [cell.casefold() for cell in cells_of(line, separator)]
                if set(columns) <= set(header):
                    rows = rows_under(header, number, lines, separator, path)
                    check_columns(columns, header, rows, path)
                    return rows
    return None


def cells_of(line: str, separator: str) -> list[str]:
    reader = csv.reader([line[: csv.field_size_limit()]], **_dialect(separator))
    return [cell.strip() for cell in next(reader)]


def rows_under(
    header: list[str], number: int, lines: list[str], separator: str, path: Path
) -> list[Row]:
    """The header is `lines[number]`. Empty rows, fences and repeats of it are skipped."""
    reader, start = csv.reader(lines[number + 1 :], **_dialect(separator)), number + 1
    rows, names = [], [name.casefold() for name in header]
    try:
        for record in reader:
            where, end = f"{path}, line {start + 1}", number + 1 + reader.line_num
            if end > start + 1 and _swallows_rows(lines[start:end], separator, len(header)):
                raise InputError(f"{where}: a quote is left open, and hides the rows below it")
            start, cells = end, [cell.strip() for cell in record]
            if not "".join(cells).strip("`") or [cell.casefold() for cell in cells] == names:
                continue
            if any(cells[len(header) :]):
                raise InputError(
                    f"{where} has more cells than the header; quote text with a separator"
                )
            rows.append(Row(where, dict(zip(header, cells + [""] * len(header), strict=False))))
    except csv.Error as error:
        raise InputError(f"{path}, line {start + 1}: {error}; is a quote left open?") from error
    return rows


def check_columns(used: Sequence[str], header: Sequence[str], rows: list[Row], path: Path) -> None:
    for column in used:
        if header.count(column) > 1:
            raise InputError(f"{path} has two columns named {column!r}")
        for row in rows:
            if "\n" in row.cells[column]:
                raise InputError(f"{row.where}: a cell spans several lines; is a quote left open?")


def _dialect(separator: str) -> dict[str, Any]:
    return {"delimiter": separator, "skipinitialspace": True}


def _swallows_rows(record: list[str], separator: str, width: int) -> bool:
    """A note may span lines, unless its quote never closes or its lines look like rows."""
    try:
        next(csv.reader(record, strict=True, **_dialect(separator)))
    except csv.Error:
        return True
    # In prose a space follows a comma.
    bare = re.compile(f"{re.escape(separator)}(?! )")
    return any(
        len(bare.split(line)) >= width or IMAGE_NAME.search(line.partition(separator)[0])
        for line in record[1:]
        if separator in line
    )
