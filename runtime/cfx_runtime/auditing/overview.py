"""What the report and the terminal open with: the main points, and what was not tested."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from cfx_runtime.auditing import wording
from cfx_runtime.auditing.findings import verdicts
from cfx_runtime.auditing.findings.pixel_tests import HOSTS
from cfx_runtime.auditing.findings.verdicts import Verdict
from cfx_runtime.auditing.schema import Adjustment, Audit
from cfx_runtime.auditing.wording import counted, percent

_MOST_FINDINGS, _MOST_GAPS = 5, 2
# One error in a class of one image does not make that the class to work on.
_FEWEST_IN_A_CLASS = 5


@dataclass(frozen=True)
class Point:
    """A problem, its size and the next step, in whole sentences.

    `link` leads to the report's part `anchor`, or else to the errors with `label`. The pictures of
    `pattern` or `adjustment` show the problem, and `code` is Python for the next step.
    """

    problem: str
    size: list[str]
    next_step: str
    link: str = ""
    anchor: str | None = None
    label: str | None = None
    pattern: str | None = None
    adjustment: Adjustment | None = None
    code: str = ""


def points(audit: Audit) -> list[Point]:
    """At least one. Causes come before symptoms, and the model's faults before the data's."""
    kinds = (
        _setup,
        _findings,
        _cues_that_sway,
        _group_gaps,
        _patterns_that_sway,
        _weakest_class,
        _duplicates,
        _labels,
    )
    found = [point for kind in kinds for point in kind(audit)]
    return [*(found or [_nothing(audit)]), *_other_cues(audit)]


def not_tested(audit: Audit) -> list[str]:
    sentences = [*map(wording.as_sentence, audit["not_tested"])]
    pasted = [x["pasted"] for x in audit["patterns"] if x["pasted"]]
    if pasted and audit["images"] < 2 * HOSTS:
        sentences.append(
            f"With fewer than {HOSTS} images of other classes to paste into, the test can miss a "
            "pattern that sways the model. Audit more images if you can."
        )
    if not audit["groups"]:
        sentences.append(
            "Accuracy was not compared between sites, cameras or other groups. If your table of "
            "labels has such a column, name it with --group-by."
        )
    sentences.append(
        "An audit can miss a faint or rare shortcut, and says nothing about images unlike these. "
        "If you suspect something, such as a logo, test a picture of it with --cue."
    )
    return sentences


def _setup(audit: Audit) -> Iterator[Point]:
    if audit["warnings"]:
        yield Point(
            "The labels, or the description of the model, may be wrong.",
            ["The warning above says why. Most errors would then be no fault of the model."],
            "Follow the warning's advice and audit again, before you act on anything else here.",
        )


def _findings(audit: Audit) -> Iterator[Point]:
    findings = audit["findings"]
    for number, finding in enumerate(findings[:_MOST_FINDINGS], 1):
        yield Point(
            f"{finding['sentence']}.",
            verdicts.proofs(finding),
            finding["advice"],
            f"See finding {number}",
            f"finding-{number}",
            pattern=next(iter(finding["patterns"]), None),
            adjustment=finding.get("adjustment"),
            code=finding.get("augmentation", ""),
        )
    rest = len(findings) - _MOST_FINDINGS
    if rest > 0:
        yield Point(
            f"The report has {counted(rest, 'more finding')}.",
            [],
            "Read them there.",
            f"See finding {_MOST_FINDINGS + 1}",
            f"finding-{_MOST_FINDINGS + 1}",
        )


def _cues_that_sway(audit: Audit) -> Iterator[Point]:
    for file, trials in audit["cues"].items():
        if _sways(trials):
            step = (
                "Remove it from the training images, or add it to all classes alike, and retrain."
            )
            yield _cue(file, trials, step)


def _other_cues(audit: Audit) -> Iterator[Point]:
    """The user asked about them, so each gets its answer."""
    for file, trials in audit["cues"].items():
        if not _sways(trials):
            yield _cue(file, trials, "Check in the report that it was pasted at its real size.")


def _sways(trials: verdicts.CueTrials) -> bool:
    return Verdict.SWAYS in map(verdicts.verdict, trials.values())


def _cue(file: str, trials: verdicts.CueTrials, next_step: str) -> Point:
    headline = verdicts.cue_headline(file, trials)
    return Point(headline, verdicts.cue_proofs(trials), next_step, "See the test", "cues")


def _group_gaps(audit: Audit) -> Iterator[Point]:
    for gap in audit["group_gaps"][:_MOST_GAPS]:
        yield Point(
            f"{gap['sentence']}.",
            [],
            f"Find out how this group's images differ, and add training images of {gap['label']} "
            "from it.",
            "See the groups",
            "groups",
        )


def _patterns_that_sway(audit: Audit) -> Iterator[Point]:
    """Those that are no finding. A shortcut that the audited images share causes no errors."""
    in_findings = {name for finding in audit["findings"] for name in finding["patterns"]}
    swaying = [
        x
        for x in audit["patterns"]
        if x["name"] not in in_findings and verdicts.verdict(x["pasted"]) is Verdict.SWAYS
    ]
    if not swaying:
        return
    strongest = min(swaying, key=lambda pattern: verdicts.strength(pattern["pasted"]))
    pasted, name = strongest["pasted"], f'"{strongest["name"]}"'
    assert pasted
    how_many = counted(len(swaying), "other pattern" if in_findings else "pattern")
    problem = f"{how_many} can sway the model, and any of them may be a shortcut."
    which = f"the strongest, {name},"
    if len(swaying) == 1:
        problem, which = f"{how_many} can sway the model, and may be a shortcut.", name
    yield Point(
        problem,
        [
            f"Pasting {which} into {counted(pasted['tried'], 'image')} of other classes flips "
            f"{pasted['flipped']} of them to {strongest['predicted']}."
        ],
        "Look at the crops of every pattern in the report, since the strongest is often a real "
        "sign of its class. If one shows something else, such as text or a marker, remove that "
        "from the training images or add it to all classes alike, and train again.",
        "See the patterns",
        "swaying",
    )


def _weakest_class(audit: Audit) -> Iterator[Point]:
    with_errors = {name: x for name, x in audit["classes"].items() if x["correct"] < x["images"]}
    if not with_errors:
        return
    large = [name for name, x in with_errors.items() if x["images"] >= _FEWEST_IN_A_CLASS]
    name = min(large or with_errors, key=lambda name: with_errors[name]["accuracy"])
    score, which = with_errors[name], "The weakest class"
    if any(x["accuracy"] < score["accuracy"] for x in with_errors.values()):
        which += f" with at least {_FEWEST_IN_A_CLASS} images"
    mistaken_for = Counter(row["predicted"] for row in audit["errors"] if row["label"] == name)
    ((commonest, count),) = mistaken_for.most_common(1)
    yield Point(
        f'{which} is "{name}".',
        [
            f"The model gets {score['correct']:,} of its {counted(score['images'], 'image')} right "
            f"({percent(score['accuracy'])}), and mistakes {counted(count, 'image')} for "
            f'"{commonest}".'
        ],
        "Look through these errors in the report for what they have in common. If their labels are "
        "right, train on more images like them.",
        f"List its {counted(mistaken_for.total(), 'error')}",
        label=name,
    )


def _duplicates(audit: Audit) -> Iterator[Point]:
    sentences = [*wording.leaks(audit), *wording.duplicate_groups(audit)]
    if not sentences:
        return
    step = "Keep one image of each group, with the right label."
    if audit["leaked"]:
        step = "Split the data again, so that no picture is both trained on and audited."
    yield Point(sentences[0], sentences[1:], step, "See the duplicates", "duplicates")


def _labels(audit: Audit) -> Iterator[Point]:
    if audit["labels_to_check"]:
        yield Point(
            wording.labels_summary(audit),
            [],
            "Look at these images in the report, which gives the reason for each.",
            "See the labels",
            "labels",
        )


def _nothing(audit: Audit) -> Point:
    return Point(
        "This audit found no problem.",
        [f"That holds for {counted(audit['images'], 'image')}, and for the tests that were run."],
        "Read what was not tested. Then audit images from another source, such as a new camera.",
    )
