"""What a benchmark asks: images, each with a target that it does not have."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.datasets.walking import image_files
from cfx_runtime.errors import Error, InputError
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs.images import (
    ImageSource,
    open_image,
    rereadable,
    without_grey_axis,
)

log = logging.getLogger(__name__)

_FEWEST_SEARCHES = 256
_MOST_FILES = 1000


@dataclass(frozen=True)
class Setup:
    method: str
    step_rule: str | None
    batch: int
    device: str
    threads: int | None
    time_limit: float | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"method": self.method, "step_rule": self.step_rule, "time_limit": self.time_limit}


@dataclass(frozen=True)
class Workload:
    """Targets are names, so that bundles whose classes are in another order get the same ones."""

    images: list[ImageSource]
    targets: list[str]

    def batches(self, size: int) -> list["Workload"]:
        """Batches of exactly `size` that cover every image, going round again to fill the last."""
        starts = range(0, len(self.images), size)
        return [
            Workload([self.images[row] for row in rows], [self.targets[row] for row in rows])
            for rows in ((start + np.arange(size)) % len(self.images) for start in starts)
        ]

    def explained(self, explainer: Explainer, setup: Setup) -> list[Explanation]:
        if len(self.images) > 1:
            return explainer.explain_batch(self.images, self.targets, **setup.options)
        return [explainer.explain(self.images[0], self.targets[0], **setup.options)]


def read_images(inputs: Sequence[Path], bundle: Bundle) -> list[ImageSource]:
    """The files' bytes, so that decoding is timed and the disk is not, or the bundle's pictures."""
    if not inputs:
        pixels = bundle.array(bundle.manifest.reference["pixels"])
        return list(without_grey_axis(bundle.manifest.preprocessing.framed(pixels)))
    files = image_files(inputs)
    images: list[ImageSource] = []
    for index in np.random.default_rng(0).permutation(len(files))[:_MOST_FILES]:
        try:
            image = rereadable(files[index])
            open_image(image)
            images.append(image if isinstance(image, bytes) else image.read_bytes())
        except Error as error:
            log.warning(f"skipped: {error}")
    if not images:
        raise InputError("none of the images can be read")
    return images


def with_targets(
    images: list[ImageSource], explainers: Sequence[Explainer], multi_label: bool = False
) -> Workload:
    """Each image, more than once if there are few, with a seeded class that no explainer gives.

    Any label will do, since a search turns it over.
    """
    counts = [Counter(explainer.classes) for explainer in explainers]
    shared = {name for name in counts[0] if all(count[name] == 1 for count in counts)}
    predictions = [np.array(each.classes)[each.predict(images).argmax(1)] for each in explainers]
    choices = [
        sorted(shared - set(() if multi_label else sources))
        for sources in zip(*predictions, strict=True)
    ]
    usable = [row for row, names in enumerate(choices) if names]
    if not usable:
        raise InputError("no class can be a target: the bundles share too few class names")
    rows, random = np.resize(usable, max(_FEWEST_SEARCHES, len(usable))), np.random.default_rng(0)
    return Workload(
        [images[row] for row in rows], [str(random.choice(choices[row])) for row in rows]
    )
