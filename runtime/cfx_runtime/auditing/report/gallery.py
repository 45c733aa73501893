"""The pictures of a report."""

import numpy as np
from PIL import Image

from cfx_runtime.auditing.model import AuditedModel
from cfx_runtime.auditing.records import Mistake, SkippedFile
from cfx_runtime.auditing.thumbnails import Thumbnails, data_url, sized
from cfx_runtime.drawing.whole_pictures import WholePicture
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Reading

_SIDE = 176
_CHANGED = (255, 170, 0)


class Gallery:
    """Each picture is a data URL."""

    def __init__(self, thumbnails: Thumbnails, model: AuditedModel) -> None:
        self._thumbnails, self._model = thumbnails, model
        self.why_no_maps: str | None = None

    def of_error(self, row: Mistake | SkippedFile) -> list[str]:
        return self._thumbnails.pictures(row)

    def of_file(self, file: str) -> list[str]:
        pixels = self._thumbnails.read(file)
        return [] if pixels is None else [data_url(sized(pixels, _SIDE))]

    def with_map(self, file: str, concept: str) -> list[str]:
        if (pixels := self._thumbnails.read(file)) is None:
            return []
        pictures = [sized(pixels, _SIDE)]
        if self.why_no_maps is None:
            try:
                where = self._model.concept_map(pixels, concept)
                pictures.append(WholePicture(pixels, None, _SIDE, Reading()).lit(where))
            except InputError as error:  # The model has no positions.
                self.why_no_maps = str(error)
        return [*map(data_url, pictures)]

    def of_place(self, predicted: str) -> str:
        place = self._thumbnails.places[predicted]
        mean = (
            sized((place.images / place.count).astype(np.uint8), _SIDE).convert("L").convert("RGB")
        )
        cover = Image.fromarray((place.changes / place.changes.max() * 220).astype(np.uint8))
        mean.paste(_CHANGED, None, cover.resize(mean.size, Image.Resampling.BILINEAR))
        return data_url(mean)
