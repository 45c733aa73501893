"""The Parquet file of `cfx ray`: what it says of its job, and its rows as an audit needs them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.datasets.listings import Listing
from cfx_runtime.errors import InputError
from cfx_runtime.image_descriptors import Descriptors, unpacked

DESCRIPTORS, SPLIT, CELLS = "traits", "split", "cells"

_KEY = b"cfx"
_ROWS_AT_A_TIME = 64
_UNUSED = ("maps", "extras", CELLS)


@dataclass(frozen=True)
class Job:
    """The `file` column is relative to `folder`.

    `skipped` has the file, cause and error of each picture that has no row, of the split that
    an audit takes. `why_not_audited` is as in a `Listing`. With `records_splits`, the rows have a
    column `split` if they are of more than one.
    """

    folder: str
    bundle_id: str
    method: str
    preprocessed: bool
    skipped: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    lost_folders: Sequence[str] = ()
    why_not_audited: str = ""
    records_splits: bool = False

    @classmethod
    def of(cls, listing: Listing, bundle_id: str, method: str, preprocessed: bool) -> "Job":
        skipped = [(str(each.file), each.cause, each.error) for each in listing.skipped]
        left_out = skipped, listing.notes, listing.lost_folders, listing.why_not_audited
        return cls(
            str(listing.source), bundle_id, method, preprocessed, *left_out, records_splits=True
        )

    def noted_in(self, schema: pa.Schema) -> pa.Schema:
        return schema.with_metadata({_KEY: json.dumps(asdict(self))})


class StoredJob:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._file = pq.ParquetFile(path)
            self.job = Job(**json.loads(self._file.schema_arrow.metadata[_KEY]))
        except (pa.ArrowException, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is not a whole output of this release's cfx ray; run that again"
            ) from error

    def column(self, name: str) -> list[str] | None:
        if name not in self._file.schema_arrow.names:
            return None
        return list(self._file.read([name])[name].to_pylist())

    def batches(self) -> Iterator[list[tuple[Explanation, Descriptors]]]:
        try:
            wanted = [name for name in self._file.schema_arrow.names if name not in _UNUSED]
            for batch in self._file.iter_batches(_ROWS_AT_A_TIME, columns=wanted):
                yield [
                    (
                        Explanation.from_dict(row),
                        unpacked(row[DESCRIPTORS]) if row.get(DESCRIPTORS) else {},
                    )
                    for row in batch.to_pylist()
                ]
        except pa.ArrowException as error:
            raise InputError(f"{self._path} is damaged: {error}") from error
