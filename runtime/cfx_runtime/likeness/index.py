"""A bundle's index of its training images."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.likeness.fingerprints import Fingerprints, Floats
from cfx_runtime.likeness.grouping import Groups
from cfx_runtime.likeness.neighbours import Codes, Rows, as_codes

INDEX_FILE = "index.npz"
# The output of a bundle's graph that `Projection` takes.
SUMMARY = "summary"

_TEXTS = ("folder", "names", "labels")


@dataclass(frozen=True, eq=False)
class Projection:
    """From the means of the classifier's feature maps to a short code."""

    centre: Floats
    axes: NDArray[np.float16]

    def __call__(self, summaries: Floats) -> Codes:
        return as_codes(np.nan_to_num(summaries - self.centre) @ self.axes.astype(np.float32))

    @classmethod
    def read(cls, index_file: bytes) -> "Projection":
        with np.load(io.BytesIO(index_file), allow_pickle=False) as arrays:
            return cls(arrays["centre"], arrays["axes"])


@dataclass(frozen=True, eq=False)
class TrainingIndex:
    """`names` are paths within `folder`, which is `None` for arrays. `labels` are as the data has
    them, if it does. `first` and `strength` are the images' `Groups`."""

    folder: str | None
    names: Sequence[str]
    labels: Sequence[str] | None
    fingerprints: Fingerprints
    first: Rows
    strength: Floats
    codes: Codes
    centre: Floats
    axes: NDArray[np.float16]

    @property
    def groups(self) -> Groups:
        return Groups(self.first, self.strength)

    @classmethod
    def read(cls, file: bytes) -> "TrainingIndex":
        with np.load(io.BytesIO(file), allow_pickle=False) as stored:
            arrays = dict(stored)
        return cls(**json.loads(arrays.pop("texts").tobytes()), **arrays)

    def file(self) -> bytes:
        arrays: dict[str, Any] = {each.name: getattr(self, each.name) for each in fields(self)}
        texts = json.dumps({name: arrays.pop(name) for name in _TEXTS}).encode()
        np.savez(file := io.BytesIO(), texts=np.frombuffer(texts, np.uint8), **arrays)
        return file.getvalue()
