"""The sentences of an audit, which the page, the JSON and the terminal share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.sentences import what_would_change, with_and
from cfx_runtime.auditing.schema import Audit, Comparison, Fall, Finding, Neighbour
from cfx_runtime.bundle.declarations import MASK, PATCH
from cfx_runtime.bundle.manifest import Manifest, Method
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


def as_sentence(text: str) -> str:
    """Of a note, which the JSON and the terminal give without its capital and full stop."""
    return f"{text[0].upper()}{text[1:]}."


def quoted(names: Iterable[str]) -> str:
    return " or ".join(f'"{name}"' for name in names)


def how_often(p_value: float) -> str:
    return "fewer than 1 in 1,000" if p_value < 0.001 else f"about 1 in {round(1 / p_value):,}"


def summary(audit: Audit) -> str:
    low, high = audit["interval"]
    wrong, images = audit["images"] - audit["correct"], counted(audit["images"], "image")
    errors = f"The model gets {wrong:,} of {images} wrong"
    if audit["multi_label"]:
        errors = f"The model gets at least one label wrong in {wrong:,} of {images}"
    text = (
        f"{errors}. Its accuracy is {audit['accuracy']:.1%} (95% interval: {low:.1%} to "
        f"{high:.1%}){caveat(audit)}."
    )
    causes = Counter(row["cause"] for row in audit["skipped"]).most_common()
    if causes:
        counts = ", ".join(f"{count:,} {CAUSE_WORDS[cause]}" for cause, count in causes)
        text += f" Another {counted(len(audit['skipped']), 'file')} could not be used: {counts}."
    return text


def caveat(scored: Audit | Comparison) -> str:
    """It follows an accuracy wherever that is shown."""
    return f", which leaves out {part}" if (part := scored["accuracy_leaves_out"]) else ""


def error_sentences(result: Explanation, words: Explanation | None = None) -> str:
    """`words` is a second answer for the same error."""
    text = result.sentence
    sources = dict.fromkeys(x.source for x in result.changes if x.source and x.kind != "erased")
    if sources:
        text += f" It comes from {', '.join(sources)}."
    if words:
        text += f" In words: {what_would_change(words)}"
    return text


def with_label(file: str, label: str | None) -> str:
    """The label is left out where the file's folder gives it."""
    return f"{file} ({label})" if label and label != Path(file).parent.name else file


def nearest_in_words(nearest: Sequence[Neighbour]) -> str:
    """Empty if there are none."""
    names = (with_label(x["file"], x["label"]) for x in nearest)
    return f"Most alike in training: {', '.join(names)}" if nearest else ""


def duplicates_summary(audit: Audit) -> str:
    return " ".join([*leaks(audit), *duplicate_groups(audit)])


def leaks(audit: Audit) -> list[str]:
    """How many audited images the model was trained on, and what that means. Empty if none."""
    leaked, rest = audit["leaked"], audit["accuracy_without_leaked"]
    if not leaked:
        return []
    if rest is None:
        return [
            "Every image has a duplicate in the training set.",
            "So the accuracy says little about new images.",
        ]
    verb, them = ("has", "it") if len(leaked) == 1 else ("have", "them")
    return [
        f"At least {len(leaked):,} of the {audit['images']:,} images {verb} a duplicate in the "
        "training set.",
        f"Without {them} the accuracy is {rest:.1%}.",
    ]


def duplicate_groups(audit: Audit) -> list[str]:
    """Empty if there are none."""
    groups = audit["duplicates"]
    if not groups:
        return []
    among = "the audited and training images" if audit["training_images"] else "the audited images"
    sentences = [f"cfx found {counted(len(groups), 'group')} of duplicates among {among}."]
    conflicts = sum(group["conflict"] for group in groups)
    if conflicts:
        sentences.append(f"In {counted(conflicts, 'group')}, the duplicates have different labels.")
    return sentences


def labels_summary(audit: Audit) -> str:
    count = len(audit["labels_to_check"])
    return f"{counted(count, 'label')} {'is' if count == 1 else 'are'} worth a second look."


