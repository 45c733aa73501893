"""The sentences of an audit, which the page, the JSON and the terminal share."""

from collections import Counter

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.sentences import surely
from cfx_runtime.auditing.schema import Audit, Comparison, Fall, Finding
from cfx_runtime.bundle.declarations import MASK
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.datasets.walking import CAUSE_WORDS

# A concept goes with a class in training if it is this common there, and this many times commoner.
_COMMON, _COMMONER = 0.25, 2
_MOST_NEW_PATTERNS = 10


def percent(share: float) -> str:
    """Never 0% or 100% for a share that is neither."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def summary(audit: Audit) -> str:
    low, high = audit["interval"]
    wrong, images = audit["images"] - audit["correct"], counted(audit["images"], "image")
    is_one = 1 in (wrong, audit["images"])
    errors = f"{wrong:,} of {images} {'has' if is_one else 'have'} a wrong label"
    if not audit["multi_label"]:
        errors = f"{wrong:,} of {images} {'is' if is_one else 'are'} wrong"
    text = f"{errors}: accuracy {audit['accuracy']:.1%} ({low:.1%} to {high:.1%}){caveat(audit)}."
    if causes := Counter(row["cause"] for row in audit["skipped"]).most_common():
        counts = ", ".join(f"{count:,} {CAUSE_WORDS[cause]}" for cause, count in causes)
        text += f" Another {counted(len(audit['skipped']), 'file')} could not be used: {counts}."
    return text


def caveat(scored: Audit | Comparison) -> str:
    """It follows an accuracy wherever that is shown."""
    return f", which leaves out {part}" if (part := scored["accuracy_leaves_out"]) else ""


def error_sentences(result: Explanation, words: Explanation | None = None) -> str:
    """`words` is a second answer for the same error."""
    text = result.sentence
    if sources := dict.fromkeys(str(x.source) for x in result.changes if x.kind == "added"):
        text += f" It comes from {', '.join(sources)}."
    if words:
        called = f"Called {surely(words.source, words.source_probability)}. "
        text += f" In words: {words.sentence.removeprefix(called)}"
    return text


def duplicates_summary(audit: Audit) -> str:
    """Empty if there are none."""
    groups, leaked, rest = audit["duplicates"], audit["leaked"], audit["accuracy_without_leaked"]
    text = ""
    if groups:
        among = "these images" + " and the training images" * bool(audit["training_images"])
        text = f"{counted(len(groups), 'group')} of duplicates among {among}"
        conflicts = sum(group["conflict"] for group in groups)
        text += f", {conflicts:,} with two labels." if conflicts else "."
    if leaked and rest is None:
        text += " Every image has a duplicate in training, so the accuracy says little of new ones."
    elif leaked:
        verb, them = ("has", "it") if len(leaked) == 1 else ("have", "them")
        text += (
            f" {len(leaked):,} of the {audit['images']:,} images {verb} a duplicate in training; "
            f"without {them} the accuracy is {rest:.1%}."
        )
    return text.strip()


def data_faults(audit: Audit) -> list[str]:
    suspects = len(audit["labels_to_check"])
    labels = f"The report lists {counted(suspects, 'label')} to check." if suspects else ""
    return [*filter(None, [duplicates_summary(audit), labels])]


def finding_words(finding: Finding) -> tuple[str, str]:
    """Its sentence and its advice."""
    concept, predicted = f'"{finding["concept"]}"', finding["predicted"]
    share, traces = finding["training_share"], ", or a trace of it," * finding["counts_traces"]
    errors = f"At least {finding['count']:,} of the {finding['of']:,} images wrongly called"
    labels = listed([*finding["labels"]])
    if finding["kind"] == "pattern":
        return (
            f"{errors} {predicted} rest on {concept}, as do {percent(share)} of the training "
            "images that are called so",
            f"Look at the crops. If this should not decide for {predicted}, the model has learned "
            f"a shortcut: remove it from the images, or add images of {labels} with it and of "
            f"{predicted} without. If it should, check these images' labels, and add more like "
            "them.",
        )
    sentence = (
        f"{errors} {predicted} show {concept}{traces.rstrip(',')}; {percent(share)} of the "
        f"training images of {predicted} show it"
    ) + " (association only)" * finding["association_only"]
    advice = f"Add training images of {labels} that show {concept}"
    if lacking := finding["lacking"]:
        advice = (
            f'Most of them also lack "{lacking}", which the model expects of their own class: '
            f"add images of that class without it. {advice}, too, and check these images' labels."
        )
    elif share >= max(_COMMON, _COMMONER * (finding["training_share_elsewhere"] or 0)):
        advice += (
            f". If {concept} should not decide for {predicted}, the model has learned a shortcut: "
            f"also add images of {predicted} without it. If it should, check these images' labels."
        )
    else:
        advice += ", and check these images' labels."
    return sentence, advice


def no_findings(audit: Audit) -> str:
    if not audit["errors"]:
        return "There are no errors to explain."
    if audit["patterns"]:
        words = ", and no word goes with the errors" * (audit["pairs_tried"] is not None)
        return f"No finding has statistical support: no pattern passes both of its tests{words}."
    if audit["pairs_tried"] is None:
        return "This bundle cannot say which concepts an image shows, so there are no findings."
    return (
        "No finding has statistical support: no concept goes with the errors more than chance "
        "allows. More images, or concepts that suit them better, may show one."
    )


def gate_details(compared: Comparison) -> list[str]:
    """The causes of a failure, and then the findings that are none."""
    falls = [(f"The accuracy of {x['class']}", x) for x in compared["fallen_classes"]]
    if overall := compared["fallen_accuracy"]:
        falls.append(("The overall accuracy", overall))
    return [
        *compared["shortfalls"],
        *(f"New finding: {x['sentence']}." for x in compared["new_findings"]),
        *(f"{what} {_fell(x)}." for what, x in falls),
        *(
            f"The baseline lacks this finding, but its errors did not rise beyond chance: "
            f"{x['sentence']}."
            for x in compared["other_findings"]
        ),
        *(
            f"New pattern, which does not fail the gate: {x['sentence']}."
            for x in compared["new_patterns"][:_MOST_NEW_PATTERNS]
        ),
    ]


def gate_sentence(compared: Comparison) -> str:
    outcome = "Nothing is worse beyond chance than" if compared["passed"] else "This is worse than"
    if compared["too_little_compared"]:
        outcome = "There is too little to compare, so this fails against"
    text = (
        f"{outcome} the baseline, whose accuracy was {compared['accuracy']:.1%}{caveat(compared)}."
    )
    if not (compared["same_files"] or compared["files_recorded"]):
        text += (
            " It is an older audit that does not list its files, and they have changed, so a small "
            "fall cannot be told from chance: audit its bundle again."
        )
    elif not compared["same_files"]:
        text += (
            f" The files have changed: both audits have {compared['paired_files']:,}, and on any "
            "others a small fall cannot be told from chance."
        )
    if leaked := compared["leaked_files"]:
        text += f" The comparison leaves out {counted(leaked, 'file')} that a model was trained on."
    if unmatched := compared["files_not_compared"]:
        text += f" It has no image with the labels of {counted(unmatched, 'file')}."
    if not compared["findings_compared"]:
        text += " Findings in words are compared only if both bundles can give them."
    return text


def _fell(fall: Fall) -> str:
    text, files = f"fell from {fall['before']:.1%} to {fall['now']:.1%}", fall["images"]
    if not files:
        return f"{text}: this bundle lacks the class"
    which = "both audits have" if fall["paired"] else "could not be paired"
    return f"{text}, on {counted(files, 'file')} that {which}"


def limits(method: Method, sees: bool) -> list[str]:
    """What this bundle's audit lacks, and how to get it."""
    notes = [*method.cautions]
    if method.concepts and not sees:
        notes.append(
            "findings, maps and images unlike the training set need a bundle that knows what an "
            "image shows; train again with this release's cfx-train countex (--reuse RUN keeps the "
            "embeddings), and export"
        )
    if not method.concepts:
        how = "cfx-train countex"
        if method.patches:
            how = "cfx build --words (a job of cfx ray then needs --method countex)"
        notes.append(f"findings in words need concepts; make a bundle with {how}")
        if MASK not in method.outputs:
            notes.append(
                "this bundle redraws the whole picture; for edits of your own pixels and their "
                "masks, export its run again with --methods edit"
            )
    return notes


def listed(names: list[str]) -> str:
    if len(names) > 4:
        return f"{', '.join(names[:3])} and {len(names) - 3} other classes"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
