"""The two tests in pixels: paste into images that are right, and erase from those that are not."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import islice

import numpy as np

from cfx_runtime.auditing.collecting.audited_model import Answer, AuditedModel
from cfx_runtime.auditing.collecting.tally import Tally, short_name
from cfx_runtime.auditing.findings.trials import Turned
from cfx_runtime.auditing.schema import Mended
from cfx_runtime.errors import Error
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.views import Box
from cfx_runtime.patches.patterns import Crop
from cfx_runtime.patches.windows import elsewhere, pasted

HOSTS, MOST_ERASED = 48, 24
# Pasting ends here if neither the crops nor their controls have turned an image.
_FIRST_HOSTS = 16
# Errors are few, so each has several controls. Then four that mend can be beyond chance.
_ERASED_CONTROLS = 3
_MOST_UNREAD = 200


class Prover:
    """Images are taken in an order that their names settle, so any listing gives the same audit."""

    def __init__(self, model: AuditedModel, tally: Tally) -> None:
        self._model, self._tally, self._truths = model, tally, [*tally.truths]
        self.read, self.unread = lru_cache(2 * HOSTS)(self._pixels), set[int]()
        self.untouched = cache(self._untouched)

    def paste(self, crops: Sequence[Crop], outcome: int) -> Turned | None:
        """The crops take turns. Each goes where it was in its own picture, as does its control."""
        counts, tried = np.zeros((len(crops), 2), np.int64), 0
        rises: list[list[list[float]]] = [[] for _ in crops]
        for image, host in islice(self.hosts(outcome), HOSTS if crops else 0):
            if tried == _FIRST_HOSTS and not counts.any():
                break
            row = tried % len(crops)
            edits = (
                pasted(host, x, crops[row].box) for x in (crops[row].pixels, crops[row].control)
            )
            answers = [*map(self._model.answer, edits)]
            counts[row] += [outcome in x.outcomes for x in answers]
            rises[row].append([x.rise_from(self.untouched(image), outcome) for x in answers])
            tried += 1
        if not tried:
            return None
        return Turned(tried, counts, np.array([np.mean(x, 0) for x in rises if x]))

    def erase(
        self, errors: Iterable[int], outcome: int, place: Callable[[int, Pixels], Box]
    ) -> tuple[Turned | None, list[Mended]]:
        """An error is mended if it gets its label, and not merely another wrong class."""
        counts, mended = [], []
        for image, pixels in islice(self.readable(sorted(errors, key=self.seed)), MOST_ERASED):
            row, box = self._tally.errors_as[outcome][image], place(image, pixels)
            label, random = self._tally.names.index(row["label"]), self.random(image)
            boxes = box, *elsewhere(box, pixels.shape, _ERASED_CONTROLS, random)
            edits = (self._model.erased(pixels, each, label) for each in boxes)
            counts.append([label in self._model.answer(each).outcomes for each in edits])
            if counts[-1][0]:
                mended.append(Mended(file=row["file"], box=[*box]))
        return Turned(len(counts), np.array(counts, np.int64)) if counts else None, mended

    def hosts(self, outcome: int) -> Iterator[tuple[int, Pixels]]:
        """Images that the model gets right, and for which the outcome would be wrong."""
        lacks = [not self._tally.has(truth, outcome) for truth in self._truths]
        return self.readable(x for x in self._right if lacks[self._tally.truth_of[x]])

    def readable(self, images: Iterable[int]) -> Iterator[tuple[int, Pixels]]:
        """Duplicates count once. The files of a Ray job need not be on this machine."""
        for image in images:
            if len(self.unread) >= _MOST_UNREAD:
                return
            if image not in self._tally.repeats and (pixels := self.read(image)) is not None:
                yield image, pixels

    def random(self, image: int) -> np.random.Generator:
        return np.random.default_rng(self.seed(image))

    def seed(self, image: int) -> int:
        name = os.fsencode(short_name(self._tally.files[image], self._tally.folder))
        return int.from_bytes(hashlib.sha256(name).digest()[:8])

    @cached_property
    def _right(self) -> list[int]:
        wrong = self._tally.wrong_images()
        return sorted({*range(len(self._tally.files))} - wrong, key=self.seed)

    def _untouched(self, image: int) -> Answer:
        pixels = self.read(image)
        assert pixels is not None
        return self._model.answer(pixels)

    def _pixels(self, image: int) -> Pixels | None:
        try:
            return self._model.manifest.preprocessing.apply(self._tally.files[image])
        except Error:
            self.unread.add(image)
            return None
