"""Embeddings on disk, keyed on the content of the model and of what it embedded."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from cfx_runtime.errors import InputError
from cfx_runtime.progress import progress

log = logging.getLogger(__name__)

Item = TypeVar("Item")

_BATCH_SIZE = 32


@torch.no_grad()
def cached_embeddings(
    title: str, model: str, items: Mapping[str, Item], embed: Callable[[Sequence[Item]], Tensor]
) -> dict[str, Tensor]:
    """A vector for each key of `items`. Each batch is saved, so an interruption loses little."""
    found = {}
    with _database() as database:
        for key in items:
            query = "SELECT vector FROM embeddings WHERE model = ? AND item = ?"
            for (blob,) in database.execute(query, (model, key)):
                found[key] = torch.tensor(np.frombuffer(blob, np.float32))
        missing = [key for key in items if key not in found]
        log.info(f"{title}: {len(found)} cached, {len(missing)} to embed")
        for start in progress(range(0, len(missing), _BATCH_SIZE), title):
            keys = missing[start : start + _BATCH_SIZE]
            found |= dict(zip(keys, embed([items[key] for key in keys]).cpu(), strict=True))
            rows = [(model, key, found[key].numpy().tobytes()) for key in keys]
            with database:
                database.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)", rows)
    return found


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    folder = Path(os.environ.get("CFX_CACHE") or Path.home() / ".cache" / "cfx")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "embeddings.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS embeddings (model, item, vector, UNIQUE (model, item))"
            )
            yield database
    except sqlite3.DatabaseError as error:
        raise InputError(f"cannot use the cache {path}: {error}; it is safe to delete") from error
