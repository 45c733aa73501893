"""Read a table of labels, as CSV, JSON or Parquet, into columns of text."""

import io
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cfx_runtime.datasets.csv_files import (
    IMAGE_NAME,
    SEPARATORS,
    Row,
    cells_of,
    read_text,
    rows_under,
)
from cfx_runtime.datasets.parquet_tables import read_parquet
from cfx_runtime.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet")
_LINES_TO_THE_HEADER = 100


@dataclass(frozen=True)
class Table:
    """`names` has what a column's numbers stand for, where the file says."""

    path: Path
    columns: list[str]
    rows: list[Row]
    names: dict[str, list[str]] = field(default_factory=dict)


def read_table_file(path: Path, known_names: Callable[[list[str]], int]) -> Table:
    """`known_names` scores a line's cells as a header, which tells it from a title."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        table = _of_records(path, *read_parquet(path))
    elif suffix in (".json", ".jsonl", ".ndjson"):
        table = _of_records(path, map(_flat_task, _json_records(path)), {})
    else:
        table = _delimited(path, known_names)
    if not table.rows:
        content = "a header but no rows" if table.columns else "no rows"
        raise InputError(f"{path} has {content}")
    return table


def tables_among(entries: Iterable[Path]) -> list[Path]:
    """A competition's sample submission only has the shape of a table of labels."""
    named = (x for x in entries if x.suffix.lower() in _SUFFIXES)
    return [x for x in named if x.is_file() and "submission" not in x.name.lower()]


def needs_a_header(path: Path) -> InputError:
    return InputError(f"{path} needs a header row that names its columns, such as file,label")


def _delimited(path: Path, known_names: Callable[[list[str]], int]) -> Table:
    """The header is the first line that looks most like one. It also settles the separator."""
    lines = io.StringIO(read_text(path)).readlines()
    top = [n for n, line in enumerate(lines[:_LINES_TO_THE_HEADER]) if re.search(r"\w", line)]
    scores = {}
    for number, below in zip(top, top[1:] + top[-1:], strict=True):
        if IMAGE_NAME.search(lines[number]):
            break
        for separator in SEPARATORS:
            cells, under = (cells_of(lines[n], separator) for n in (number, below))
            scores[number, separator] = _as_a_header(cells, under, known_names(cells))
    if not any(scores.values()):
        raise needs_a_header(path)
    number, separator = max(scores, key=scores.__getitem__)
    header = cells_of(lines[number], separator)
    return Table(path, header, rows_under(header, number, lines, separator, path))


def _as_a_header(cells: list[str], under: list[str], known: int) -> int:
    """From 0 to 3. `known` counts the kinds of column that it names: of files, and of labels."""
    filled = sum(map(bool, cells))
    if filled < 2:
        return min(known, 1)
    # A title has fewer cells than the line below it. pandas leaves its index unnamed.
    is_full = len(cells) == len(under) and filled + (not cells[0]) >= sum(map(bool, under))
    return 3 if known == 2 else 2 * bool(known or is_full)


def _json_records(path: Path) -> list[dict[str, Any]]:
    """A list of objects, or one on each line."""
    text, records = read_text(path), []
    whole = text.lstrip().startswith("[")
    for number, line in enumerate([text] if whole else text.split("\n"), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            where = path if whole else f"{path}, line {number},"
            raise InputError(f"{where} is not a JSON row or a list of them: {error}") from error
    records = records[0] if whole else records
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} must have one JSON object for each image")
    return records


def _flat_task(record: dict[str, Any]) -> dict[str, Any]:
    """A task of Label Studio has its file under `data`, and its choices in its last annotation."""
    if not (isinstance(record.get("data"), dict) and "annotations" in record):
        return record
    try:
        done = [each for each in record["annotations"] if not each.get("was_cancelled")]
        results = done[-1]["result"] if done else []
        chosen = {x["from_name"]: x["value"] for x in results if "choices" in x.get("value", ())}
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"task {record.get('id')} is not as Label Studio exports it") from error
    return {**record["data"], **chosen}


def _of_records(
    path: Path, records: Iterable[Mapping[str, Any]], names: dict[str, list[str]]
) -> Table:
    records = list(records)
    columns = list(dict.fromkeys(name for record in records for name in record))
    rows = [
        Row(f"{path}, row {number}", {name: cell_text(record.get(name)) for name in columns})
        for number, record in enumerate(records, 1)
    ]
    return Table(path, columns, rows, names)


def cell_text(value: Any) -> str:
    """As a CSV would have it, with the items of a list parted by bars."""
    if isinstance(value, dict):
        return cell_text(value.get("choices") or value.get("path"))
    if isinstance(value, list):
        return "|".join(map(cell_text, value))
    return "" if value is None else re.sub(r"[\r\n]+", " ", str(value)).strip()
