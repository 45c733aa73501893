"""The folder behind `--out`."""

import itertools
import re
from pathlib import Path

from PIL import Image

from cfx_runtime.answers import figures
from cfx_runtime.answers.explanation import Explanation, Status
from cfx_runtime.errors import OccupiedFolderError
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs.images import ImageSource, Pixels, without_grey_axis
from cfx_runtime.inputs.preprocessing import Preprocessing

_MARKER = ".cfx-output"
_STRIPS_IN_A_FIGURE = 24


class OutputFolder:
    """Adds to the output of earlier commands, and never overwrites a file."""

    def __init__(self, path: Path, explainer: Explainer, preprocessing: Preprocessing) -> None:
        occupied = path.exists() and (not path.is_dir() or any(path.iterdir()))
        if occupied and not (path / _MARKER).exists():
            raise OccupiedFolderError(
                f"{path} already holds something else; choose a new or empty folder"
            )
        self._path = path
        self._explainer = explainer
        self._preprocessing = preprocessing
        self._strips: list[Image.Image] = []
        self._figures: list[Path] = []

    def add(self, name: str, image: ImageSource, result: Explanation) -> Path | None:
        """Returns the file of the counterfactual, if the answer is a picture."""
        original, written = self._as_seen(image), None
        if result.image is None:
            self._strips.append(figures.concept_strip(name, result, original))
        else:
            # The name keeps a failed search's best attempt from passing for an answer.
            outcome = "" if result.status is Status.FOUND else f"-{result.status}"
            stem = f"{_safe(Path(name).stem)}-to-{_safe(str(result.target))}{outcome}"
            written = self._save(Image.fromarray(result.image), stem)
            pictures = [image, self._explainer.reconstruct([image])[0], result.image]
            probabilities = self._explainer.predict(pictures)
            panels = [original, *map(self._as_seen, pictures[1:])]
            self._strips.append(figures.picture_strip(name, result, panels, probabilities))
        if len(self._strips) == _STRIPS_IN_A_FIGURE:
            self.finish()
        return written

    def finish(self) -> list[Path]:
        """Write what is pending, and return every figure so far."""
        if self._strips:
            self._figures.append(self._save(figures.stacked(self._strips), "figure"))
            self._strips.clear()
        return self._figures

    def _as_seen(self, image: ImageSource) -> Pixels:
        return without_grey_axis(self._preprocessing.apply(image))

    def _save(self, image: Image.Image, stem: str) -> Path:
        self._path.mkdir(parents=True, exist_ok=True)
        (self._path / _MARKER).touch()
        names = (f"{stem}-{n}.png" if n > 1 else f"{stem}.png" for n in itertools.count(1))
        path = next(self._path / name for name in names if not (self._path / name).exists())
        with path.open("xb") as file:
            image.save(file, "PNG")
        return path


def _safe(name: str) -> str:
    """A part of a file name: no separators, no leading dot, and short enough for any system."""
    return re.sub(r"[^\w+-]+", "_", name).encode()[:100].decode(errors="ignore")
