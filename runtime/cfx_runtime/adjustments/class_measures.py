"""How each class's training images measure on the controls. It holds no pixel and no name."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats

MEASURES_FILE = "measures.npz"
# Each stands for an equal share of the images, and the middle one is the median.
_QUANTILES = (np.arange(33) + 0.5) / 33


@dataclass(frozen=True)
class Gap:
    """By `amount`, an outcome's images measure more than the rest.

    `boundary` parts the two best. `share` of its images are on its side, and `share_of_rest`.
    """

    amount: float
    boundary: float
    share: float
    share_of_rest: float


@dataclass(frozen=True, eq=False)
class ClassMeasures:
    """`quantiles` is [outcomes, controls, 33], and NaN for an outcome whose count is 0.

    The outcomes are the manifest's: the classes or, if `multi_label`, the labels and then their
    absences. Images count for their label if `by_label`, and otherwise for their prediction.
    """

    controls: tuple[str, ...]
    quantiles: Floats
    counts: NDArray[np.int64]
    by_label: bool
    multi_label: bool

    @classmethod
    def of(
        cls,
        measures: Sequence[Mapping[str, float]],
        rows_of: Sequence[NDArray[np.intp]],
        *,
        by_label: bool,
        multi_label: bool,
    ) -> "ClassMeasures":
        """`measures` are those of each image, and `rows_of` lists each outcome's images."""
        controls = tuple(measures[0])
        table = np.array([[each[name] for name in controls] for each in measures])
        quantiles = np.full((len(rows_of), len(controls), len(_QUANTILES)), np.nan, np.float32)
        for outcome, rows in enumerate(rows_of):
            if len(rows):
                quantiles[outcome] = np.quantile(table[rows], _QUANTILES, axis=0).T
        counts = np.array([len(rows) for rows in rows_of], np.int64)
        return cls(controls, quantiles, counts, by_label, multi_label)

    @classmethod
    def read(cls, file: bytes) -> "ClassMeasures":
        with np.load(io.BytesIO(file), allow_pickle=False) as arrays:
            return cls(
                tuple(arrays["controls"].tolist()),
                arrays["quantiles"],
                arrays["counts"],
                bool(arrays["by_label"]),
                bool(arrays["multi_label"]),
            )

    def file(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, **vars(self))
        return file.getvalue()

    @property
    def medians(self) -> Floats:
        """[outcomes, controls]"""
        return self.quantiles[:, :, len(_QUANTILES) // 2]

    def auroc(self, outcome: int, control: str) -> float:
        """The chance that an image of the outcome measures more than one of the rest.

        It is a half where either has no images.
        """
        values, weights = self._rest(outcome, control)
        if not self.counts[outcome] or not len(values):
            return 0.5
        own = self.quantiles[outcome, self.controls.index(control)]
        wins = (np.sign(own[:, None] - values).mean(0) + 1) / 2
        return float(wins @ weights)

    def gap(self, outcome: int, control: str) -> Gap:
        """That between the medians or, if wider, between the quartiles on the outcome's side.

        The medians would miss a look that under half of its images have. Both sides need images.
        """
        side = 1 if self.auroc(outcome, control) > 0.5 else -1
        own = np.sort(side * self.quantiles[outcome, self.controls.index(control)])
        values, weights = self._rest(outcome, control)
        order = np.argsort(side * values)
        rest, weights = side * values[order], weights[order]
        levels = 0.5, 0.75
        of_rest = np.interp(levels, np.cumsum(weights) - weights / 2, rest)
        amount = max(0, *(np.interp(levels, _QUANTILES, own) - of_rest))
        every = np.sort(np.r_[own, rest])
        cuts = (every[1:] + every[:-1]) / 2
        shares, of_others = (own > cuts[:, None]).mean(1), (rest > cuts[:, None]) @ weights
        # Where the two overlap evenly, any cut would do, so the rest's images weigh a little more.
        best = np.argmax(shares - 1.25 * of_others)
        return Gap(*map(float, (side * amount, side * cuts[best], shares[best], of_others[best])))

    def _rest(self, outcome: int, control: str) -> tuple[Floats, NDArray[np.float64]]:
        """The quantiles of the other classes, or of a label's other side, and their shares."""
        outcomes = np.arange(len(self.counts))
        if self.multi_label:
            is_other = outcomes == (outcome + len(outcomes) // 2) % len(outcomes)
        else:
            is_other = outcomes != outcome
        others = np.flatnonzero(is_other & (self.counts > 0))
        weights = np.repeat(self.counts[others], len(_QUANTILES))
        values = self.quantiles[others, self.controls.index(control)].ravel()
        return values, weights / max(weights.sum(), 1)
