"""The schema of `audit.json`, and its writer. docs/audit.md explains each key."""

import json
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, final

from cfx_runtime.statistics import Rate

AUDIT_FILE, AUDIT_VERSION = "audit.json", 1


class Score(TypedDict):
    images: int
    correct: int
    accuracy: float
    interval: list[float]


class Accuracy(Score):
    files_digest: str


class GroupScore(Score):
    classes: dict[str, Score]


class GroupGap(TypedDict):
    """A class that is right less often where a column has this value, beyond chance."""

    column: str
    value: str
    label: str
    here: Score
    elsewhere: Score
    p_value: float
    sentence: str


class Labelled(TypedDict):
    file: str
    label: str


class Neighbour(TypedDict):
    file: str
    label: str | None
    similarity: float


class Predicted(Labelled):
    predicted: str
    probability: float | None
    finding: int | None


class Suspect(Predicted):
    duplicate_label: str | None
    reason: str


@final
class Mistake(Predicted):
    status: str
    sentence: str
    concepts: list[list[Any]]  # Each is a name and a weight.
    ungrounded: list[str]
    seen: list[str]
    faint: list[str]
    distance: float | None
    warnings: list[str]
    nearest: list[Neighbour]


@final
class SkippedFile(TypedDict):
    file: str
    error: str
    label: str | None
    cause: str


class FileGroup(TypedDict):
    labels: list[str]
    files: list[str]


class Confusion(TypedDict):
    label: str
    predicted: str
    count: int


class Place(TypedDict):
    predicted: str
    count: int
    place: str
    share: float


class Shift(TypedDict):
    """The mean rise in a class's log-odds from the untouched image, with a change and its control.

    The p-value is of the change raising them more often than its control does.
    """

    change: float
    control: float
    p_value: float


class Trial(TypedDict):
    tried: int
    flipped: int
    control: int
    p_value: float
    log_odds: NotRequired[Shift]


class Adjusted(Labelled):
    """An image that a control turned. `before` and `after` are the tested class's probability."""

    amount: float
    before: float
    after: float


class Adjustment(TypedDict):
    """One control, tested for one class. `amount` is the gap between the training images.

    `turned` are right answers that the shift made wrong, and `mended` errors that undoing it made
    right, both the clearest first.
    """

    control: str
    predicted: str
    amount: float
    auroc: float
    shifted: Trial | None
    undone: Trial | None
    sways: bool
    turned: list[Adjusted]
    mended: list[Adjusted]


class Pattern(TypedDict):
    name: str
    predicted: str
    training_share: float
    files: list[str]
    errors: int
    pasted: Trial | None
    erased: Trial | None


class Mended(TypedDict):
    file: str
    box: list[int]


class NewFinding(TypedDict):
    concept: str
    predicted: str
    count: int
    sentence: str


FindingKind = Literal["concept", "pattern", "adjustment"]


class Finding(NewFinding):
    kind: FindingKind
    of: int
    files: list[str]
    patterns: list[str]
    pasted: Trial | None
    erased: Trial | None
    mended: list[Mended]
    association_only: bool
    other_names: list[str]
    counts_traces: bool
    labels: dict[str, int]
    lacking: str | None
    with_concept: Rate | None
    without_concept: Rate | None
    leaves_out: list[str]
    p_value: float
    training_share: float
    training_share_elsewhere: float | None
    advice: str
    adjustment: NotRequired[Adjustment]
    augmentation: NotRequired[str]  # Python, to paste into a training script.


Fall = TypedDict(
    "Fall",
    {
        "class": NotRequired[str],
        "before": float,
        "now": float,
        "p_value": float,
        "images": int,
        "paired": bool,
    },
)


class Growth(TypedDict):
    """`before` is `None` if the baseline's training images did not differ in this way."""

    control: str
    predicted: str
    before: Trial | None
    now: Trial
    p_value: float
    sentence: str


class Comparison(TypedDict):
    passed: bool
    too_little_compared: bool
    shortfalls: list[str]
    new_findings: list[NewFinding]
    other_findings: list[NewFinding]
    new_patterns: list[NewFinding]
    grown_adjustments: list[Growth]
    adjustments_compared: bool
    fallen_classes: list[Fall]
    fallen_accuracy: Fall | None
    bundle_id: str
    accuracy: float
    accuracy_leaves_out: str | None
    same_files: bool
    files_recorded: bool
    paired_files: int
    leaked_files: int
    files_not_compared: int
    findings_compared: bool
    classes_not_compared: list[str]


class DuplicateGroup(TypedDict):
    files: list[str]
    labels: list[str | None]
    in_training: list[bool]
    conflict: bool
    strength: float


class Duplication(TypedDict):
    duplicates: list[DuplicateGroup]
    leaked: list[str] | None
    accuracy_without_leaked: float | None
    training_images: int | None
    training_folder: str | None


class Audit(Accuracy, Duplication):
    format_version: int
    bundle_id: str
    folder: str
    multi_label: bool
    accuracy_leaves_out: str | None
    too_much_left_out: str | None
    warnings: list[str]
    warning_codes: list[str]
    notes: list[str]
    not_tested: list[str]  # Those of the notes that say what the audit could not look for.
    findings: list[Finding]
    pairs_tried: int | None
    patterns: list[Pattern]
    cues: dict[str, dict[str, Trial | None]]
    adjustments: list[Adjustment] | None
    places: list[Place]
    classes: dict[str, Accuracy]
    groups: dict[str, dict[str, GroupScore]]
    group_gaps: list[GroupGap]
    confusions: list[Confusion]
    labels_to_check: list[Suspect]
    labels_explained: int
    unfamiliar: list[Labelled] | None
    errors: list[Mistake]
    skipped: list[SkippedFile]
    method: str
    baseline: Comparison | None
    concepts: list[str]
    files: list[FileGroup]


def valid_unicode(text: str) -> str:
    """A byte of a file's name that is not UTF-8, such as E9, becomes the letters `\\udce9`."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def store(audit: Audit, folder: Path) -> None:
    """Leaves `audit` as the file has it."""
    _mend_texts(audit)
    with (folder / AUDIT_FILE).open("w", encoding="utf-8") as file:
        json.dump(audit, file, indent=1, allow_nan=False)


def _mend_texts(holder: Any) -> None:
    """In place, since a copy would double the memory of a large audit."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, str):
            holder[key] = valid_unicode(value)
        elif isinstance(value, dict | list):
            _mend_texts(value)
