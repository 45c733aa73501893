"""The image files inside a Parquet table.

Such a file has the path `TABLE.parquet/COLUMN/ROW`, so it is read and named like any other.
"""

import bisect
import functools
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cfx_runtime.errors import InputError, needs_extra

_EMBEDDED = re.compile(r"(.+\.parquet)[/\\]([^/\\]+)[/\\](\d+)", re.IGNORECASE)
_ROW_GROUPS_KEPT = 4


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


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    with needs_extra("parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}") from error


@functools.lru_cache(1024)
def _row_group_starts(table: Path, _changed: int) -> list[int]:
    with open_parquet(table) as file:
        sizes = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
        return [0, *itertools.accumulate(sizes)]


@functools.lru_cache(_ROW_GROUPS_KEPT)
def _row_group(table: Path, _changed: int, column: str, group: int) -> Any:
    with open_parquet(table) as file:
        return file.read_row_group(group, [column])[column]
