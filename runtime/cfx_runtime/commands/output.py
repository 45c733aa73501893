"""The folder behind `--out`."""

import os
import re
import unicodedata
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.drawing.strips import stacked
from cfx_runtime.explainer import Explainer
from cfx_runtime.figure_maps import figure
from cfx_runtime.folders import OUTPUT_MARKER, check_empty, check_writable, scratch_in
from cfx_runtime.inputs.deep_files import png_file
from cfx_runtime.inputs.image_warnings import ImageWarning
from cfx_runtime.inputs.images import ImageSource, Pixels

_STRIPS_IN_A_FIGURE = 24


class OutputFolder:
    """Adds to the output of earlier commands, and never overwrites a file."""

    def __init__(self, path: Path, explainer: Explainer) -> None:
        check_writable(path)
        # An audit or a Ray job lists its files in the marker, and would not run there again.
        marker = path / OUTPUT_MARKER
        if not marker.exists() or marker.stat().st_size:
            check_empty(path)
        self._path = path
        self._explainer = explainer
        self._strips: list[Image.Image] = []
        self._figures: list[Path] = []
        self._numbers: Counter[str] = Counter()

    def add(self, name: str, image: ImageSource, result: Explanation) -> Path | None:
        """Returns the file of the counterfactual, if the answer has one."""
        written = None
        if result.image is not None:
            # The name keeps a failed search's best attempt from passing for an answer.
            outcome = "" if result.status is Status.FOUND else f"-{result.status}"
            stem = f"{_safe(Path(name).stem)}-to-{_safe(str(result.target))}{outcome}"
            written = self._save(_as_it_came(result.image), stem)
        # The result carries these warnings already.
        with warnings.catch_warnings(action="ignore", category=ImageWarning):
            self._strips.append(figure(name, result, image, self._explainer))
        if len(self._strips) == _STRIPS_IN_A_FIGURE:
            self.finish()
        return written

    def finish(self) -> list[Path]:
        """Write what is pending, and return every figure so far."""
        if self._strips:
            self._figures.append(self._save(np.asarray(stacked(self._strips)), "figure"))
            self._strips.clear()
        return self._figures

    def _save(self, pixels: Pixels, stem: str) -> Path:
        with scratch_in(self._path) as scratch:
            (self._path / OUTPUT_MARKER).touch()
            (scratch / "file").write_bytes(png_file(pixels, compression=6))
            return (scratch / "file").rename(self._free_path(stem))

    def _free_path(self, stem: str) -> Path:
        while True:
            self._numbers[stem] += 1
            number = self._numbers[stem]
            path = self._path / (f"{stem}-{number}.png" if number > 1 else f"{stem}.png")
            if not os.path.lexists(path):
                return path


def _as_it_came(pixels: Pixels) -> Pixels:
    """A grey scan stays grey though its model takes RGB: few readers keep 16 bits of colour."""
    is_deep_colour = pixels.dtype == np.uint16 and pixels.ndim == 3
    return pixels[..., 0] if is_deep_colour and not np.ptp(pixels, axis=2).any() else pixels


def _safe(name: str) -> str:
    """A part of a file name: no separators, no leading dot, and short enough for any system."""
    name = unicodedata.normalize("NFC", name)
    return re.sub(r"[^\w+-]+", "_", name).encode()[:100].decode(errors="ignore")
