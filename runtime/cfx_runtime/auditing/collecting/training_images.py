"""What an audit can know of the training images: their labels, their pictures, the nearest."""

from functools import cached_property
from pathlib import Path

import numpy as np

from cfx_runtime.adjustments.class_measures import ClassMeasures
from cfx_runtime.adjustments.controls import measure
from cfx_runtime.array_maths import Floats
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.schema import Neighbour
from cfx_runtime.errors import Error
from cfx_runtime.image_descriptors import CODE_KEY
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.parquet import is_embedded
from cfx_runtime.similarity.fingerprints import fingerprint, is_copy
from cfx_runtime.similarity.index import TrainingIndex
from cfx_runtime.similarity.neighbours import Rows, neighbours

Truth = tuple[int, ...]

_SHOWN = 3
_MOST_MEASURED = 200  # Of each outcome.


class TrainingImages:
    """`truths` has `None` for an image whose label is missing, or names no class of the model."""

    def __init__(self, index: TrainingIndex, tally: Tally) -> None:
        self.index, self._tally = index, tally
        classes, cells = tally.manifest.label_classes, dict.fromkeys(index.labels or ())
        on = {cell: [cell] for cell in cells}
        if classes.multi_label:
            on = {x: [y for y in classes.parts(x) if not classes.is_off(y)] for x in cells}
        indices = classes.indices(label for labels in on.values() for label in labels)
        known = {label: index for label, index in indices.items() if isinstance(index, int)}
        truth_of = {
            cell: tuple(sorted({known[x] for x in labels}))
            for cell, labels in on.items()
            if known.keys() >= {*labels}
        }
        self.truths: list[Truth | None] = [None] * len(index.names)
        if index.labels:
            self.truths = [*map(truth_of.get, index.labels)]

    @property
    def has_neighbours(self) -> bool:
        return self.index.codes is not None

    def label(self, row: int) -> str | None:
        """As the model names it, or else as the data does."""
        if (truth := self.truths[row]) is not None:
            return self._tally.label_of(truth)
        return self.index.labels[row] if self.index.labels else None

    def add_nearest(self) -> None:
        """To each of the tally's errors."""
        for errors in self._tally.errors_as.values():
            for image, error in errors.items():
                error["nearest"] = [
                    Neighbour(file=self.index.names[x], label=self.label(x), similarity=round(y, 3))
                    for x, y in self._near(image)
                ]

    def measures(self) -> ClassMeasures | None:
        """For a bundle that lacks them. `None` if no labelled image is here."""
        tally, random = self._tally, np.random.default_rng(0)
        labelled = [(row, truth) for row, truth in enumerate(self.truths) if truth is not None]
        members = [
            [row for row, truth in labelled if tally.has(truth, outcome)]
            for outcome in range(len(tally.names))
        ]
        samples = [random.permutation(rows)[:_MOST_MEASURED].tolist() for rows in members]
        places, measured = dict[int, int](), list[dict[str, float]]()
        for row in sorted({row for rows in samples for row in rows}):
            pixels = self.picture(self.index.names[row])
            if pixels is not None:
                places[row] = len(measured)
                measured.append(measure(pixels))
        if not measured:
            return None
        rows_of = [np.array([places[x] for x in rows if x in places], np.intp) for rows in samples]
        multi_label = tally.manifest.multi_label
        return ClassMeasures.of(measured, rows_of, by_label=True, multi_label=multi_label)

    def picture(self, name: str) -> Pixels | None:
        """From the index's folder, or from around the audited one if the data has moved since.

        A file that does not match its fingerprint is some other picture.
        """
        audited, row = self._tally.folder.absolute(), self._rows[name]
        for folder in filter(None, (self.index.folder, audited, *audited.parents[:2])):
            for path in (
                Path(folder, name),
                Path(folder, Path(self.index.folder or "").name, name),
            ):
                pixels = self._read(path)
                if pixels is not None and is_copy(
                    fingerprint(pixels), self.index.fingerprints[row]
                ):
                    return pixels
        return None

    def _read(self, path: Path) -> Pixels | None:
        try:
            is_file = path.is_file() or is_embedded(path)
            return self._tally.manifest.preprocessing.apply(path) if is_file else None
        except (Error, OSError):
            return None

    def _near(self, image: int) -> list[tuple[int, float]]:
        places, rows, cosines = self._neighbours
        if image not in places:
            return []
        pairs = zip(rows[places[image]].tolist(), cosines[places[image]].tolist(), strict=True)
        return [(row, cosine) for row, cosine in pairs if cosine > -np.inf]

    @cached_property
    def _neighbours(self) -> tuple[dict[int, int], Rows, Floats]:
        if self.index.codes is None:
            return {}, np.zeros(0, np.intp), np.zeros(0, np.float32)
        images, codes = self._tally.descriptors.column(CODE_KEY)
        near = neighbours(codes.reshape(-1, self.index.codes.shape[1]), self.index.codes, _SHOWN)
        return {image: n for n, image in enumerate(images.tolist())}, near.rows, near.similarities

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.index.names)}
