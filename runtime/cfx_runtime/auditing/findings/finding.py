"""What a finding of any kind says about its errors."""

from collections import Counter
from collections.abc import Sequence

from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.schema import Finding, FindingKind, NewFinding


def finding_of(
    kind: FindingKind,
    concept: str,
    outcome: int,
    errors: Sequence[int],
    tally: Tally,
    *,
    p_value: float,
    training_share: float,
) -> Finding:
    """`errors` are images that wrongly got the outcome. The caller adds its evidence and words."""
    all_errors = tally.errors_as.get(outcome, {})
    rows = [all_errors[image] for image in errors]
    return {
        "kind": kind,
        "concept": concept,
        "predicted": tally.names[outcome],
        "count": len(rows),
        "of": len(all_errors),
        "files": [row["file"] for row in rows],
        "patterns": [],
        "pasted": None,
        "erased": None,
        "mended": [],
        "association_only": False,
        "other_names": [],
        "counts_traces": False,
        "labels": dict(Counter(row["label"] for row in rows).most_common()),
        "lacking": None,
        "with_concept": None,
        "without_concept": None,
        "leaves_out": [],
        "p_value": p_value,
        "training_share": round(training_share, 4),
        "training_share_elsewhere": None,
        "sentence": "",
        "advice": "",
    }


def brief(finding: Finding) -> NewFinding:
    return NewFinding(
        concept=finding["concept"],
        predicted=finding["predicted"],
        count=finding["count"],
        sentence=finding["sentence"],
    )
