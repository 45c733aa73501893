"""What the report shows of each error, made during the pass, and where the changes fall."""

import base64
import heapq
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.figures import outlines
from cfx_runtime.answers.sentences import has_addition
from cfx_runtime.answers.status import Status
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.observing import Observation
from cfx_runtime.auditing.schema import Mistake, Place
from cfx_runtime.auditing.wording import error_sentences
from cfx_runtime.drawing.strips import difference
from cfx_runtime.drawing.whole_pictures import WholePicture
from cfx_runtime.errors import Error
from cfx_runtime.inputs.images import Pixels, as_image
from cfx_runtime.inputs.preprocessing import Preprocessing

# Twice what the page shows, so that a picture can be enlarged.
SIDE = 224
UNTOUCHED = "The image"

_MOST_ERRORS = 1000
_NEAR_AN_END, _PAPER_OR_INK = 0.25, 0.8
_PLACE_SIDE = 32
_PLACES_IN_WORDS = (
    *("top left", "top", "top right"),
    *("left", "centre", "right"),
    *("bottom left", "bottom", "bottom right"),
)


@dataclass(frozen=True)
class Picture:
    url: str
    caption: str
    size: tuple[int, int]

    @classmethod
    def of(cls, image: Image.Image, caption: str) -> "Picture":
        file = io.BytesIO()
        image.save(file, "JPEG", quality=72)
        url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        return cls(url, caption, image.size)


def sized(pixels: Pixels, white: int, side: int = SIDE) -> Image.Image:
    picture = as_image(pixels, white)
    scale = side / max(picture.size)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture.resize(size, Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX)


@dataclass
class ChangeSums:
    """Sums over the errors that got one class: of the images, and of what had to change."""

    count: int = 0
    images: Any = 0.0
    changes: Any = 0.0

    def described(self, predicted: str) -> Place:
        ninths = [
            part.sum()
            for band in np.array_split(self.changes, 3)
            for part in np.array_split(band, 3, axis=1)
        ]
        most = int(np.argmax(ninths))
        share = round(float(ninths[most] / sum(ninths)), 4)
        return Place(
            predicted=predicted, count=self.count, place=_PLACES_IN_WORDS[most], share=share
        )


class Thumbnails:
    """Holds pictures of the surest errors only, so that they do not grow with the data."""

    def __init__(self, model: AuditedModel) -> None:
        self._model, self._preprocessing = model, model.manifest.preprocessing
        self._pictures: dict[int, list[Picture]] = {}
        self._sentences: dict[int, str] = {}
        self._least_sure: list[tuple[float, int, int]] = []
        self.places: dict[str, ChangeSums] = {}

    def add(self, image: Observation, row: Mistake, result: Explanation) -> None:
        self._sentences[id(row)] = error_sentences(result)
        entry = row["probability"] or 0, -len(self._sentences), id(row)
        is_kept = len(self._least_sure) < _MOST_ERRORS or entry > self._least_sure[0]
        if not (is_kept or result.image is not None or self._model.has_patches):
            return
        pixels = self.read(image.file) if image.pixels is None else image.pixels
        if pixels is None:
            return
        if result.image is None and self._model.has_patches:
            assert result.target_index is not None
            words, result = result, self._model.edit(pixels, result.target_index)
            self._sentences[id(row)] = error_sentences(result, words)
        # Where a patch fits says nothing of what misled the model.
        if result.image is not None and result.status is Status.FOUND and not has_addition(result):
            self._place(row, pixels, result.image, result.mask)
        if is_kept:
            untouched = Picture.of(sized(pixels, self._preprocessing.white), UNTOUCHED)
            answer = _answer(result, pixels, self._preprocessing)
            self._pictures[id(row)] = [untouched, *answer]
            heapq.heappush(self._least_sure, entry)
            if len(self._least_sure) > _MOST_ERRORS:
                del self._pictures[heapq.heappop(self._least_sure)[-1]]

    def pictures(self, row: Mistake) -> list[Picture]:
        """Of the image, and of its counterfactual if that is a picture."""
        return self._pictures.get(id(row), [])

    def sentences(self, row: Mistake) -> str:
        """The row's own `sentence`, with the source of a patch and any second answer."""
        return self._sentences[id(row)]

    def read(self, file: str) -> Pixels | None:
        """The files of a Ray job need not be on this machine."""
        try:
            return self._preprocessing.apply(file)
        except Error:
            return None

    def _place(
        self, row: Mistake, pixels: Pixels, answer: Pixels, mask: NDArray[Any] | None
    ) -> None:
        if mask is None:
            mask = np.abs(np.atleast_3d(answer).astype(np.float32) - pixels).max(2)
        side = min(_PLACE_SIDE, *mask.shape)
        small = Image.fromarray(mask.astype(np.float32)).resize((side, side), Image.Resampling.BOX)
        if total := np.asarray(small).sum():
            place = self.places.setdefault(row["predicted"], ChangeSums())
            place.count += 1
            longest = min(max(mask.shape), 2 * _PLACE_SIDE)
            place.images += np.asarray(sized(pixels, self._preprocessing.white, longest), float)
            # Each error counts the same, however large its change.
            place.changes += np.asarray(small) / total


def _answer(result: Explanation, pixels: Pixels, preprocessing: Preprocessing) -> list[Picture]:
    """None for an answer in words, or for an attempt that changed nothing."""
    if result.image is None or (result.mask is not None and not result.mask.any()):
        return []
    kinds = " and ".join(dict.fromkeys(change.kind for change in result.changes))
    done = kinds.capitalize() or ("Redrawn" if result.mask is None else "Edited")
    outcome = f"called {result.target}" if result.status is Status.FOUND else "not enough"
    whole = WholePicture(result.image, None, SIDE, preprocessing.reading)
    caption = f"{done}: {outcome}"
    if result.changes:
        return [Picture.of(whole.marked(outlines(result, None).values()), caption)]
    # Such an edit both adds and removes within one area, which a line around it would not show.
    white = preprocessing.white
    change = difference(np.atleast_3d(result.image), pixels, white)
    return [
        Picture.of(whole.plain(), caption),
        Picture.of(sized(change, 255), _key_of_a_difference(pixels / white)),
    ]


def _key_of_a_difference(levels: NDArray[Any]) -> str:
    """`levels` are from 0 to 1. A drawing is grey, and nearly all of it is paper or full ink."""
    dark, light = np.mean(levels < _NEAR_AN_END), np.mean(levels > 1 - _NEAR_AN_END)
    if levels.shape[2] > 1 or dark + light < _PAPER_OR_INK or not min(dark, light):
        return "Red: made brighter. Blue: made darker"
    if dark > light:
        return "Red: ink added. Blue: ink removed"
    return "Blue: ink added. Red: ink removed"
