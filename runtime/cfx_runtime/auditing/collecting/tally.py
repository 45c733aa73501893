"""What an audit keeps of each image: its name and a few numbers, and a row if it is wrong."""

import hashlib
import os
from array import array
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.fields import Pairs
from cfx_runtime.answers.status import Status
from cfx_runtime.answers.strict_json import strict
from cfx_runtime.auditing.collecting.observing import Observation
from cfx_runtime.auditing.schema import (
    Accuracy,
    Confusion,
    FileGroup,
    Labelled,
    Mistake,
    SkippedFile,
)
from cfx_runtime.bundle.manifest import Manifest, Method
from cfx_runtime.image_descriptors import DescriptorTable
from cfx_runtime.statistics import rate
from cfx_runtime.warning_codes import OUT_OF_DISTRIBUTION, POOR_RECONSTRUCTION

_UNLIKE_TRAINING = {POOR_RECONSTRUCTION.code, OUT_OF_DISTRIBUTION.code}
_COMMONEST_CONFUSIONS = 20


def short_name(file: str, folder: str | Path) -> str:
    return file.removeprefix(f"{folder}{os.sep}")


def outcome_names(manifest: Manifest) -> list[str]:
    """Classes that share a name get their indices too."""
    uses = Counter(manifest.outcomes)
    return [f"{x} ({i})" if uses[x] > 1 else x for i, x in enumerate(manifest.outcomes)]


