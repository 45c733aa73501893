"""The groups of duplicates among the audited and the training images together."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress

import numpy as np

from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.collecting.training_images import TrainingImages, Truth
from cfx_runtime.auditing.schema import DuplicateGroup, Duplication
from cfx_runtime.auditing.wording import counted
from cfx_runtime.image_descriptors import DIGEST_KEY, FINGERPRINT_KEY
from cfx_runtime.similarity.fingerprints import FINGERPRINT
from cfx_runtime.similarity.grouping import group
from cfx_runtime.similarity.orientations import best_orientations


@dataclass(frozen=True)
class _Group:
    """Numbers of audited images in the order of their names, and rows of the index."""

    audited: list[int]
    training: list[int]
    strength: float


class Duplicates:
    def __init__(self, tally: Tally, training: TrainingImages | None, model: AuditedModel) -> None:
        self._built_from = model.training_digests
        self._tally, self._training, self._truths = tally, training, [*tally.truths]
        images, prints = tally.descriptors.column(FINGERPRINT_KEY)
        self._with_prints, self._prints = images, prints
        self._unseen = len(tally.files) - len(images)
        # So that the order of a listing, or of a job's rows, changes nothing.
        order = sorted(range(len(images)), key=lambda row: tally.files[images[row]])
        earlier = (training.index.fingerprints, training.index.groups) if training else None
        found = group(prints[order] if order else np.zeros(0, FINGERPRINT), earlier)
        images, old = images[order], len(found.first) - len(order)
        groups: dict[int, _Group] = {}
        for row in np.flatnonzero(np.isfinite(found.strength)).tolist():
            each = groups.setdefault(found.first[row], _Group([], [], float(found.strength[row])))
            if row < old:
                each.training.append(row)
            else:
                each.audited.append(int(images[row - old]))
        self._groups = [*groups.values()]

    def repeats(self) -> set[int]:
        """All the audited images of a group but one, which is chosen blind to the model."""
        return {image for each in self._groups for image in each.audited[1:]}

    def contradicted(self) -> dict[int, str]:
        """The audited images whose label most of their group lacks, or half, with its rival."""
        rivals = {}
        for each in (part for whole in self._groups for part in self._by_orientation(whole)):
            votes = Counter(self._votes(each))
            for image in each.audited:
                own = self._truth(image)
                if 2 * votes[own] <= votes.total():
                    rival = next(truth for truth, _ in votes.most_common(2) if truth != own)
                    rivals[image] = self._tally.label_of(rival)
        return rivals

    def described(self) -> Duplication:
        """Groups with two labels come first, then those that leak, then other audited ones."""
        tally, groups = self._tally, [*map(self._record, self._groups)]
        groups.sort(
            key=lambda x: (
                not x["conflict"],
                all(x["in_training"]),
                not any(x["in_training"]),
                -len(x["files"]),
                x["files"],
            )
        )
        index = self._training.index if self._training else None
        found = Duplication(
            duplicates=groups,
            leaked=None,
            accuracy_without_leaked=None,
            training_images=len(index.names) if index else None,
            training_folder=index.folder if index else None,
        )
        if not (index or self._built_from) or self._unseen == len(tally.files):
            return found
        leaked = {image for each in self._groups if each.training for image in each.audited}
        leaked |= self._copies_of_training()
        wrong = tally.wrong_images() - leaked
        others = len(tally.files) - len(leaked)
        found["leaked"] = sorted(tally.files[image] for image in leaked)
        found["accuracy_without_leaked"] = (others - len(wrong)) / others if others else None
        return found

    def notes(self) -> list[str]:
        notes = []
        if not self._training:
            copies = "only exact copies" if self._built_from else "no copies"
            notes.append(
                f"the training images are not here, so {copies} of them were looked for among the "
                "audited images; give them with --train"
            )
        elif not self._training.has_neighbours:
            notes.append(
                "errors were not compared with the most alike training images: that needs a "
                "bundle from cfx build"
            )
        if self._unseen:
            notes.append(
                f"duplicates were not looked for in {counted(self._unseen, 'file')} that this "
                "machine cannot read; run cfx ray with --target-from-labels"
            )
        return notes

    def _by_orientation(self, whole: _Group) -> list[_Group]:
        """A mirrored or turned copy may rightly have another label, such as left for right."""
        if not whole.audited or len({*self._votes(whole)}) == 1:
            return [whole]
        prints = self._prints[np.searchsorted(self._with_prints, whole.audited)]
        if self._training:
            prints = np.r_[prints, self._training.index.fingerprints[whole.training]]
        orientations = best_orientations(prints[:1], prints)
        ours, theirs = np.split(orientations, [len(whole.audited)])
        return [
            _Group(
                [*compress(whole.audited, ours == x)],
                [*compress(whole.training, theirs == x)],
                whole.strength,
            )
            for x in np.unique(ours)
        ]

    def _copies_of_training(self) -> set[int]:
        """By the bundle's digests, which need no training file."""
        images, digests = self._tally.descriptors.column(DIGEST_KEY)
        pairs = zip(images.tolist(), digests.tolist(), strict=True)
        return {image for image, digest in pairs if digest in self._built_from}

    def _truth(self, image: int) -> Truth:
        return self._truths[self._tally.truth_of[image]]

    def _votes(self, each: _Group) -> list[Truth]:
        trained = [self._training.truths[row] for row in each.training] if self._training else []
        return [*map(self._truth, each.audited), *(x for x in trained if x is not None)]

    def _record(self, each: _Group) -> DuplicateGroup:
        files = [self._tally.files[image] for image in each.audited]
        labels: list[str | None] = [self._tally.label_of(self._truth(x)) for x in each.audited]
        if training := self._training:
            files += [training.index.names[row] for row in each.training]
            labels += map(training.label, each.training)
        return DuplicateGroup(
            files=files,
            labels=labels,
            in_training=[False] * len(each.audited) + [True] * len(each.training),
            conflict=len({*self._votes(each)}) > 1,
            strength=round(each.strength, 2),
        )