def finding_words(finding: Finding) -> tuple[str, str]:
    """The sentence and the advice of a pattern or a word."""
    concept, predicted = f'"{finding["concept"]}"', finding["predicted"]
    labels = listed([*finding["labels"]])
    # An image has only one strongest place, and a word may be missed, so there may be more.
    how_many = (
        "all" if finding["count"] == finding["of"] else f"at least {finding['count']:,} of the"
    )
    errors = f"{how_many} {finding['of']:,} images that it wrongly predicts as {predicted}"
    if finding["kind"] == "pattern":
        return (
            f"The model relies on {concept} in {errors}",
            f"Look at the pattern's crops. If what they show should not count as a sign of "
            f"{predicted}, the model has learned a shortcut. Remove it from the training images, "
            f"or add images of {labels} with it and of {predicted} without it, and train again. If "
            "it is a real sign, check the labels of these errors, and train on more images like "
            "them.",
        )
    trace = ", or a trace of it," if finding["counts_traces"] else ""
    sentence = f"The model sees {concept}{trace} in {errors}"
    if finding["association_only"]:
        sentence += " (an association, not a proven cause)"
    advice = f"Add training images of {labels} that show {concept}"
    elsewhere = finding["training_share_elsewhere"] or 0
    if finding["lacking"]:
        advice = (
            f'Most of these images also lack "{finding["lacking"]}", which the model expects of '
            f"their own class: add images of that class without it. {advice}, too, and check the "
            "labels of these errors."
        )
    elif finding["training_share"] >= max(_COMMON, _COMMONER * elsewhere):
        advice += (
            f". If {concept} should not count as a sign of {predicted}, the model has learned a "
            f"shortcut: also add images of {predicted} without it. If it is a real sign, check the "
            "labels of these errors."
        )
    else:
        advice += ", and check the labels of these errors."
    return sentence, advice


def no_findings(audit: Audit) -> str:
    if not audit["errors"]:
        return "There are no errors to explain."
    tests = []
    if any(pattern["pasted"] for pattern in audit["patterns"]):
        tests.append(
            "No pattern both flips other images when it is pasted in, and corrects errors when it "
            "is erased."
        )
    if audit["adjustments"] is not None:
        tests.append("No change of colour, light or sharpness was shown to sway the model.")
    if audit["pairs_tried"] is not None:
        tests.append(
            "No word is commoner in the errors than chance can explain, though more images or "
            "other words might show one."
        )
    if not tests:
        return "There are no findings, since this audit could not test any cause of the errors."
    return " ".join(["No cause of the errors was proven, which does not clear the model.", *tests])


def gate_details(compared: Comparison) -> list[str]:
    """The causes of a failure, and then the findings that are none."""
    falls = [(f"The accuracy of {x['class']}", x) for x in compared["fallen_classes"]]
    if overall := compared["fallen_accuracy"]:
        falls.append(("The overall accuracy", overall))
    return [
        *compared["shortfalls"],
        *(f"New finding: {x['sentence']}." for x in compared["new_findings"]),
        *(f"{x['sentence']}." for x in compared["grown_adjustments"]),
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
    if not compared["adjustments_compared"]:
        text += (
            " The effect of colour, light and sharpness is compared only if both audits tested it."
        )
    return text


def _fell(fall: Fall) -> str:
    text, files = f"fell from {fall['before']:.1%} to {fall['now']:.1%}", fall["images"]
    if not files:
        return f"{text}: this bundle lacks the class"
    which = "both audits have" if fall["paired"] else "could not be paired"
    return f"{text}, on {counted(files, 'file')} that {which}"


def limits(manifest: Manifest, method: Method, sees: bool) -> list[str]:
    """What an audit by this method lacks, and how to get it.

    Only a Ray job's method can lack what another of the bundle's has.
    """
    notes, methods = [*method.cautions], manifest.methods
    if method.concepts and not sees:
        notes.append(
            "no cause was sought in words, because this older bundle cannot tell what an image "
            "shows; train again with this release's cfx-train countex (--reuse RUN keeps the "
            "embeddings), and export"
        )
    if method.concepts:
        return notes
    if with_words := [name for name, each in methods.items() if each.concepts]:
        why = f"the job's method has none; run cfx ray with --method {with_words[0]}"
    else:
        how = "cfx build --words" if PATCH in methods else "cfx-train countex"
        why = f"this bundle has no words; for everyday photographs, make one with {how}"
    notes.append(f'no cause was sought in words, such as "a fence", because {why}')
    if MASK in method.outputs:
        return notes
    if with_masks := [name for name, each in methods.items() if MASK in each.outputs]:
        notes.append(
            "the job's method changes the whole picture, so it cannot show which part decides; to "
            f"edit only a part, run cfx ray with --method {with_masks[0]}"
        )
    else:
        notes.append(
            "this bundle redraws the whole picture, so it cannot show which part decides; to "
            "edit only a part, export its run again with --methods edit"
        )
    return notes


def listed(names: list[str]) -> str:
    if len(names) > 4:
        return f"{', '.join(names[:3])} and {len(names) - 3} other classes"
    return with_and(names)
