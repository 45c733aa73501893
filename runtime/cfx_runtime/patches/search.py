"""One image's search: erase what speaks against the target, and add only if that is not enough."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from cfx_runtime.answers.changes import Change, Kind
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Area, Floats
from cfx_runtime.patches.bank import Bank
from cfx_runtime.patches.evidence import Attribution, Classifier, Prediction, scaled
from cfx_runtime.patches.fillings import Filling, additions, erasures, place_of

# In log-odds. Below this lead, a part of the flaw is probably left.
_SURE = 2.0
# A change must gain this much, and this share of what is missing. One of many flaws gains little,
# but an addition, or an erasure past the boundary, must count.
_SMALL_GAIN, _CLEAR_GAIN = (0.1, 0.02), (0.3, 0.25)
# This gain ends a step. So does any gain after a few fillings, since later ones are wider.
_AMPLE_GAIN, _USUAL_FILLINGS = 2.0, 3
# What a larger filling must gain beyond a smaller one, for the whole picture's area.
_PRICE_OF_AREA = 15
# Places that may fail before erasing ends, and the steps that are kept for adding.
_PATIENCE, _SHARE_FOR_ADDING = 4, 0.25
# Of the strength of the target's signs. A class below it is a mere absence, with nothing to erase.
_WORTH_ERASING = 0.25
# A filling is no erasure if it speaks for the target this many times as much as was against it.
_MOST_BROUGHT_IN = 1.5
# Of the peak's evidence: what counts as the rest of a flaw.
_LEFT_OVER = 0.3


@dataclass(frozen=True)
class Edit:
    """`attribution` is for the target, where it is known."""

    picture: Pixels
    mask: Floats
    prediction: Prediction
    attribution: Attribution | None
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True)
class Goal:
    source: int
    target: int
    least_log_odds: float
    region: Area
    may_add: bool

    def score(self, edit: Edit) -> float:
        """Above 0 once the target is reached."""
        leads, log_odds = edit.prediction.leads, edit.prediction.log_odds
        return min(float(leads[self.target]), float(log_odds[self.target]) - self.least_log_odds)

    def is_met(self, edit: Edit) -> bool:
        return self.score(edit) > 0

    def is_sure(self, edit: Edit) -> bool:
        return self.is_met(edit) and bool(edit.prediction.leads[self.target] > _SURE)

    def progress(self, edit: Edit) -> float:
        """Weakening the source counts too, even if a third class gains, until it is well behind."""
        target, source = edit.prediction.log_odds[[self.target, self.source]].tolist()
        return float(target - max(source, -_SURE - abs(target))) / 2


@dataclass
class PatchSearch:
    """A step classifies a few fillings, and keeps the best if it helps."""

    classifier: Classifier
    bank: Bank
    goal: Goal
    max_steps: int
    has_time: Callable[[], bool]
    steps: int = 0

    def run(self, edit: Edit) -> Edit:
        can_add = self.goal.may_add and bool(self.bank.donors(self.goal.target).evidence.any())
        edit = self._erased(edit, can_add)
        return self._added(edit) if can_add else edit

    def _erased(self, edit: Edit, adding_follows: bool) -> Edit:
        goal, cell = self.goal, areas.cell_size(edit.picture.shape)
        untried, donors = areas.to_cells(goal.region, cell) > 0, self.bank.donors(goal.target)
        most = self.max_steps - int(self.max_steps * _SHARE_FOR_ADDING) * adding_follows
        misses_left, known, faint = (
            _PATIENCE,
            edit.attribution,
            _WORTH_ERASING * self.bank.strength(goal.target),
        )
        is_blank = adding_follows and self.bank.strength(goal.source) < faint
        while misses_left and self.steps < most and self.has_time() and not goal.is_sure(edit):
            known = known or self.classifier.attribute(edit.picture, goal.target)[1]
            evidence = scaled((-known).evidence(untried.shape) * untried)
            if goal.is_met(edit):  # Past the boundary, only a flaw that was begun is finished.
                evidence = _joined_to(areas.to_cells(edit.mask, cell) > 0, evidence)
            place = place_of(evidence)
            if not evidence.any() or (is_blank and (-known).strength(place) < faint):
                break
            fillings = erasures(edit.picture, evidence, donors, goal.region)
            if better := self._step(edit, "erased", fillings):
                edit, known = better, better.attribution
            else:
                untried, misses_left = untried & ~place, 0 if goal.is_met(edit) else misses_left - 1
        return edit

    def _added(self, edit: Edit) -> Edit:
        goal, fillings = self.goal, None
        while self.steps < self.max_steps and self.has_time() and not goal.is_met(edit):
            free, donors = goal.region & (edit.mask == 0), self.bank.donors(goal.target)
            fillings = fillings or additions(edit.picture, donors, free)
            if not (some := [*islice(fillings, _USUAL_FILLINGS)]):
                break
            if better := self._step(edit, "added", some):
                edit, fillings = better, None
        return edit

    def _step(self, edit: Edit, kind: Kind, fillings: Iterable[Filling]) -> Edit | None:
        self.steps += 1
        goal, best = self.goal, edit
        gain, share = _CLEAR_GAIN if kind == "added" or goal.is_met(edit) else _SMALL_GAIN
        bar = goal.progress(edit) + max(gain, -share * goal.score(edit))
        for earlier, filling in enumerate(fillings):
            if not self.has_time() or (earlier == _USUAL_FILLINGS and best is not edit):
                break
            if tried := self._tried(edit, kind, filling):
                wider = 0 if best is edit else max(0, tried.mask.mean() - best.mask.mean())
                worth = goal.progress(tried) - _PRICE_OF_AREA * wider
                if (goal.is_met(tried), worth) > (goal.is_met(best), bar):
                    best, bar = tried, goal.progress(tried)
            if goal.is_met(best) or goal.progress(best) - goal.progress(edit) > _AMPLE_GAIN:
                break
        return None if best is edit else best

    def _tried(self, edit: Edit, kind: Kind, filling: Filling) -> Edit | None:
        picture, share = filling.put_in(edit.picture), np.zeros_like(edit.mask)
        if np.array_equal(picture, edit.picture):
            return None
        share[filling.window], target, attribution = filling.share, self.goal.target, None
        if kind == "erased" and edit.attribution:
            prediction, attribution = self.classifier.attribute(picture, target)
            place = areas.grown(areas.to_cells(share, areas.cell_size(share.shape)) > 0, 2)
            if attribution.peak(place) > _MOST_BROUGHT_IN * (-edit.attribution).peak(place):
                return None
        else:
            prediction = self.classifier.predict(picture)
        probability = float(prediction.probabilities[target])
        change = Change(kind, areas.box_around(share > 0), filling.source, probability)
        mask = edit.mask + share * (1 - edit.mask)
        return Edit(picture, mask, prediction, attribution, (*edit.changes, change))


def _joined_to(changed: Area, evidence: Floats) -> Floats:
    strong = evidence > _LEFT_OVER
    return scaled(evidence * areas.connected(areas.grown(changed, 2) & strong, strong))