class Tally:
    """An outcome is a class or, for a multi-label model, one side of a label: `X` or `no X`.

    Image i is `files[i]`. It has the truth numbered `truth_of[i]`, and the next
    `indicator_counts[i]` of `indicators` and `strengths`: c for a concept that it shows, and C + c
    for a faint one. `errors_as` has, for each outcome, the images that got it wrongly, with rows.
    `repeats` are the images that no test may count, since it counts a duplicate of theirs.
    """

    def __init__(self, manifest: Manifest, method: Method, folder: Path) -> None:
        self.manifest, self.method, self.folder = manifest, method, folder
        self.names = outcome_names(manifest)
        self.files: list[str] = []
        self.truths: dict[tuple[int, ...], int] = {}
        self.truth_of, self.indicator_counts = array("i"), array("i")
        self.indicators, self.strengths = array("H"), array("f")
        self.errors_as: dict[int, dict[int, Mistake]] = {}
        self.descriptors = DescriptorTable()
        self.repeats: set[int] = set()
        self.right = 0
        self.confidence_when_right = array("f")
        self.errors: list[Mistake] = []
        self.out_of_distribution: list[Labelled] = []
        self.skipped: list[SkippedFile] = []
        self.file_warnings: Counter[str] = Counter()
        self.tells_out_of_distribution = not _UNLIKE_TRAINING.isdisjoint(method.warning_outputs)
        self._concepts = {name: index for index, name in enumerate(method.concepts)}
        self._digests: Counter[tuple[int, ...]] = Counter()

    def add(self, image: Observation) -> list[tuple[Mistake, Explanation]]:
        """Returns the image's errors."""
        number, first = len(self.truth_of), image.results[0]
        self.files.append(image.file)
        self.descriptors.add(number, image.descriptors)
        self.truth_of.append(self.truths.setdefault(image.truth, len(self.truths)))
        for offset, pairs in ((0, first.seen), (len(self._concepts), first.faint)):
            self.indicators.extend([offset + self._concepts[name] for name, _ in pairs])
            self.strengths.extend([strength for _, strength in pairs])
        self.indicator_counts.append(len(first.seen) + len(first.faint))
        name = os.fsencode(short_name(image.file, self.folder))
        self._digests[image.truth] += int.from_bytes(hashlib.sha256(name).digest()[:8])
        if _UNLIKE_TRAINING.intersection(first.warning_codes):
            label = self.label_of(image.truth)
            self.out_of_distribution.append({"file": image.file, "label": label})
        self.file_warnings.update(warning.message for warning in image.file_warnings)
        if first.status is Status.ALREADY_TARGET:
            self.right += 1
            if first.source_probability is not None:
                self.confidence_when_right.append(first.source_probability)
            return []
        errors = []
        for result in image.results:
            predicted = self._outcome(result.source, result.source_index)
            row = self._row(image.file, predicted, result)
            self.errors_as.setdefault(predicted, {})[number] = row
            self.errors.append(row)
            errors.append((row, result))
        return errors

    def wrong_images(self) -> set[int]:
        return {image for errors in self.errors_as.values() for image in errors}

    def label_of(self, truth: Sequence[int]) -> str:
        return ", ".join(self.names[index] for index in truth) or "none"

    def has(self, truth: Sequence[int], outcome: int) -> bool:
        """Whether `outcome` is right for an image with that truth."""
        labels = len(self.manifest.classes)
        return (outcome % labels in truth) == (outcome < labels)

    def overall(self) -> Accuracy:
        return _accuracy(self.right, len(self.truth_of), self._digests.total())

    def classes(self) -> dict[str, Accuracy]:
        """Those that have images."""
        images, digests, per_truth = Counter[int](), Counter[int](), Counter(self.truth_of)
        for truth, number in self.truths.items():
            for label in truth:
                images[label] += per_truth[number]
                digests[label] += self._digests[truth]
        labels, all_digests = len(self.manifest.classes), self._digests.total()
        for absence in range(labels, len(self.names)):
            images[absence] = len(self.truth_of) - images[absence - labels]
            digests[absence] = all_digests - digests[absence - labels]
        wrong = Counter(row["label"] for row in self.errors)
        return {
            name: _accuracy(images[index] - wrong[name], images[index], digests[index])
            for index, name in enumerate(self.names)
            if images[index]
        }

    def file_groups(self) -> list[FileGroup]:
        """In an order that does not depend on the listing's."""
        files: list[list[str]] = [[] for _ in self.truths]
        for file, number in zip(self.files, self.truth_of, strict=True):
            files[number].append(file)
        return [
            FileGroup(labels=[self.names[x] for x in truth], files=sorted(files[number]))
            for truth, number in sorted(self.truths.items())
        ]

    def confusions(self) -> list[Confusion]:
        pairs = Counter((row["label"], row["predicted"]) for row in self.errors)
        ranked = sorted(pairs.items(), key=lambda item: (-item[1], item[0]))
        return [
            {"label": label, "predicted": predicted, "count": count}
            for (label, predicted), count in ranked[:_COMMONEST_CONFUSIONS]
        ]

    def _outcome(self, name: str | None, index: int | None) -> int:
        assert index is not None
        classes = self.manifest.classes
        return index if name == classes[index] else index + len(classes)

    def _concept_names(self, pairs: Pairs) -> list[str]:
        """The method's own strings, so that the rows share them."""
        return [self.method.concepts[self._concepts[name]] for name, _ in pairs]

    def _row(self, file: str, predicted: int, result: Explanation) -> Mistake:
        return {
            "file": file,
            "label": self.names[self._outcome(result.target, result.target_index)],
            "predicted": self.names[predicted],
            "probability": _rounded(result.source_probability),
            "status": result.status.value,
            "sentence": result.sentence,
            "concepts": [[name, _rounded(weight)] for name, weight in result.concepts],
            "ungrounded": [*result.ungrounded],
            "seen": self._concept_names(result.seen),
            "faint": self._concept_names(result.faint),
            "distance": _rounded(result.distance),
            "warnings": [x for x in result.warnings if x not in self.method.cautions],
            "finding": None,
            "nearest": [],
        }


def _accuracy(right: int, images: int, digest: int) -> Accuracy:
    """`digest` is a sum over the files' names, so their order does not change it."""
    return {
        "images": images,
        "correct": right,
        "accuracy": right / images,
        "interval": rate(right, images)["interval"],
        "files_digest": f"{digest % 2**64:016x}",
    }


def _rounded(value: float | None) -> Any:
    return None if value is None else strict(float(f"{value:.5g}"))
