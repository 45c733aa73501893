"""What a finding's card shows beside its sentences."""

from collections import Counter
from itertools import zip_longest

from cfx_runtime.auditing.schema import Adjusted, Adjustment, Audit, Finding
from cfx_runtime.statistics import Rate, rate

NOT_COMPARED = "not compared"


def labels_of_errors(finding: Finding, audit: Audit) -> dict[str, str]:
    """By file, for every error that went to the finding's class."""
    return {
        x["file"]: x["label"] for x in audit["errors"] if x["predicted"] == finding["predicted"]
    }


def varied_files(finding: Finding, audit: Audit) -> list[str]:
    """The strongest of each label come first, so that the cue is all that they share."""
    labels, taken, turns = labels_of_errors(finding, audit), Counter[str](), {}
    for file in finding["files"]:
        turns[file] = taken[labels[file]]
        taken[labels[file]] += 1
    return sorted(finding["files"], key=turns.__getitem__)


def adjusted_examples(adjustment: Adjustment) -> list[tuple[Adjusted, bool]]:
    """Each with whether the look was undone in it. The two tests take turns, the clearest first."""
    examples = []
    for turned, mended in zip_longest(adjustment["turned"], adjustment["mended"]):
        if turned:
            examples.append((turned, False))
        if mended:
            examples.append((mended, True))
    return examples


def error_rates(finding: Finding, audit: Audit) -> dict[str, Rate]:
    """Of a finding in words. The last is the sum of the others: every error to its class."""
    predicted = finding["predicted"]
    shown, without = finding["with_concept"], finding["without_concept"]
    assert shown
    assert without
    own = audit["classes"][predicted]["images"] if predicted in audit["classes"] else 0
    errors = sum(row["predicted"] == predicted for row in audit["errors"])
    whole = rate(errors, audit["images"] - own)
    trace = ", or a trace of it" if finding["counts_traces"] else ""
    rates = {f'with "{finding["concept"]}"{trace}': shown, "without it": without}
    apart = whole["of"] - shown["of"] - without["of"]
    if apart:
        rates[NOT_COMPARED] = rate(errors - shown["count"] - without["count"], apart)
    return rates | {"all": whole}
