"""Patterns that the baseline lacks. Each build has its own, so they are matched by their files."""

from cfx_runtime.auditing.findings.finding import brief
from cfx_runtime.auditing.gate.baseline import Baseline, FindingKey
from cfx_runtime.auditing.schema import Audit, NewFinding
from cfx_runtime.auditing.wording import counted

_FEWEST_FILES = 3


def new_patterns(before: Baseline, now: Baseline, audit: Audit) -> list[NewFinding]:
    """First those that are new as findings. Any other needs files that both audits have."""
    new = {
        x["concept"]: brief(x)
        for x, key in zip(audit["findings"], now.finding_keys, strict=True)
        if x["kind"] == "pattern" and not any(old.covers(key) for old in before.finding_keys)
    }
    audited = frozenset[str]().union(*(before.files or {}).values()) if before.pattern_keys else ()
    for x, key in zip(audit.get("patterns", ()), now.pattern_keys, strict=True):
        files = key.files.intersection(audited)
        if len(files) >= _FEWEST_FILES and not _is_known(key.predicted, files, before.pattern_keys):
            name, predicted, errors = x["name"], x["predicted"], x["errors"]
            sentence = (
                f'The model relies on "{name}" in {counted(len(x["files"]), "image")}, and gets '
                f"{errors or 'none'} of them wrong"
            )
            listed = NewFinding(concept=name, predicted=predicted, count=errors, sentence=sentence)
            new.setdefault(name, listed)
    return [*new.values()]


def _is_known(predicted: str, files: frozenset[str], old: list[FindingKey]) -> bool:
    """Most of its files were in one pattern, or in several that it has mostly taken over."""
    shared = [(len(x.files & files), len(x.files)) for x in old if x.predicted == predicted]
    return 2 * sum(n for n, size in shared if 2 * n > min(size, len(files))) > len(files)
