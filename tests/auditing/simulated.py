"""Audits of made-up models, filled in from arrays so that thousands of trials are quick."""

import zlib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings.words import find
from cfx_runtime.auditing.gate.baseline import Baseline
from cfx_runtime.auditing.gate.comparison import compare
from cfx_runtime.bundle.reading import read_manifest


@cache
def described(classes, concepts, multi_label):
    manifest = read_manifest(Path(__file__).parents[1] / "fixtures/v2/countex-bundle")[1]
    names, thresholds = tuple(f"c{x}" for x in range(classes)), (0.5,) * classes * multi_label
    method = replace(manifest.methods["countex"], concepts=tuple(map(str, range(concepts))))
    return replace(manifest, classes=names, multi_label=multi_label, thresholds=thresholds), method


@dataclass
class Sample:
    """`truth` and `given` are [images, classes], `shows` [images, concepts]. Files are numbers."""

    truth: np.ndarray
    given: np.ndarray
    shows: np.ndarray
    files: np.ndarray
    multi_label: bool = False

    def __getitem__(self, rows):
        arrays = self.truth, self.given, self.shows, self.files
        return Sample(*(x[rows] for x in arrays), self.multi_label)

    def tally(self):
        classes = self.truth.shape[1]
        tally = Tally(*described(classes, self.shows.shape[1], self.multi_label), Path())
        codes = self.truth @ 2.0 ** np.arange(classes) if self.multi_label else self.truth.argmax(1)
        _, firsts, numbers = np.unique(codes, return_index=True, return_inverse=True)
        tally.truths = {(*self.truth[x].nonzero()[0].tolist(),): n for n, x in enumerate(firsts)}
        tally.truth_of, tally.files = numbers.tolist(), [*map(str, self.files.tolist())]
        tally.indicators, tally.indicator_counts = self.shows.nonzero()[1], self.shows.sum(1)
        tally.strengths = np.ones(len(tally.indicators), np.float32)
        tally.right = int((self.truth == self.given).all(1).sum())
        wrong = self.truth != self.given if self.multi_label else self.given & ~self.truth
        for image, column in np.argwhere(wrong).tolist():
            outcome = column + classes * bool(self.truth[image, column])
            label = (outcome + classes) % (2 * classes) if self.multi_label else codes[image]
            row = {"file": tally.files[image], "concepts": [], "ungrounded": [], "faint": []}
            row |= {"label": tally.names[label], "predicted": tally.names[outcome]}
            row["seen"] = [*map(str, self.shows[image].nonzero()[0].tolist())]
            tally.errors_as.setdefault(outcome, {})[image] = row
            tally.errors.append(row)
        return tally

    def audit(self):
        """What the gate reads of one. Each class's training images show every concept."""
        tally, concepts = self.tally(), self.shows.shape[1]
        prevalence = np.ones((len(tally.names), concepts), np.float32)
        findings, tried = find(tally, prevalence) if concepts else ([], None)
        audit = tally.overall() | {"classes": tally.classes(), "files": tally.file_groups()}
        for score in (audit, *audit["classes"].values()):
            score["files_digest"] = str(zlib.crc32(np.sort(self.files)))
        return audit | {
            **{"format_version": 1, "folder": "", "bundle_id": "", "multi_label": self.multi_label},
            **{
                "errors": tally.errors,
                "skipped": [],
                "accuracy_leaves_out": None,
                "concepts": [*tally.method.concepts],
            },
            **{"findings": findings, "pairs_tried": tried},
        }


def sample(labels, given, classes, shows=None, first=0):
    """Of a model with one class for each image."""
    shows = np.zeros((len(labels), 0), bool) if shows is None else shows
    one_hot = np.eye(classes, dtype=bool)
    return Sample(one_hot[labels], one_hot[given], shows, first + np.arange(len(labels)))


def as_released(audit):
    """As release 0.1.0 stored it."""
    return {key: x for key, x in audit.items() if key not in ("files", "concepts")}


def gated(before, now):
    return compare(Baseline.of(before), now, {*before["classes"], *now["classes"]})
