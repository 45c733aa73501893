"""What a bundle keeps to recognise its training images, and an index of those images.

A bundle's file has a projection and one-way digests. Only in format 3 does it hold a whole index.
"""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats
from cfx_runtime.similarity.digests import DIGEST, Digests
from cfx_runtime.similarity.fingerprints import Fingerprints, upgraded
from cfx_runtime.similarity.grouping import Groups
from cfx_runtime.similarity.neighbours import Codes, as_codes

INDEX_FILE = "index.npz"
# The output of a bundle's graph that `Projection` takes.
SUMMARY = "summary"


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


def index_file(projection: Projection, digests: Digests) -> bytes:
    """The digests are sorted, since their order would tell each image's class."""
    file = io.BytesIO()
    np.savez(file, centre=projection.centre, axes=projection.axes, digests=np.unique(digests))
    return file.getvalue()


def digests_in(file: bytes) -> Digests:
    """Format 3 has none."""
    with np.load(io.BytesIO(file), allow_pickle=False) as arrays:
        return np.asarray(arrays.get("digests", np.zeros(0, DIGEST)))


@dataclass(frozen=True, eq=False)
class TrainingIndex:
    """`names` are paths within `folder`, which is `None` for arrays. `labels` are as the data has
    them, if it does. `codes` need a bundle with a projection. `sources` has names by source id."""

    folder: str | None
    names: Sequence[str]
    labels: Sequence[str] | None
    fingerprints: Fingerprints
    groups: Groups
    codes: Codes | None
    sources: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def stored_in(cls, file: bytes) -> "TrainingIndex | None":
        with np.load(io.BytesIO(file), allow_pickle=False) as arrays:
            if "texts" not in arrays:
                return None
            return cls(
                **json.loads(arrays["texts"].tobytes()),
                fingerprints=upgraded(arrays["fingerprints"]),
                groups=Groups(arrays["first"], arrays["strength"]),
                codes=arrays["codes"],
            )
