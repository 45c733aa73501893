"""The pictures of a report."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageOps

from cfx_runtime.adjustments.controls import in_words
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.tally import outcome_names
from cfx_runtime.auditing.collecting.thumbnails import SIDE, UNTOUCHED, Picture, Thumbnails, sized
from cfx_runtime.auditing.collecting.training_images import TrainingImages
from cfx_runtime.auditing.findings.cues import Cue
from cfx_runtime.auditing.report.duplicate_groups import Member
from cfx_runtime.auditing.schema import Adjusted, Audit, Mended, Mistake
from cfx_runtime.drawing.whole_pictures import WholePicture
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches.windows import window_of

_CHANGED = (255, 170, 0)
_CROPS, _CROP_SIDE, _SMALL_SIDE = 8, 128, 160


class Gallery:
    """Whatever is drawn on an image comes after the untouched image."""

    def __init__(
        self,
        audit: Audit,
        thumbnails: Thumbnails,
        model: AuditedModel,
        training: TrainingImages | None,
    ) -> None:
        self._pattern_numbers = {x["name"]: n for n, x in enumerate(audit["patterns"])}
        self._thumbnails, self._model, self._training = thumbnails, model, training
        self._preprocessing = model.manifest.preprocessing
        self.why_no_maps: str | None = None

    def of_error(self, row: Mistake) -> list[Picture]:
        return self._thumbnails.pictures(row)

    def sentences(self, row: Mistake) -> str:
        return self._thumbnails.sentences(row)

    def of_file(self, file: str, caption: str = UNTOUCHED, small: bool = False) -> list[Picture]:
        """None if the file cannot be read."""
        return self._alone(self._thumbnails.read(file), caption, small)

    def of_training(self, file: str, caption: str, small: bool = False) -> list[Picture]:
        """None if the file is not on this machine."""
        return self._alone(self._training.picture(file) if self._training else None, caption, small)

    def of_duplicates(self, members: Iterable[Member]) -> list[Picture]:
        pictures = []
        for member in members:
            of = self.of_training if member.is_training else self.of_file
            pictures += of(member.file, member.caption)
        return pictures

    def with_map(self, file: str, concept: str) -> list[Picture]:
        if (pixels := self._thumbnails.read(file)) is None:
            return []
        pictures = [Picture.of(self._sized(pixels), UNTOUCHED)]
        if self.why_no_maps is None:
            try:
                where = self._model.concept_map(pixels, concept)
                lit = WholePicture(pixels, None, SIDE, self._preprocessing.reading).lit(where)
                pictures.append(Picture.of(lit, f'Map of "{concept}"'))
            except InputError as error:  # The model has no positions.
                self.why_no_maps = str(error)
        return pictures

    def of_pattern(self, name: str) -> list[Picture]:
        number = self._pattern_numbers[name]
        return [
            Picture.of(
                ImageOps.pad(self._sized(x.pixels, _CROP_SIDE), (_CROP_SIDE,) * 2, color="white"),
                x.source,
            )
            for x in self._model.crops_of(number)[:_CROPS]
        ]

    def before_and_after(self, error: Mended, label: str) -> list[Picture]:
        if (pixels := self._thumbnails.read(error["file"])) is None:
            return []
        left, top, right, bottom = error["box"]
        box = left, top, right, bottom
        place = np.zeros(pixels.shape[:2], bool)
        place[window_of(box)] = True
        after = self._model.erased(pixels, box, outcome_names(self._model.manifest).index(label))
        return [
            Picture.of(self._sized(pixels), UNTOUCHED),
            Picture.of(
                WholePicture(pixels, None, SIDE, self._preprocessing.reading).outlined(place),
                "What is erased",
            ),
            Picture.of(self._sized(after), "Erased"),
        ]

    def adjusted(self, example: Adjusted, control: str) -> list[Picture]:
        pixels = self._thumbnails.read(example["file"])
        if pixels is None:
            return []
        after = self._model.adjusted(pixels, control, example["amount"])
        return [
            Picture.of(self._sized(pixels), UNTOUCHED),
            Picture.of(self._sized(after), f"Made {in_words(control, example['amount'])}"),
        ]

    def with_cue(self, file: str, cue: str) -> list[Picture]:
        if not (untouched := self.of_file(file)):
            return []
        preprocessing = self._preprocessing
        pair = Cue.read(cue, preprocessing).on(file, preprocessing, np.random.default_rng(0))
        return [
            *untouched,
            *map(Picture.of, map(self._sized, pair), ("With the cue", "For comparison")),
        ]

    def of_place(self, predicted: str) -> list[Picture]:
        place = self._thumbnails.places[predicted]
        mean = self._sized((place.images / place.count).astype(np.uint8))
        marked = mean.convert("L").convert("RGB")
        cover = Image.fromarray((place.changes / place.changes.max() * 220).astype(np.uint8))
        marked.paste(_CHANGED, None, cover.resize(mean.size, Image.Resampling.BILINEAR))
        return [Picture.of(mean, "Average image"), Picture.of(marked, "Where the edits are")]

    def _alone(self, pixels: Pixels | None, caption: str, small: bool) -> list[Picture]:
        if pixels is None:
            return []
        return [Picture.of(self._sized(pixels, _SMALL_SIDE if small else SIDE), caption)]

    def _sized(self, pixels: Pixels, side: int = SIDE) -> Image.Image:
        return sized(pixels, self._preprocessing.white, side)
