"""What the gate compares of an audit, and how an earlier one is read."""

import json
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from cfx_runtime.auditing.collecting.tally import short_name
from cfx_runtime.auditing.schema import (
    AUDIT_FILE,
    AUDIT_VERSION,
    Accuracy,
    Adjustment,
    Audit,
    valid_unicode,
)
from cfx_runtime.errors import InputError, MissingFileError

# An image's class, or the labels that should be on for it.
Labels = frozenset[str]
# A class, or `None` for all the images.
Scope = str | None

_MOST_IMAGES = 50_000_000


class Score(NamedTuple):
    images: int
    correct: int
    digest: str

    @property
    def accuracy(self) -> float:
        return self.correct / self.images


class Wrong(NamedTuple):
    """An error. `labels` is empty if a multi-label audit did not record its files."""

    file: str
    labels: Labels
    label: str
    predicted: str
    seen: Sequence[str]
    faint: Sequence[str]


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
    """Files have their names within the data. Release 0.1.0 stored no `files` or `concepts`."""

    bundle_id: str
    multi_label: bool
    scores: dict[Scope, Score]
    files: dict[Labels, frozenset[str]] | None
    errors: list[Wrong]
    concepts: frozenset[str]
    finding_keys: list[FindingKey]
    pattern_keys: list[FindingKey]
    looked_for_findings: bool
    accuracy_leaves_out: str | None
    leaked: frozenset[str]
    adjustments: list[Adjustment] | None

    def without(self, names: frozenset[str]) -> "Baseline":
        """As if those files had not been audited. One that lists no files stays as it is."""
        if self.files is None or not names:
            return self
        files = {labels: own - names for labels, own in self.files.items() if own - names}
        errors = [error for error in self.errors if error.file not in names]
        images, wrong = Counter[Scope](), Counter[Scope](error.label for error in errors)
        wrong[None] = len({error.file for error in errors})
        for labels, own in files.items():
            images.update(dict.fromkeys([None, *labels], len(own)))
        labels_on = {label for labels in self.files for label in labels}
        for scope in self.scores:
            if scope is not None and scope not in labels_on:  # The side "no X" of a label.
                images[scope] = images[None] - images[scope.removeprefix("no ")]
        scores = {
            scope: Score(images[scope], images[scope] - wrong[scope], f"part of {score.digest}")
            for scope, score in self.scores.items()
            if images[scope]
        }
        return replace(self, scores=scores, files=files, errors=errors)

    @classmethod
    def of(cls, audit: Audit, spelt: Callable[[str], str] = str) -> "Baseline":
        """`spelt` gives the name under which a class is compared."""

        def name(file: str) -> str:
            return valid_unicode(short_name(file, audit["folder"]))

        def labels(names: Sequence[str]) -> Labels:
            return frozenset(map(spelt, names))

        scores: dict[Scope, Score] = {None: _score(audit)}
        scores |= {spelt(key): _score(x) for key, x in audit["classes"].items()}
        files = {
            labels(x["labels"]): frozenset(map(name, x["files"])) for x in audit.get("files", ())
        }
        is_multi = bool(audit["multi_label"])
        labels_of = {x: key for key, names in files.items() for x in names} if is_multi else {}
        errors = []
        for row in audit["errors"]:
            file, label = name(row["file"]), spelt(row["label"])
            truth = labels_of.get(file, Labels()) if is_multi else frozenset([label])
            seen, faint = [*row["seen"]], [*row.get("faint", ())]
            errors.append(Wrong(file, truth, label, spelt(row["predicted"]), seen, faint))
        finding_keys = []
        for finding in audit["findings"]:
            kind, words = finding.get("kind", "concept"), {*finding["other_names"]}
            if kind == "concept":
                words.add(finding["concept"])
            # Half of any errors have a look, so its files would cover other findings.
            own_files = frozenset(map(name, finding["files"] if kind != "adjustment" else ()))
            key = FindingKey(spelt(finding["predicted"]), frozenset(words), own_files)
            finding_keys.append(key)
        pattern_keys = [
            FindingKey(spelt(x["predicted"]), frozenset(), frozenset(map(name, x["files"])))
            for x in audit.get("patterns", ())
        ]
        adjustments = audit.get("adjustments")
        if adjustments is not None:
            adjustments = [_checked(x, spelt) for x in adjustments]
        return cls(
            valid_unicode(audit["bundle_id"]),
            is_multi,
            scores,
            files or None,
            errors,
            frozenset(audit.get("concepts", ())),
            finding_keys,
            pattern_keys,
            audit["pairs_tried"] is not None,
            valid_unicode(audit.get("accuracy_leaves_out") or "") or None,
            frozenset(map(name, audit.get("leaked") or ())),
            adjustments,
        )


