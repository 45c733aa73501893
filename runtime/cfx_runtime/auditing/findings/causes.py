"""Test words, patterns, the whole picture and cues, and list the findings, the proven first."""

import heapq
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.collecting.training_images import TrainingImages
from cfx_runtime.auditing.findings.cues import Cue, try_cues
from cfx_runtime.auditing.findings.pattern_use import MOST_TESTED, examine
from cfx_runtime.auditing.findings.pixel_tests import Prover
from cfx_runtime.auditing.findings.trials import judged, margin, mends
from cfx_runtime.auditing.findings.whole_picture import (
    MOST_PAIRS,
    WholePicture,
    examine_whole_picture,
    strength,
)
from cfx_runtime.auditing.schema import Adjustment, Finding, Pattern, Trial
from cfx_runtime.auditing.wording import finding_words
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.views import Box
from cfx_runtime.patches import areas
from cfx_runtime.patches.windows import around_the_peak, box_of

log = logging.getLogger(__name__)

_MOST_WORDS = 8
# A cue that this share of a class's training images have is missed where it is absent.
_EXPECTED = 0.25


@dataclass(frozen=True)
class Causes:
    """`notes` say what was not tested, and how to get it.

    `explained` has the outcome and the image of each error that a finding accounts for.
    """

    findings: list[Finding]
    patterns: list[Pattern]
    cues: dict[str, dict[str, Trial | None]]
    adjustments: list[Adjustment] | None
    explained: set[tuple[int, int]]
    notes: list[str]


def find_causes(
    model: AuditedModel,
    tally: Tally,
    training: TrainingImages | None,
    words: Sequence[Finding],
    cues: Sequence[Cue],
) -> Causes:
    prover, stored = Prover(model, tally), model.descriptors.patterns
    if model.has_patches or cues:
        log.info("testing in pixels")
    measures = model.training_measures
    if model.has_patches and training and not measures:
        measures = training.measures()
    whole = examine_whole_picture(measures, model, tally, prover) if measures else None
    patterns, of_patterns = examine(stored, model, tally, prover) if stored else ([], [])
    if model.has_patches and model.method.locate:
        _erase_words(words, model, tally, prover)
    tried = try_cues(cues, model, tally, prover)
    notes = _limits(model, patterns) + _limits_of_the_whole_picture(model, whole)
    if prover.unread:
        file = tally.files[min(prover.unread, key=prover.seed)]
        notes.append(
            f"the tests that edit pictures leave out the files that are not here, such as {file}"
        )
    findings = joined(words, of_patterns, tally)
    explained = _explained(findings, tally)
    if whole is None:
        return Causes(findings, patterns, tried, None, explained, notes)
    merged = [*heapq.merge(findings, whole.findings, key=_strength, reverse=True)]
    return Causes(merged, patterns, tried, whole.adjustments, explained | whole.explained, notes)


def _strength(finding: Finding) -> int:
    """The images that its tests turn. A look's count of errors would not do: half have any look."""
    if finding["kind"] == "adjustment":
        return strength(finding["adjustment"])
    if finding["association_only"]:
        return 0
    return margin(finding["pasted"]) + margin(finding["erased"])


def _explained(findings: Sequence[Finding], tally: Tally) -> set[tuple[int, int]]:
    """The errors of a proven finding, and those of its class that lack a cue which it expects.

    A mere association accounts for nothing, since wrong labels make one too.
    """
    explained = set()
    for finding in (x for x in findings if not x["association_only"]):
        name, files = finding["predicted"], {*finding["files"]}
        is_expected = finding["training_share"] >= _EXPECTED
        for outcome, rows in tally.errors_as.items():
            for image, row in rows.items():
                lacks_it = row["label"] == name and finding["concept"] not in row["seen"]
                if (row["predicted"] == name and row["file"] in files) or (
                    is_expected and lacks_it
                ):
                    explained.add((outcome, image))
    return explained


