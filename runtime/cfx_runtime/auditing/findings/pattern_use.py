"""Which audited images rest on which of the bundle's patterns, and which patterns cause errors."""

from itertools import count

from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings.finding import finding_of
from cfx_runtime.auditing.findings.pixel_tests import Prover
from cfx_runtime.auditing.findings.trials import Turned, beats_its_control, judged, mends
from cfx_runtime.auditing.schema import Finding, Mended, Pattern
from cfx_runtime.image_descriptors import PATTERN_MATCH_KEY
from cfx_runtime.inputs.views import Box
from cfx_runtime.patches.patterns import Patterns
from cfx_runtime.progress import progress

MOST_TESTED = 24

# The images whose peak is of one pattern, each with the peak's box.
Members = dict[int, Box]


def examine(
    patterns: Patterns, model: AuditedModel, tally: Tally, prover: Prover
) -> tuple[list[Pattern], list[Finding]]:
    """Every pattern, in the bundle's order, and the findings of those that pass both tests."""
    outcomes, members = patterns.outcomes.tolist(), _members(patterns, tally)
    errors = [
        [image for image in images if image in tally.errors_as.get(outcome, ())]
        for outcome, images in zip(outcomes, members, strict=True)
    ]
    pasting, erasing = dict[int, Turned | None](), dict[int, Turned | None]()
    mended = dict[int, list[Mended]]()

    def test(n: int) -> None:
        pasting[n] = prover.paste(model.crops_of(n), outcomes[n])
        erasing[n], mended[n] = prover.erase(errors[n], outcomes[n], lambda x, _: members[n][x])

    ranked = sorted(range(len(outcomes)), key=lambda n: (-len(errors[n]), -len(members[n])))
    for n in progress(ranked[:MOST_TESTED], "patterns"):
        test(n)
    pasted, erased = judged(pasting), judged(erasing)
    records = [
        Pattern(
            name=f"{tally.names[outcome]} pattern {n - outcomes.index(outcome) + 1}",
            predicted=tally.names[outcome],
            training_share=round(float(patterns.shares[n]), 4),
            files=sorted(tally.files[image] for image in members[n]),
            errors=len(errors[n]),
            pasted=pasted.get(n),
            erased=erased.get(n),
        )
        for n, outcome in enumerate(outcomes)
    ]
    findings = [
        _finding(records[n], errors[n], outcomes[n], mended[n], tally)
        for n in ranked
        if beats_its_control(pasted.get(n)) and mends(erased.get(n))
    ]
    return records, findings


def _members(patterns: Patterns, tally: Tally) -> list[Members]:
    members: list[Members] = [{} for _ in patterns.outcomes]
    for place in count():
        images, matches = tally.descriptors.column(PATTERN_MATCH_KEY.format(place))
        if not len(images):
            break
        for image, (pattern, *box) in zip(images.tolist(), matches.tolist(), strict=True):
            members[pattern][image] = tuple(box)
    return members


def _finding(
    pattern: Pattern, errors: list[int], outcome: int, mended: list[Mended], tally: Tally
) -> Finding:
    pasted, erased = pattern["pasted"], pattern["erased"]
    assert pasted
    assert erased
    finding = finding_of(
        "pattern",
        pattern["name"],
        outcome,
        sorted(errors, key=tally.files.__getitem__),
        tally,
        p_value=max(pasted["p_value"], erased["p_value"]),
        training_share=pattern["training_share"],
    )
    return finding | {
        "patterns": [pattern["name"]],
        "pasted": pasted,
        "erased": erased,
        "mended": mended,
    }
