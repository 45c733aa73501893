"""A data set: images with labels, for training and held out."""

import hashlib
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from cfx_runtime.errors import Error, InputError, OutOfMemoryError
from cfx_runtime.inputs.image_warnings import WarningSummary
from cfx_runtime.inputs.images import ImageSource, Pixels, UnstatedReadingError
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.progress import progress
from cfx_runtime.warning_codes import Warnings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    images: Sequence[ImageSource]
    labels: Sequence[str] | None

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, rows: Iterable[int]) -> "Split":
        rows = list(rows)
        labels = None if self.labels is None else [self.labels[row] for row in rows]
        return Split([self.images[row] for row in rows], labels)

    def indices(self, classes: Sequence[str]) -> NDArray[np.int64]:
        position = {name: index for index, name in enumerate(classes)}
        return np.array([position[label] for label in self.labels or ()], np.int64)

    def read(self, preprocessing: Preprocessing) -> tuple[Pixels, "Split"]:
        """The pixels of every readable image, and the split without the others."""
        pixels = np.empty((len(self), *preprocessing.shape), preprocessing.dtype)
        count = itertools.count()

        def read(image: ImageSource) -> Warnings:
            one, view = preprocessing.read(image)
            pixels[next(count)] = one
            return view.warnings

        readable = self.kept_by(read)
        return pixels[: len(readable)], readable

    def with_a_class(self, outputs: Tensor) -> tuple["Split", list[int]]:
        """Without the images whose row of the classifier's `outputs` has NaN, and the rows left."""
        is_nan = outputs.flatten(1).isnan().any(1)
        for row in is_nan.nonzero()[:, 0].tolist():
            name = self.images[row] if isinstance(self.images[row], Path | str) else "an image"
            log.warning(f"skipped: the classifier returns NaN for {name}")
        if is_nan.all():
            raise InputError("the classifier returns NaN for every image; check its mean and std")
        rows = (~is_nan).nonzero()[:, 0].tolist()
        return self.subset(rows), rows

    def kept_by(self, read: Callable[[ImageSource], Warnings]) -> "Split":
        """Without the images that `read` refuses. It returns each one's warnings."""
        kept, summary = [], WarningSummary()
        for row, image in enumerate(progress(self.images, "reading")):
            try:
                summary.add(image if isinstance(image, Path | str) else "an image", read(image))
                kept.append(row)
            except OutOfMemoryError:  # What is trained on must not depend on the machine's load.
                raise
            except UnstatedReadingError:  # The description is at fault, and not the file.
                raise
            except Error as error:
                log.warning(f"skipped: {error}")
        for line in summary.lines():
            log.warning(f"warning: {line}")
        return self.subset(kept)


@dataclass(frozen=True)
class Data:
    """`order` lists the classes, where the data set itself does."""

    train: Split
    held_out: Split | None = None
    order: Sequence[str] = ()
    why_unlabelled: str = ""

    def classes(self) -> tuple[str, ...]:
        """The training labels in order: as listed, or by value if all are numbers, or by name."""
        if self.train.labels is None:
            raise InputError(self.why_unlabelled or "the training images have no labels")
        names = set(self.train.labels)
        if len(names) < 2:
            raise InputError(f"training needs two classes or more, and found only {sorted(names)}")
        joined = [name for name in names if "|" in name and names & {*name.split("|")}]
        if joined:
            name = min(joined)
            raise InputError(f"an image has the labels {name!r}, and cfx fits one class an image")
        if self.held_out and (unseen := set(self.held_out.labels or ()) - names):
            raise InputError(f"class {min(unseen)!r} is held out but has no training image")
        return self._ordered(names)

    def label_names(self) -> tuple[str, ...]:
        """Like `classes`, for work that can do without labels."""
        names = set(self.train.labels or ())
        parts = {x for name in names for x in name.split("|")}
        if parts <= set(self.order):
            names = parts
        return self._ordered(names) if len(names) > 1 else ()

    def _ordered(self, names: set[str]) -> tuple[str, ...]:
        if names <= set(self.order):
            return tuple(name for name in self.order if name in names)
        if all(name.removeprefix("-").isdecimal() for name in names):
            return tuple(sorted(names, key=lambda name: (int(name), name)))
        return tuple(sorted(names))

    def splits(self, seed: int) -> tuple[Split, Split]:
        """Training and held-out images. Without usable ones of its own, a tenth is held out."""
        if self.held_out and (self.held_out.labels or not self.train.labels):
            return self.train, self.held_out
        kept, aside = set_aside(self.train, 0.1, seed)
        return self.train.subset(kept), self.train.subset(aside)


def set_aside(split: Split, share: float, seed: int) -> tuple[list[int], list[int]]:
    """Rows to keep, and about `share` of each class to set aside. Every class keeps a row."""
    labels = split.labels or [""] * len(split)
    quota = {
        name: min(count - 1, max(1, round(count * share)))
        for name, count in Counter(labels).items()
    }
    kept, aside = [], []
    for row in np.random.default_rng(seed).permutation(len(split)).tolist():
        quota[labels[row]] -= 1
        if quota[labels[row]] >= 0:
            aside.append(row)
        else:
            kept.append(row)
    return sorted(kept), sorted(aside)


def fingerprint(*parts: Any) -> str:
    """A digest of the content of arrays, and of the `repr` of anything else."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()
