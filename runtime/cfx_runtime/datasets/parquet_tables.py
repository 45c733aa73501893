"""A Parquet file as a table of labels."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from cfx_runtime.inputs.parquet import open_parquet


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def column_names(path: Path) -> list[str]:
    with open_parquet(path) as file:
        return list(file.schema_arrow.names)


def read_parquet(path: Path) -> tuple[list[dict[str, Any]], dict[str, list[str]]]:
    """The rows, with each image as its path, and the class names that columns' numbers have."""
    with open_parquet(path) as file:
        schema = file.schema_arrow
        images = [each.name for each in schema if _holds_files(each.type)]
        rest = [name for name in schema.names if name not in images]
        rows = file.read(rest).to_pylist() if rest else [{}] * file.metadata.num_rows
    files = ({name: f"{path.name}/{name}/{row}" for name in images} for row in range(len(rows)))
    return [*map(dict.__or__, files, rows)], _class_names(schema.metadata or {})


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
