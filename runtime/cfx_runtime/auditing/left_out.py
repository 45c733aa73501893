"""What an audit did not score, and how far that limits its accuracy."""

from collections import Counter
from pathlib import Path

from cfx_runtime.auditing.cases import Cases, UnknownLabel
from cfx_runtime.auditing.tally import Tally
from cfx_runtime.auditing.wording import listed, percent
from cfx_runtime.inputs.walking import Cause

_MOST_SKIPPED = 0.1


def accuracy_leaves_out(tally: Tally, cases: Cases) -> str | None:
    """In words, if that is a whole class or over a tenth of the pictures."""
    labels = {x for truth in {*cases.truths} if not isinstance(truth, UnknownLabel) for x in truth}
    lost = {tally.names[x] for x in labels.difference(*tally.truths)} | {*cases.lost_folders}
    lost |= {row["label"] for row in tally.skipped if row["label"]}
    lost |= {Path(row["file"]).name for row in tally.skipped if row["cause"] == Cause.FOLDER}
    parts = [f"all of {listed(sorted(lost))}"] if lost else []
    share = len(tally.skipped) / (len(tally.skipped) + len(tally.files))
    if share > _MOST_SKIPPED:
        parts.insert(0, f"{percent(share)} of the pictures")
    return ", including ".join(parts) or None


def unknown_label_notes(tally: Tally) -> list[str]:
    counts = Counter(row["label"] for row in tally.skipped if row["label"])
    names = [f"{label} ({count:,})" for label, count in counts.most_common()]
    advice = "to count their images, give --map LABEL=CLASS"
    return [f"these labels are no class of the model: {listed(names)}; {advice}"] if names else []
