"""The training pictures that a bundle keeps, to copy from."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.array_maths import Floats
from cfx_runtime.inputs.deep_files import stored_pixels
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area
from cfx_runtime.patches.fillings import Canvas, nearness
from cfx_runtime.patches.matching import Pictures, Surroundings
from cfx_runtime.patches.strangeness import window_codes
from cfx_runtime.similarity.digests import digest, source_id

# The most pictures of one outcome, and how many of the first are tried as additions.
DONORS, ADDED = 48, 16
# Above this, a place may show the very thing that gives its picture's class.
_TELLING = 0.4
# A filling keeps off such a place where another fits nearly as well.
_AVOIDED = 0.03
# In cells: how far a sign reaches from its peak, and its margin.
_REACH, _MARGIN = 20, 2
_OUTCOMES_IN_MEMORY = 8


def telling_place(evidence: Floats) -> Area:
    """The cells that show a picture's class best, with a margin."""
    return areas.grown(areas.around_the_peak(evidence, _REACH), _MARGIN)


class Sign(NamedTuple):
    """The `place` in which a donor shows its class."""

    donor: int
    place: Area
    surroundings: Surroundings


@dataclass(frozen=True)
class Donors:
    """The pictures of one outcome, the most convincing first, and their evidence for it.

    `white` is the top of their range.
    """

    white: int
    sources: Sequence[str] = ()
    pixels: Sequence[Pixels] = ()
    evidence: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    @cached_property
    def plain(self) -> Pictures:
        """To erase with, and so without the signs of their own class."""
        avoided = (self.evidence > _TELLING) * _AVOIDED
        return Pictures(self.pixels, self.white, avoided, mirrored=True)

    @cached_property
    def windows(self) -> Floats | None:
        return window_codes(self.plain.cells()) if self.pixels else None

    @cached_property
    def signs(self) -> list[Sign]:
        signs = []
        for donor in [index for index, each in enumerate(self.evidence) if each.any()][:ADDED]:
            cells = Canvas(self.pixels[donor], self.white).cells
            place = planes.padded(telling_place(self.evidence[donor]), cells.shape[1:]) > 0
            signs.append(Sign(donor, place, Surroundings(cells, nearness(place) * ~place, place)))
        return signs


@dataclass(frozen=True, eq=False)
class Bank:
    """A picture is a PNG or JPEG, which ends at its entry of `ends` in `content`.

    Its entry of `sources` is the `source_id` of the training image, and never a name.

    Each row of `uses` is an outcome and one of its pictures. That row of `evidence` says, in 0..255
    for each cell, where the picture shows the outcome, and that of `strengths` how strongly.
    """

    sources: NDArray[np.str_]
    content: NDArray[np.uint8]
    ends: NDArray[np.int64]
    uses: NDArray[np.int64]
    evidence: NDArray[np.uint8]
    strengths: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    @classmethod
    def of(
        cls,
        sources: Sequence[str],
        files: Sequence[bytes],
        uses: Sequence[tuple[int, int]],
        evidence: Sequence[NDArray[np.uint8]],
        strengths: Sequence[float] = (),
    ) -> "Bank":
        return cls(
            np.array(sources, np.str_),
            np.frombuffer(b"".join(files), np.uint8),
            np.cumsum([*map(len, files)], dtype=np.int64),
            np.array(uses, np.int64).reshape(-1, 2),
            np.array(evidence, np.uint8),
            np.array(strengths, np.float32),
        )

    @classmethod
    def read(cls, file: bytes) -> "Bank":
        with np.load(io.BytesIO(file), allow_pickle=False) as arrays:
            return cls.of_arrays(arrays)

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, Any]) -> "Bank":
        """Format 3 has file names in place of digests. They are dropped here."""
        stored = {each.name: arrays[each.name] for each in fields(cls)[1:]}
        if "digests" in arrays:
            return cls(arrays["digests"], **stored)
        bank = cls(np.zeros(0, np.str_), **stored)
        sources = [source_id(digest(bank.picture(index))) for index in range(len(bank.ends))]
        return replace(bank, sources=np.array(sources, np.str_))

    def arrays(self) -> dict[str, Any]:
        stored = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        return {"digests": self.sources, **stored}

    def file(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, **self.arrays())
        return file.getvalue()

    @property
    def has_pictures(self) -> bool:
        return len(self.ends) > 0

    def without_pictures(self) -> "Bank":
        """It keeps no pixel and no evidence, and still knows each outcome's `strength`."""
        return replace(
            self, content=self.content[:0], ends=self.ends[:0], evidence=self.evidence[:0]
        )

    def encoded(self, index: int) -> bytes:
        return self.content[self.ends[index - 1] if index else 0 : self.ends[index]].tobytes()

    def picture(self, index: int) -> Pixels:
        with Image.open(io.BytesIO(self.encoded(index)), formats=["PNG", "JPEG"]) as picture:
            return np.atleast_3d(stored_pixels(picture))

    def strength(self, outcome: int) -> float:
        """What the peak of its pictures usually adds to an outcome's log-odds."""
        strengths = self.strengths[self.uses[:, 0] == outcome]
        return float(np.median(strengths)) if len(strengths) else 0.0

    def warm_up(self, white: int) -> None:
        if not self.has_pictures:
            return
        for outcome in np.unique(self.uses[:, 0])[:_OUTCOMES_IN_MEMORY].tolist():
            donors = self.donors(outcome, white)
            _ = donors.plain.spectra, donors.windows, donors.signs

    @cached_property
    def donors(self) -> Callable[[int, int], Donors]:
        """By the outcome, and the top of the pictures' range."""
        return lru_cache(_OUTCOMES_IN_MEMORY)(self._donors)

    def _donors(self, outcome: int, white: int) -> Donors:
        rows = np.flatnonzero((self.uses[:, 0] == outcome) & self.has_pictures)
        indices = self.uses[rows, 1].tolist()
        return Donors(
            white,
            self.sources[indices].tolist(),
            [self.picture(index) for index in indices],
            np.divide(self.evidence[rows], 255, dtype=np.float32),
        )


def names_in_format_3(file: bytes) -> dict[str, str]:
    """By source id, for an audit's report. Later formats have none."""
    with np.load(io.BytesIO(file), allow_pickle=False) as arrays:
        if "sources" not in arrays:
            return {}
        sources = Bank.of_arrays(arrays).sources.tolist()
        return dict(zip(sources, arrays["sources"].tolist(), strict=True))
