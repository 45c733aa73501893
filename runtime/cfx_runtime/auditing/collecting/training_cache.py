"""What an audit has measured of training files, kept on disk for the next audit of that bundle."""

import logging
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

log = logging.getLogger(__name__)

_BUNDLES_KEPT = 8


class TrainingCache:
    """Its keys are digests of the files' content. It holds thumbnails, so only its owner may look.

    An audit can do without it, so one that cannot be used gets a warning.
    """

    def __init__(self, bundle_id: str) -> None:
        root = os.environ.get("CFX_CACHE") or os.path.expanduser("~/.cache/cfx")  # noqa: PTH111
        self._file, self._works = Path(root, "audits", f"{bundle_id}.sqlite"), True
        with self._failing_softly():
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._file.touch(0o600)
            by_age = sorted(self._file.parent.glob("*.sqlite"), key=os.path.getmtime)
            for old in by_age[:-_BUNDLES_KEPT]:
                old.unlink(missing_ok=True)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found = {}
        if self._works:
            with self._failing_softly(), self._database() as database:
                query = "SELECT key, value FROM images WHERE key = ?"
                for key in keys:
                    found.update(dict(database.execute(query, (key,))))
        return found

    def put(self, values: dict[bytes, bytes]) -> None:
        if self._works and values:
            with self._failing_softly(), self._database() as database:
                database.executemany("INSERT OR REPLACE INTO images VALUES (?, ?)", values.items())

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._file, timeout=60)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS images (key PRIMARY KEY, value)")
            yield database

    @contextmanager
    def _failing_softly(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._works = False
            log.warning(
                f"Warning: cannot use the cache {self._file} ({error}), so every audit reads the "
                "training images again; delete it, or set CFX_CACHE to a writable folder"
            )
