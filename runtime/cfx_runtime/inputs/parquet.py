"""Parquet tables, and the image files inside them.

Such a file has the path `TABLE.parquet/COLUMN/ROW`, so it is read and named like any other.
"""

import bisect
import functools
import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cfx_runtime.errors import InputError, needs_extra

_EMBEDDED = re.compile(r"(.+\.parquet)[/\\]([^/\\]+)[/\\](\d+)", re.IGNORECASE)
_ROW_GROUPS_KEPT = 4


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def is_embedded(path: str | os.PathLike[str]) -> bool:
    match = _EMBEDDED.fullmatch(str(path))
    return match is not None and Path(match[1]).is_file()


def embedded_file(path: str | os.PathLike[str]) -> bytes:
    table, column, row = Path(path).parents[1], Path(path).parent.name, int(Path(path).name)
    version = table.absolute(), table.stat().st_mtime_ns
    starts = _row_group_starts(*version)
    if row >= starts[-1]:
        raise FileNotFoundError(path)
    group = bisect.bisect(starts, row) - 1
    cell = _row_group(*version, column, group)[row - starts[group]].as_py()
    if isinstance(cell, dict):  # Hugging Face's image is either of the two.
        cell = cell["bytes"] or (cell.get("path") and (table.parent / cell["path"]).read_bytes())
    if not cell:
        raise ValueError("its cell is empty")
    return bytes(cell)


def column_names(path: Path) -> list[str]:
    with _parquet(path) as file:
        return list(file.schema_arrow.names)


def read_parquet(path: Path) -> tuple[list[dict[str, Any]], dict[str, list[str]]]:
    """The rows, with each image as its path, and the class names that columns' numbers have."""
    with _parquet(path) as file:
        schema = file.schema_arrow
        images = [each.name for each in schema if _holds_files(each.type)]
        rest = [name for name in schema.names if name not in images]
        rows = file.read(rest).to_pylist() if rest else [{}] * file.metadata.num_rows
    files = ({name: f"{path.name}/{name}/{row}" for name in images} for row in range(len(rows)))
    return [*map(dict.__or__, files, rows)], _class_names(schema.metadata or {})


@contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    with needs_extra("parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from error


def _holds_files(kind: Any) -> bool:
    return bool(re.match(r"(struct<(.*, )?bytes: )?(large_)?binary", str(kind)))


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """As Hugging Face's `ClassLabel` stores them, alone or in a list."""
    names = {}
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        for column, kind in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            inner = kind[0] if isinstance(kind, list) else kind.get("feature", kind)
            if "names" in inner:
                names[column] = [*map(str, inner["names"])]
    return names


@functools.lru_cache(1024)
def _row_group_starts(table: Path, _changed: int) -> list[int]:
    with _parquet(table) as file:
        sizes = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
        return [0, *itertools.accumulate(sizes)]


@functools.lru_cache(_ROW_GROUPS_KEPT)
def _row_group(table: Path, _changed: int, column: str, group: int) -> Any:
    with _parquet(table) as file:
        return file.read_row_group(group, [column])[column]
