"""What an audit did not score, and how far that limits its accuracy."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from cfx_runtime.auditing.collecting.cases import Cases, UnknownLabel
from cfx_runtime.auditing.collecting.tally import Tally, short_name
from cfx_runtime.auditing.schema import SkippedFile
from cfx_runtime.auditing.wording import listed, percent
from cfx_runtime.datasets.labels import folded
from cfx_runtime.datasets.walking import Cause

_MOST_SKIPPED = 0.1


def accuracy_leaves_out(tally: Tally, cases: Cases) -> str | None:
    """In words, if that is a whole class or over a tenth of the pictures."""
    return _large_part(_with_lost_classes(tally, cases), len(tally.files))


def too_much_left_out(tally: Tally, cases: Cases, leave_out: Collection[str]) -> str | None:
    """Why the audit fails, if it skips that much beyond the labels and causes in `leave_out`."""
    accepted = {*map(folded, leave_out), Cause.LEFT_OUT}
    unasked = []
    for row, lost in _with_lost_classes(tally, cases):
        names = {row["cause"], *lost, *_folders(row, tally)}
        if accepted.isdisjoint(map(folded, names)):
            unasked.append((row, lost))
    part = _large_part(unasked, len(tally.files))
    if part is None:
        return None
    reasons = Counter(row["label"] or row["cause"] for row, _ in unasked)
    flags = " ".join(f"--leave-out {name!r}" for name, _ in reasons.most_common(5))
    return f"This audit fails, since it skips {part}. Mend the data, or accept that with {flags}"


def unknown_label_notes(tally: Tally) -> list[str]:
    counts = Counter(x["label"] for x in tally.skipped if x["cause"] == Cause.UNKNOWN_LABEL)
    names = [f"{label} ({count:,})" for label, count in counts.most_common()]
    advice = "to count their images, give --map LABEL=CLASS"
    return [f"these labels are no class of the model: {listed(names)}; {advice}"] if names else []


def _with_lost_classes(tally: Tally, cases: Cases) -> list[tuple[SkippedFile, set[str]]]:
    """Each skipped file, with those of its classes of which no image was scored."""
    scored = {index for truth in tally.truths for index in truth}
    unscored = {name for index, name in enumerate(tally.manifest.classes) if index not in scored}
    lost_folders = {*map(folded, [*unscored, *cases.lost_folders])}
    truths = dict(zip(cases.files, cases.truths, strict=True)) if tally.skipped else {}
    rows = []
    for row in tally.skipped:
        truth = truths.get(row["file"])
        if isinstance(truth, UnknownLabel):
            lost = {truth.label}
        elif truth is not None:
            lost = {tally.names[index] for index in truth if index not in scored}
        elif row["cause"] == Cause.FOLDER:
            lost = {Path(row["file"]).name}
        else:
            lost = {name for name in _folders(row, tally) if folded(name) in lost_folders}
        rows.append((row, lost))
    return rows


def _folders(row: SkippedFile, tally: Tally) -> tuple[str, ...]:
    return Path(short_name(row["file"], tally.folder)).parts[:-1]


def _large_part(skipped: list[tuple[SkippedFile, set[str]]], used: int) -> str | None:
    parts = []
    share = len(skipped) / (len(skipped) + used)
    if share > _MOST_SKIPPED:
        parts.append(f"{percent(share)} of the pictures")
    lost = {name for _, names in skipped for name in names}
    if lost:
        parts.append(f"all of {listed(sorted(lost))}")
    return ", including ".join(parts) or None
