"""One image's search: erase what speaks against the target, and add only if that is not enough."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from cfx_runtime.answers.changes import Change, Kind
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.targets import RUNNER_UP
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Area, Floats
from cfx_runtime.patches.attribution import (
    Attribution,
    Prediction,
    Query,
    Reply,
    by_occlusion,
    scaled,
)
from cfx_runtime.patches.bank import Bank, Donors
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

Result = TypeVar("Result")
# Work that yields each query and is sent its reply. It yields `None` before it plans a step.
Steps = Generator[Query | None, Any, Result]


@dataclass(frozen=True)
class Options:
    """`asked` is the target as the caller gave it, which may be the runner-up."""

    asked: int
    least_log_odds: float
    region: Area
    max_steps: int
    add: bool
    borrow: bool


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


class PatchSearch:
    """A step classifies a few fillings, and keeps the best if it helps.

    From the first reply on, `edit` is the best so far, so the search may be dropped at any query.
    """

    before: Prediction
    goal: Goal
    edit: Edit

    def __init__(self, picture: Pixels, options: Options, bank: Bank, has_gradient: bool) -> None:
        self.picture, self.options = picture, options
        self._bank, self._has_gradient = bank, has_gradient
        self.steps, self.has_begun, self.ran_out_of_time = 0, False, False

    def run(self) -> Steps[None]:
        options, asked = self.options, self.options.asked
        knows_what_to_attribute = self._has_gradient and asked != RUNNER_UP
        before, attribution = yield Query(self.picture, asked if knows_what_to_attribute else None)
        source, target = before.source_and_target(asked)
        if attribution and target != asked:  # A label that is on is to be turned off.
            attribution = -attribution
        self.before, self.has_begun = before, True
        self.goal = Goal(source, target, options.least_log_odds, options.region, options.add)
        self.edit = Edit(
            self.picture, np.zeros(options.region.shape, np.float32), before, attribution
        )
        if source == target or np.isnan(before.probabilities).any():
            return
        yield None
        donors = self._bank.donors(target) if options.borrow else Donors((), (), np.zeros(0))
        can_add = options.add and bool(donors.evidence.any())
        yield from self._erase(donors, can_add)
        if can_add:
            yield from self._add(donors)

    def _attribution(self) -> Steps[Attribution]:
        edit, target = self.edit, self.goal.target
        if edit.attribution:
            return edit.attribution
        if not self._has_gradient:
            return (yield from by_occlusion(edit.picture, edit.prediction, target))
        reply: Reply = yield Query(edit.picture, target)
        assert reply.attribution
        self.edit = replace(edit, attribution=reply.attribution)
        return reply.attribution

    def _erase(self, donors: Donors, adding_follows: bool) -> Steps[None]:
        goal, cell = self.goal, areas.cell_size(self.picture.shape)
        untried, max_steps = areas.to_cells(goal.region, cell) > 0, self.options.max_steps
        most = max_steps - int(max_steps * _SHARE_FOR_ADDING) * adding_follows
        misses_left, known = _PATIENCE, None
        faint = _WORTH_ERASING * self._bank.strength(goal.target)
        is_blank = adding_follows and self._bank.strength(goal.source) < faint
        while misses_left and self.steps < most and not goal.is_sure(self.edit):
            known = known or (yield from self._attribution())
            yield None
            edit = self.edit
            evidence = scaled((-known).evidence(untried.shape) * untried)
            if goal.is_met(edit):  # Past the boundary, only a flaw that was begun is finished.
                evidence = _joined_to(areas.to_cells(edit.mask, cell) > 0, evidence)
            place = place_of(evidence)
            if not evidence.any() or (is_blank and (-known).strength(place) < faint):
                break
            yield from self._step("erased", erasures(edit.picture, evidence, donors, goal.region))
            if self.edit is edit:
                untried, misses_left = untried & ~place, 0 if goal.is_met(edit) else misses_left - 1
            else:
                known = None

    def _add(self, donors: Donors) -> Steps[None]:
        goal, fillings = self.goal, None
        while self.steps < self.options.max_steps and not goal.is_met(edit := self.edit):
            yield None
            fillings = fillings or additions(edit.picture, donors, goal.region & (edit.mask == 0))
            if not (some := [*islice(fillings, _USUAL_FILLINGS)]):
                break
            yield from self._step("added", some)
            if self.edit is not edit:
                fillings = None

    def _step(self, kind: Kind, fillings: Iterable[Filling]) -> Steps[None]:
        goal, edit, steps = self.goal, self.edit, self.steps + 1
        gain, share = _CLEAR_GAIN if kind == "added" or goal.is_met(edit) else _SMALL_GAIN
        bar = goal.progress(edit) + max(gain, -share * goal.score(edit))
        for earlier, filling in enumerate(fillings):
            if earlier == _USUAL_FILLINGS and self.edit is not edit:
                break
            tried = yield from self._tried(edit, kind, filling)
            self.steps, best = steps, self.edit
            if tried:
                wider = 0 if best is edit else max(0, tried.mask.mean() - best.mask.mean())
                worth = goal.progress(tried) - _PRICE_OF_AREA * wider
                if (goal.is_met(tried), worth) > (goal.is_met(best), bar):
                    self.edit, bar = tried, goal.progress(tried)
            if (
                goal.is_met(self.edit)
                or goal.progress(self.edit) - goal.progress(edit) > _AMPLE_GAIN
            ):
                break
            yield None
        self.steps = steps

    def _tried(self, edit: Edit, kind: Kind, filling: Filling) -> Steps[Edit | None]:
        picture, share = filling.put_in(edit.picture), np.zeros_like(edit.mask)
        if np.array_equal(picture, edit.picture):
            return None
        share[filling.window], target = filling.share, self.goal.target
        known = edit.attribution if kind == "erased" else None
        prediction, attribution = yield Query(picture, target if known else None)
        if known:
            place = areas.grown(areas.to_cells(share, areas.cell_size(share.shape)) > 0, 2)
            if attribution.peak(place) > _MOST_BROUGHT_IN * (-known).peak(place):
                return None
        probability = float(prediction.probabilities[target])
        change = Change(kind, areas.box_around(share > 0), filling.source, probability)
        mask = edit.mask + share * (1 - edit.mask)
        return Edit(picture, mask, prediction, attribution, (*edit.changes, change))


def _joined_to(changed: Area, evidence: Floats) -> Floats:
    strong = evidence > _LEFT_OVER
    return scaled(evidence * areas.connected(areas.grown(changed, 2) & strong, strong))
