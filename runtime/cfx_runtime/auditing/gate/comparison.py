"""`--baseline`: what got worse since an earlier audit."""

from collections import defaultdict
from collections.abc import Collection

from cfx_runtime.auditing.findings.finding import brief
from cfx_runtime.auditing.gate.baseline import Baseline, FindingKey, Scope, Wrong
from cfx_runtime.auditing.gate.dependences import dependences
from cfx_runtime.auditing.gate.new_patterns import new_patterns
from cfx_runtime.auditing.gate.pairing import Pairing, Rise, pairing
from cfx_runtime.auditing.schema import Audit, Comparison, Fall, Finding
from cfx_runtime.auditing.wording import counted, listed
from cfx_runtime.datasets.walking import Cause
from cfx_runtime.statistics import tarones_k

# The chance that an equally good model fails any of the tests.
_FALSE_ALARMS = 0.05
_UNREAD = (Cause.UNREADABLE, Cause.FOLDER, Cause.FORMAT)


def compare(baseline: Baseline, audit: Audit, classes: Collection[str]) -> Comparison:
    """`classes` are all that the bundle has, with or without images.

    A file that either model was trained on says nothing of that model, so neither side counts it.
    """
    whole = Baseline.of(audit)
    leaked = baseline.leaked | whole.leaked
    before, now = baseline.without(leaked), whole.without(leaked)
    pairs, was, are = pairing(before, now), _errors_by_scope(before), _errors_by_scope(now)
    of_scopes = {x: [*pairs.rises(x, was[x], are[x])] for x in before.scores if x in now.scores}
    of_findings = [
        (finding, _finding_rises(finding, key, before, now, pairs))
        for finding, key in zip(audit["findings"], now.finding_keys, strict=True)
        if finding["kind"] == "concept" and not any(old.covers(key) for old in before.finding_keys)
    ]
    rises = [x for _, each in (*of_scopes.items(), *of_findings) for x in each]
    looks = [*dependences(baseline, whole.adjustments or [])]
    least = [x.least_p_value for x in rises] + [x.least_p_value for x in looks]
    count = tarones_k(least, _FALSE_ALARMS)
    grown = [
        x.described(count)
        for x in looks
        if x.adjustment["sways"] and x.p_value * count <= _FALSE_ALARMS
    ]

    absent = [x for x in baseline.scores if x is not None and x not in whole.scores]
    lost, missing = [x for x in absent if x not in classes], [x for x in absent if x in classes]
    fallen: dict[Scope, Fall] = {
        x: Fall(before=baseline.scores[x].accuracy, now=0, p_value=0, images=0, paired=False)
        for x in lost
    }
    fallen |= {x: fall for x, each in of_scopes.items() if (fall := _fall(each, count))}
    ranked = sorted(fallen.items(), key=lambda item: item[1]["p_value"])
    new = [brief(x) for x, each in of_findings if _fall(each, count)]
    shortfalls = _shortfalls(baseline, audit, missing, pairs)
    if not shortfalls:
        shortfalls = _thinned_classes(baseline, whole, now)
    return {
        "passed": not (fallen or new or grown or shortfalls),
        "too_little_compared": bool(shortfalls),
        "shortfalls": shortfalls,
        "new_findings": new,
        "other_findings": [brief(x) for x, each in of_findings if not _fall(each, count)],
        "new_patterns": new_patterns(baseline, whole, audit),
        "grown_adjustments": grown,
        "adjustments_compared": None not in (baseline.adjustments, whole.adjustments),
        "fallen_classes": [{"class": key, **x} for key, x in ranked if key is not None],
        "fallen_accuracy": fallen.get(None),
        "bundle_id": before.bundle_id,
        "accuracy": baseline.scores[None].accuracy,
        "accuracy_leaves_out": before.accuracy_leaves_out,
        "same_files": baseline.scores[None].digest == whole.scores[None].digest,
        "files_recorded": before.files is not None,
        "paired_files": pairs.paired,
        "leaked_files": sum(len(own & leaked) for own in (whole.files or {}).values()),
        "files_not_compared": pairs.unmatched,
        "findings_compared": before.looked_for_findings and now.looked_for_findings,
        "classes_not_compared": missing,
    }


def _errors_by_scope(audit: Baseline) -> defaultdict[Scope, list[Wrong]]:
    errors = defaultdict[Scope, list[Wrong]](list, {None: audit.errors})
    for each in audit.errors:
        errors[each.label].append(each)
    return errors


def _finding_rises(
    finding: Finding, key: FindingKey, before: Baseline, now: Baseline, pairs: Pairing
) -> list[Rise]:
    """That the baseline lacks a finding proves nothing: it may have just missed it, or not looked.

    So the finding's errors are set against those of the baseline's that may have had its concept.
    """
    concept, scope = finding["concept"], next(iter(finding["labels"])) if now.multi_label else None

    def may_show(error: Wrong) -> bool:
        is_trace = finding["counts_traces"] and concept in error.faint
        return concept not in before.concepts or concept in error.seen or is_trace

    was, are = ([x for x in each.errors if x.predicted == key.predicted] for each in (before, now))
    # A file with this error in both audits has not changed, whatever each saw in it.
    was = [x for x in was if x.file in key.files or may_show(x)]
    files = key.files | {x.file for x in was}
    are = [x for x in are if x.file in files]
    return [*pairs.rises(scope, was, are)] if scope in before.scores.keys() & now.scores else []


def _fall(rises: list[Rise], tests: int) -> Fall | None:
    """The clearest of them, if it is beyond chance."""
    if not rises:
        return None
    rise = min(rises)
    p_value = rise.p_value * tests
    if p_value > _FALSE_ALARMS:
        return None
    return Fall(
        before=rise.before, now=rise.now, p_value=p_value, images=rise.images, paired=rise.paired
    )


def _shortfalls(before: Baseline, audit: Audit, missing: list[str], pairs: Pairing) -> list[str]:
    """Why there is too little to compare. A broken mount would leave nothing else to fail on."""
    images, expected, causes = audit["images"], before.scores[None].images, []
    unread = sum(row["cause"] in _UNREAD for row in audit["skipped"])
    if missing:
        causes.append(f"There is now no image of {listed(missing)}.")
    if 2 * images < expected:
        used = counted(images, "image")
        causes.append(f"It used {used}, under half of the baseline's {expected:,}.")
    elif 2 * (images - pairs.unmatched) < min(images, expected):
        causes.append("Most of its images have labels that none of the baseline's have.")
    if unread > images:
        causes.append(f"Most of the files cannot be read: {unread:,} of {unread + images:,}.")
    return causes


def _thinned_classes(baseline: Baseline, whole: Baseline, compared: Baseline) -> list[str]:
    """Those with under half of the baseline's images, before or after the leaked ones are gone."""
    causes = []
    for name, score in baseline.scores.items():
        if name is None or name not in whole.scores:
            continue
        images = whole.scores[name].images
        left = compared.scores[name].images if name in compared.scores else 0
        if 2 * left < score.images:
            which = " that neither model was trained on" if left < images else ""
            causes.append(
                f"The class {name} has {counted(left, 'image')}{which}, under half of the "
                f"baseline's {score.images:,}."
            )
    return causes
