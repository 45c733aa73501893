"""`--baseline`: what got worse since an earlier audit."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cfx_runtime.auditing.records import Accuracy, Audit, Comparison, Fall, NewFinding
from cfx_runtime.auditing.statistics import Tables, sign_test, tests_that_count
from cfx_runtime.auditing.tally import short_name
from cfx_runtime.errors import InputError, MissingFileError

AUDIT_FILE, AUDIT_VERSION = "audit.json", 1

# The chance that any accuracy of an equally good model is said to have fallen.
_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class Score:
    """Of one class, or of all the images. `wrong` holds the names of files."""

    images: int
    correct: int
    digest: str
    wrong: frozenset[str] = frozenset()

    @property
    def accuracy(self) -> float:
        return self.correct / self.images


@dataclass(frozen=True)
class FindingKey:
    """A finding, as far as it can be told from another."""

    predicted: str
    names: frozenset[str]
    files: frozenset[str]

    def covers(self, other: "FindingKey") -> bool:
        same_images = 2 * len(self.files & other.files) > len(other.files)
        return self.predicted == other.predicted and (bool(self.names & other.names) or same_images)


@dataclass(frozen=True)
class Baseline:
    """What is compared of an audit. The key `None` has the score of all the images."""

    bundle_id: str
    scores: dict[str | None, Score]
    finding_keys: list[FindingKey]
    looked_for_findings: bool

    @classmethod
    def of(cls, audit: Audit) -> "Baseline":
        def name(file: str) -> str:
            return short_name(file, audit["folder"])

        wrong: dict[str | None, set[str]] = {key: set() for key in (None, *audit["classes"])}
        for row in audit["errors"]:
            wrong[None].add(name(row["file"]))
            wrong[row["label"]].add(name(row["file"]))
        accuracies: list[tuple[str | None, Accuracy]] = [(None, audit), *audit["classes"].items()]
        scores = {
            key: Score(
                int(x["images"]), int(x["correct"]), x["files_digest"], frozenset(wrong[key])
            )
            for key, x in accuracies
        }
        if not all(0 <= x.correct <= x.images > 0 for x in scores.values()):
            raise ValueError("its counts contradict each other")
        finding_keys = [
            FindingKey(
                x["predicted"],
                frozenset([x["concept"], *x["other_names"]]),
                frozenset(map(name, x["files"])),
            )
            for x in audit["findings"]
        ]
        return cls(audit["bundle_id"], scores, finding_keys, audit["pairs_tried"] is not None)


def read_baseline(path: Path, classes: list[str]) -> Baseline:
    """`path` is an `audit.json`, or its folder."""
    file = path / AUDIT_FILE if path.is_dir() else path
    if not file.exists():
        raise MissingFileError(f"there is no baseline {file}")
    try:
        audit = json.loads(file.read_bytes())
        if audit["format_version"] > AUDIT_VERSION:
            raise ValueError("it is from a later release; upgrade cfx-runtime")
        baseline = Baseline.of(audit)
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is not an {AUDIT_FILE} that can be read: {cause}") from error
    if not baseline.scores.keys() & classes:
        raise InputError(f"the baseline {file} has none of this bundle's classes")
    return baseline


def compare(before: Baseline, audit: Audit) -> Comparison:
    now = Baseline.of(audit)
    # A class that the new model has lost is wrong for all its images.
    lost = Counter(row["label"] for row in audit["skipped"] if row["label"] is not None)
    scores = {name: Score(images, 0, "") for name, images in lost.items()} | now.scores
    tests = {key: _fall(old, scores[key]) for key, old in before.scores.items() if key in scores}
    count = tests_that_count([least for _, least in tests.values()], _FALSE_ALARMS)
    fallen = {
        key: Fall(
            before=before.scores[key].accuracy,
            now=scores[key].accuracy,
            p_value=min(1.0, p_value * count),
        )
        for key, (p_value, _) in sorted(tests.items(), key=lambda item: item[1])
        if p_value <= _FALSE_ALARMS / count
    }
    new = [
        NewFinding(
            concept=x["concept"], predicted=x["predicted"], count=x["count"], sentence=x["sentence"]
        )
        for x, key in zip(audit["findings"], now.finding_keys, strict=True)
        if not any(old.covers(key) for old in before.finding_keys)
    ]
    missing = [key for key in before.scores if key is not None and key not in scores]
    unread = len(audit["skipped"]) - lost.total()
    # A broken mount leaves little to fail on.
    too_little = 2 * len(missing) >= len(before.scores) or unread > audit["images"]
    return {
        "passed": not (fallen or new or too_little),
        "too_little_compared": too_little,
        "new_findings": new,
        "fallen_classes": [{"class": key, **x} for key, x in fallen.items() if key is not None],
        "fallen_accuracy": fallen.get(None),
        "bundle_id": before.bundle_id,
        "accuracy": before.scores[None].accuracy,
        "same_files": before.scores[None].digest == now.scores[None].digest,
        "findings_compared": before.looked_for_findings and now.looked_for_findings,
        "classes_not_compared": missing,
    }


def _fall(before: Score, now: Score) -> tuple[float, float]:
    """A p-value and the least it could be. On the same files, only those that changed count."""
    if before.digest == now.digest:
        return sign_test(len(now.wrong - before.wrong), len(before.wrong - now.wrong))
    images, wrong = before.images + now.images, now.images - now.correct
    counts = images, wrong + before.images - before.correct, now.images, wrong
    table = Tables(*np.array(counts).reshape(4, 1, 1))
    return table.p_value(0), float(table.least_p_values()[0])