def read_baseline(path: Path, classes: Sequence[str], multi_label: bool) -> Baseline:
    """`path` is an `audit.json`, or its folder. Its classes are spelt as the bundle's are."""
    file = path / AUDIT_FILE if path.is_dir() else path
    if not file.exists():
        raise MissingFileError(f"there is no baseline {file}")
    try:
        audit = json.loads(file.read_bytes(), parse_constant=_refuse)
        # A bundle and a run have versions too, which say nothing of an audit's.
        own_classes, _ = audit["classes"], audit["errors"]
        if audit["format_version"] > AUDIT_VERSION:
            raise ValueError("it is from a later release; upgrade cfx-runtime")
        spellings = _spellings(own_classes, classes)
        baseline = Baseline.of(audit, lambda x: spellings.get(x) or valid_unicode(x))
        _check_counts(baseline)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, OSError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is not an {AUDIT_FILE} that can be read: {cause}") from error
    if not baseline.scores.keys() & classes:
        raise InputError(f"the baseline {file} has none of this bundle's classes")
    if baseline.multi_label != multi_label:
        raise InputError(f"only one of this bundle and the baseline {file} is multi-label")
    return baseline


def _spellings(old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    """The classes whose names changed in letter case alone."""
    gone, fresh = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for names, by_folded in (({*old} - {*new}, gone), ({*new} - {*old}, fresh)):
        for name in names:
            by_folded[name.casefold()].append(name)
    return {x[0]: fresh[key][0] for key, x in gone.items() if len(x) == len(fresh[key]) == 1}


def _score(accuracy: Accuracy) -> Score:
    counts = operator.index(accuracy["images"]), operator.index(accuracy["correct"])
    return Score(*counts, accuracy["files_digest"])


def _checked(adjustment: Adjustment, spelt: Callable[[str], str]) -> Adjustment:
    """With all that the gate reads of it in its proper type."""
    shifted = adjustment["shifted"]
    if shifted is not None:
        tried, flipped = operator.index(shifted["tried"]), operator.index(shifted["flipped"])
        if not 0 <= flipped <= tried <= _MOST_IMAGES:
            raise ValueError("its counts contradict each other")
    return adjustment | {
        "control": str(adjustment["control"]),
        "predicted": spelt(adjustment["predicted"]),
        "amount": float(adjustment["amount"]),
        "auroc": float(adjustment["auroc"]),
    }


def _check_counts(baseline: Baseline) -> None:
    scores, files = baseline.scores, baseline.files
    wrong = Counter[Scope](x.label for x in baseline.errors)
    wrong[None] = len(
        {x.file for x in baseline.errors} if baseline.multi_label else baseline.errors
    )
    if (
        not all(0 <= x.correct <= x.images <= _MOST_IMAGES and x.images for x in scores.values())
        or +wrong != +Counter({key: x.images - x.correct for key, x in scores.items()})
        or (files and any(x.file not in files.get(x.labels, ()) for x in baseline.errors))
    ):
        raise ValueError("its counts contradict each other")


def _refuse(constant: Any) -> NoReturn:
    raise ValueError(f"it holds {constant}")