def _limits_of_the_whole_picture(model: AuditedModel, whole: WholePicture | None) -> list[str]:
    looks = "the whole picture's light, colour and sharpness were not tested"
    if not model.has_patches:
        return [f"{looks}: that needs a bundle from cfx build"]
    if whole is None:
        return [f"{looks}: build the bundle again, or give labelled training images with --train"]
    if whole.untested:
        return [
            f"the classes' training images differ in light, colour or sharpness in "
            f"{MOST_PAIRS + whole.untested:,} ways, and only the {MOST_PAIRS} clearest were tested"
        ]
    return []


def _limits(model: AuditedModel, patterns: Sequence[Pattern]) -> list[str]:
    if not model.has_patches:
        return [
            "nothing was pasted or erased to see which details the model relies on: those tests "
            "need a bundle from cfx build"
        ]
    none = "cfx could not find patterns, the kinds of detail that the model relies on"
    if not model.descriptors.patterns:
        return [f"{none}: that needs a model with feature maps and a gradient"]
    if not patterns:
        return [f"{none}: that needs some dozens of training images of a class"]
    if not (model.descriptors.patterns.crops.has_pictures or model.crops_of(0)):
        why = "the bundle has no pictures, and the training images are not here"
        return [f"no pattern was pasted, so none can be a finding: {why}; give them with --train"]
    if len(patterns) > MOST_TESTED:
        which = f"the {MOST_TESTED} with the most errors"
        return [f"of the {len(patterns):,} patterns, only {which} were pasted and erased"]
    return []


def _erase_words(
    findings: Sequence[Finding], model: AuditedModel, tally: Tally, prover: Prover
) -> None:
    """Puts the first of them to the test of a pattern, at the peak of each error's map."""

    def place(concept: str, _: int, pixels: Pixels) -> Box:
        cells = areas.resized(model.concept_map(pixels, concept), areas.grid_of(pixels.shape))
        return box_of(around_the_peak(cells), pixels.shape)

    tests = {}
    for n, finding in enumerate(findings[:_MOST_WORDS]):
        outcome, files = tally.names.index(finding["predicted"]), {*finding["files"]}
        errors = [x for x, row in tally.errors_as[outcome].items() if row["file"] in files]
        where = partial(place, finding["concept"])
        tests[n], finding["mended"] = prover.erase(errors, outcome, where)
    for n, trial in judged(tests).items():
        findings[n]["erased"], findings[n]["association_only"] = trial, not mends(trial)


def joined(words: Sequence[Finding], patterns: Sequence[Finding], tally: Tally) -> list[Finding]:
    """A word and some patterns are one cue if each side has most of the other's errors.

    The word names the cue only if erasing at its map mends them. Images that are wrongly called
    "cow" all look somewhat like cows, so a word such as "grass" may share those errors by chance.
    """
    findings, left = [], [*patterns]
    for word in words:
        files = {*word["files"]}
        same = [
            x
            for x in left
            if x["predicted"] == word["predicted"] and 2 * len(files & {*x["files"]}) > x["count"]
        ]
        if 2 * len(files & {file for x in same for file in x["files"]}) <= len(files):
            findings.append(word)
        elif word["association_only"]:
            same[0]["other_names"].append(word["concept"])
        else:
            findings.append(_with_patterns(word, same, tally))
            left = [x for x in left if x not in same]
    findings += left
    for finding in findings:
        finding["sentence"], finding["advice"] = finding_words(finding)
    return sorted(findings, key=lambda x: (x["association_only"], -x["count"], x["p_value"]))


def _with_patterns(word: Finding, patterns: Sequence[Finding], tally: Tally) -> Finding:
    files = dict.fromkeys(file for x in (word, *patterns) for file in x["files"])
    rows = tally.errors_as[tally.names.index(word["predicted"])].values()
    labels = Counter(row["label"] for row in rows if row["file"] in files)
    return word | {
        "files": [*files],
        "count": len(files),
        "labels": dict(labels.most_common()),
        "patterns": [x["concept"] for x in patterns],
        "pasted": patterns[0]["pasted"],
    }
