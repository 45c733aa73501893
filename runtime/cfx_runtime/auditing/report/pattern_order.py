"""Which patterns the report shows first, and the audited images of each."""

from typing import NamedTuple

from cfx_runtime.auditing.findings.verdicts import Verdict, strength, verdict
from cfx_runtime.auditing.schema import Audit, Pattern


class Listed(NamedTuple):
    """`number` is the pattern's place in the bundle. `findings` are numbered from 1."""

    number: int
    pattern: Pattern
    verdict: Verdict
    findings: list[int]


class Member(NamedTuple):
    """`label` is `None` if the model's prediction is right."""

    file: str
    label: str | None


def ranked(audit: Audit) -> list[Listed]:
    """The strongest first, and those that were not tested last."""
    listed = []
    for number, pattern in enumerate(audit["patterns"]):
        findings = [
            n for n, x in enumerate(audit["findings"], 1) if pattern["name"] in x["patterns"]
        ]
        listed.append(Listed(number, pattern, verdict(pattern["pasted"]), findings))
    return sorted(listed, key=lambda x: (strength(x.pattern["pasted"]), -x.pattern["errors"]))


def members(pattern: Pattern, audit: Audit) -> list[Member]:
    """The errors first."""
    errors = (x for x in audit["errors"] if x["predicted"] == pattern["predicted"])
    labels = {x["file"]: x["label"] for x in errors}
    every = [Member(file, labels.get(file)) for file in pattern["files"]]
    return sorted(every, key=lambda member: member.label is None)
