"""Whether the model leans on a look that sets a class's training images apart, such as a tint.

A look that the model ignores is no finding, however much the classes differ in it. So each is put
to two tests, beside the opposite change: shift right answers of other classes toward the class, and
undo it in the errors that went to the class.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from cfx_runtime.adjustments.class_measures import ClassMeasures, Gap
from cfx_runtime.adjustments.controls import adjusted, measure
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings import adjustment_words
from cfx_runtime.auditing.findings.finding import finding_of
from cfx_runtime.auditing.findings.local_looks import LEAST_APART, LocalLooks
from cfx_runtime.auditing.findings.pixel_tests import HOSTS, Prover
from cfx_runtime.auditing.findings.trials import Turned, beats_its_control, judged, margin
from cfx_runtime.auditing.schema import Adjusted, Adjustment, Finding, Trial
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.progress import progress

MOST_PAIRS = 24
# An error near the boundary turns with anything, so where only undoing is beyond chance, it must
# mend this share of the errors, and the shift must still turn this share of its images.
_LEAST_MENDED, _LEAST_TURNED = 1 / 3, 1 / 12
# Past this, as between grey and colour pictures, the opposite change would wreck the picture.
_LARGEST_AMOUNT = 2.0
_EXAMPLES = 6


@dataclass(frozen=True)
class Pair:
    """A control whose measure sets the training images of an outcome apart."""

    control: str
    outcome: int
    auroc: float
    gap: Gap

    @property
    def amount(self) -> float:
        return round(float(np.clip(self.gap.amount, -_LARGEST_AMOUNT, _LARGEST_AMOUNT)), 4)

    def is_shown_by(self, measures: dict[str, float]) -> bool:
        return (measures[self.control] - self.gap.boundary) * self.amount > 0


@dataclass(frozen=True)
class WholePicture:
    """`explained` has each error, as its outcome and image, that a finding's look or its absence
    accounts for. `untested` counts the pairs past the budget."""

    adjustments: list[Adjustment]
    findings: list[Finding]
    explained: set[tuple[int, int]]
    untested: int


@dataclass(frozen=True)
class _Test:
    turned: Turned | None
    examples: list[Adjusted]


def pairs_apart(measures: ClassMeasures) -> list[Pair]:
    """The furthest apart come first."""
    pairs = []
    for outcome in range(len(measures.counts)):
        for control in measures.controls:
            auroc = measures.auroc(outcome, control)
            if abs(auroc - 0.5) >= LEAST_APART:
                pairs.append(Pair(control, outcome, auroc, measures.gap(outcome, control)))
    return sorted((x for x in pairs if x.amount), key=lambda x: -abs(x.auroc - 0.5))


def sways(shifted: Trial | None, undone: Trial | None) -> bool:
    """Of trials that were judged together, so that the two share one chance of a false finding."""
    if beats_its_control(shifted):
        return True
    if not (shifted and undone and beats_its_control(undone)):
        return False
    turns_some = margin(shifted) >= _LEAST_TURNED * shifted["tried"]
    return turns_some and margin(undone) >= _LEAST_MENDED * undone["tried"]


def examine_whole_picture(
    measures: ClassMeasures, model: AuditedModel, tally: Tally, prover: Prover
) -> WholePicture:
    waiting, local = iter(pairs_apart(measures)), LocalLooks(tally, prover)
    tester, tests = _Tester(model, tally, prover), {}
    testable = (
        x for x in waiting if tester.can_move(x) and not local.is_local(x.control, x.outcome)
    )
    pairs = [*islice(testable, MOST_PAIRS)]
    for pair in progress(pairs, "adjustments"):
        tests[pair, "shifted"], tests[pair, "undone"] = tester.shift(pair), tester.undo(pair)
    trials = judged({key: test.turned for key, test in tests.items()})
    records = {
        pair: Adjustment(
            control=pair.control,
            predicted=tally.names[pair.outcome],
            amount=pair.amount,
            auroc=round(pair.auroc, 3),
            shifted=trials.get((pair, "shifted")),
            undone=trials.get((pair, "undone")),
            sways=sways(trials.get((pair, "shifted")), trials.get((pair, "undone"))),
            turned=tests[pair, "shifted"].examples,
            mended=tests[pair, "undone"].examples,
        )
        for pair in pairs
    }
    pairs.sort(key=lambda x: (not records[x]["sways"], -strength(records[x])))
    found = _one_for_each_control([x for x in pairs if records[x]["sways"]])
    return WholePicture(
        [records[x] for x in pairs],
        [_finding(x, records[x], tester.errors_with(x), tally) for x in found],
        {error for x in found for error in tester.explained_by(x)},
        len([*waiting]),
    )


def strength(adjustment: Adjustment) -> int:
    """The images that its tests turn, beyond their controls."""
    return margin(adjustment["shifted"]) + margin(adjustment["undone"])


def _one_for_each_control(ranked: Sequence[Pair]) -> list[Pair]:
    """If one class is dark, the others are bright, and that is the same cause seen from their side.

    So a pair gives way to the opposite of a class that is clearly further apart, or else stronger.
    """

    def is_outdone(pair: Pair, rival: Pair) -> bool:
        if rival.control != pair.control or rival.amount * pair.amount > 0:
            return False
        lead = abs(rival.auroc - 0.5) - abs(pair.auroc - 0.5)
        is_stronger = ranked.index(rival) < ranked.index(pair)
        return lead > 0 if abs(lead) > LEAST_APART / 3 else is_stronger

    return [x for x in ranked if not any(is_outdone(x, rival) for rival in ranked)]


class _Tester:
    def __init__(self, model: AuditedModel, tally: Tally, prover: Prover) -> None:
        self._model, self._tally, self._prover = model, tally, prover
        self._truths = [*tally.truths]
        self._measures = cache(self._measured)

    def can_move(self, pair: Pair) -> bool:
        """Grey pictures that are stored as RGB differ in saturation's measure, but have none."""
        hosts = [pixels for _, pixels in islice(self._prover.hosts(pair.outcome), HOSTS)]
        edits = (adjusted(x, {pair.control: pair.amount}) for x in hosts)
        return not hosts or not all(map(np.array_equal, hosts, edits))

    def shift(self, pair: Pair) -> _Test:
        return self._test(pair, self._prover.hosts(pair.outcome), is_undoing=False)

    def undo(self, pair: Pair) -> _Test:
        errors = sorted(self.errors_with(pair), key=self._prover.seed)
        return self._test(pair, self._prover.readable(errors), is_undoing=True)

    def errors_with(self, pair: Pair) -> list[int]:
        errors = self._tally.errors_as.get(pair.outcome, {})
        return [image for image in errors if self._shows(image, pair)]

    def explained_by(self, pair: Pair) -> list[tuple[int, int]]:
        """The errors that went to its class with the look, or left its class without it."""
        name = self._tally.names[pair.outcome]
        lacking = [
            (outcome, image)
            for outcome, rows in self._tally.errors_as.items()
            for image, row in rows.items()
            if row["label"] == name and self._shows(image, pair) is False
        ]
        return lacking + [(pair.outcome, image) for image in self.errors_with(pair)]

    def _test(self, pair: Pair, images: Iterable[tuple[int, Pixels]], is_undoing: bool) -> _Test:
        """An error is mended if it gets its label, and not merely another wrong class."""
        tally, amount = self._tally, -pair.amount if is_undoing else pair.amount
        counts, rises, examples = [], [], []
        for image, pixels in islice(images, HOSTS):
            label, wanted = tally.label_of(self._truths[tally.truth_of[image]]), pair.outcome
            if is_undoing:
                label = tally.errors_as[pair.outcome][image]["label"]
                wanted = tally.names.index(label)
            edits = (self._model.adjusted(pixels, pair.control, x) for x in (amount, -amount))
            before, after = self._prover.untouched(image), [*map(self._model.answer, edits)]
            counts.append([wanted in x.outcomes for x in after])
            rises.append([x.rise_from(before, wanted) for x in after])
            if counts[-1] == [True, False]:
                was, now = (round(x.probability(pair.outcome), 4) for x in (before, after[0]))
                file = tally.files[image]
                examples.append(
                    Adjusted(file=file, label=label, amount=amount, before=was, after=now)
                )
        examples.sort(key=lambda x: (-abs(x["after"] - x["before"]), x["file"]))
        turned = Turned(len(counts), np.array(counts, np.int64), np.array(rises))
        return _Test(turned if counts else None, examples[:_EXAMPLES])

    def _shows(self, image: int, pair: Pair) -> bool | None:
        """`None` if its file is not here."""
        measures = self._measures(image)
        return None if measures is None else pair.is_shown_by(measures)

    def _measured(self, image: int) -> dict[str, float] | None:
        pixels = self._prover.read(image)
        return None if pixels is None else measure(pixels)


def _finding(pair: Pair, adjustment: Adjustment, errors: Sequence[int], tally: Tally) -> Finding:
    trials = filter(None, (adjustment["shifted"], adjustment["undone"]))
    finding = finding_of(
        "adjustment",
        pair.control,
        pair.outcome,
        sorted(errors, key=tally.files.__getitem__),
        tally,
        p_value=min(x["p_value"] for x in trials),
        training_share=pair.gap.share,
    )
    return finding | {
        "training_share_elsewhere": round(pair.gap.share_of_rest, 4),
        "sentence": adjustment_words.sentence(adjustment),
        "advice": adjustment_words.advice(adjustment),
        "adjustment": adjustment,
        "augmentation": adjustment_words.augmentation(pair.control, pair.amount),
    }
