"""Pass on the warnings about images where there is no `Explanation` to carry them."""

import warnings
from collections import defaultdict

from cfx_runtime.warning_codes import Warnings


class ImageWarning(UserWarning):
    """An image was read, but perhaps not as its owner meant."""


class WarningSummary:
    """Gathers warnings by their text, so that a folder of like files draws each once."""

    def __init__(self) -> None:
        self._images: dict[str, list[object]] = defaultdict(list)

    def add(self, image: object, drawn: Warnings) -> None:
        for warning in drawn:
            self._images[warning.message].append(image)

    def lines(self) -> list[str]:
        lines = []
        for message, (first, *others) in self._images.items():
            images = f"{first} and {len(others):,} more" if others else first
            lines.append(f"{images}: {message}")
        return lines

    def warn(self, depth: int) -> None:
        """The user's line is `depth` calls above the caller."""
        for line in self.lines():
            warnings.warn(line, ImageWarning, stacklevel=2 + depth)
