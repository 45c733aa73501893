"""One image's search: erase what speaks against the target, and add only if that is not enough."""

from collections.abc import Generator
from typing import Any, TypeVar

import numpy as np

from cfx_runtime.answers.changes import Change, Kind
from cfx_runtime.array_maths import Floats
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.targets import RUNNER_UP
from cfx_runtime.patches import areas
from cfx_runtime.patches.adding import additions
from cfx_runtime.patches.attribution import Attribution
from cfx_runtime.patches.bank import Bank, Donors, telling_place
from cfx_runtime.patches.erasing import Eraser
from cfx_runtime.patches.fillings import Filling
from cfx_runtime.patches.goals import Edit, Goal, Options
from cfx_runtime.patches.holes import Effort
from cfx_runtime.patches.model_calls import Prediction, Query, Reply, by_occlusion

# In log-odds: what an erasure must gain. Past the boundary it must gain more. So must an addition,
# and a share of what is missing too.
_LEAST_GAIN, _CLEAR_GAIN, _CLEAR_SHARE = 0.05, 0.3, 0.25
# How many erasures in a row may fail.
_PATIENCE = 6
# Erasing ends once the steps that are left could not reach the target, even if each gained this
# many times as much as the best of the last few.
_HOPE, _RECENT_STEPS = 4, 5
# Shares of the picture: the most that an answer changes, and the most that is one small flaw.
_MOST_AREA, _SMALL_FLAW = 0.66, 0.02
_SHARE_OF_STEPS_FOR_ADDING = 0.2
# An erasure that moves the log-odds by less than this share of what is missing is mere noise.
_NOISE = 0.05
# A class whose signs are weaker than this share of another's is the mere absence of those.
_FAINT = 0.4
# Erasing is skipped only where there is even less to erase, since an addition explains less.
_BLANK = 0.2
# A filling speaks for the target if it adds this share of what the place had against the target,
# and that is more than faint, or is this share of what the target lacked.
_BROUGHT_IN, _DECISIVE = 0.35, 0.25
# Of the peak's evidence: what counts as the rest of a flaw.
_LEFT_OVER = 0.5
# Each part that is hidden costs a prediction.
_OCCLUSIONS_A_SIDE = 4

Result = TypeVar("Result")
# Work that yields each query and is sent its reply. It yields `None` before it plans a step.
Steps = Generator[Query | None, Any, Result]


class PatchSearch:
    """A step plans one edit, classifies it, and keeps it if it helps.

    From the first reply on, `edit` is the best so far, so the search may be dropped at any query.
    """

    before: Prediction
    goal: Goal
    edit: Edit

    def __init__(self, picture: Pixels, options: Options, bank: Bank, has_gradient: bool) -> None:
        self.picture, self.options = picture, options
        self._bank, self._has_gradient = bank, has_gradient
        self._cell = areas.cell_size(picture.shape)
        self._first_attribution: Attribution | None = None
        self.steps, self.has_begun, self.ran_out_of_time = 0, False, False

    def run(self) -> Steps[None]:
        options, asked = self.options, self.options.asked
        knows_what_to_attribute = self._has_gradient and asked != RUNNER_UP
        before, attribution = yield Query(self.picture, asked if knows_what_to_attribute else None)
        source, target = before.source_and_target(asked)
        if attribution and target != asked:  # A label that is on is to be turned off.
            attribution = -attribution
        self.before, self.has_begun = before, True
        self.goal = Goal(source, target, options.least_log_odds)
        untouched = np.zeros(options.region.shape, np.float32)
        self.edit = Edit(self.picture, untouched, before, attribution)
        if source == target or np.isnan(before.probabilities).any():
            return
        yield None
        donors = Donors(options.white)
        if options.borrow:
            donors = self._bank.donors(target, options.white)
        may_add = options.add and bool(donors.evidence.any())
        yield from self._erase(donors, may_add and self._has_signs(target, beside=source))
        has_left_the_source = self.edit.prediction.leads[source] <= 0
        if may_add and (has_left_the_source or self._has_signs(target, beside=source)):
            yield from self._add(donors)

    def _has_signs(self, outcome: int, beside: int) -> bool:
        """A sound part has none beside a flawed one: there is nothing to erase in it, or to add."""
        return self._bank.strength(outcome) > _FAINT * self._bank.strength(beside)

    def _erase(self, donors: Donors, adding_follows: bool) -> Steps[None]:
        goal, last_step = self.goal, self.options.max_steps
        if adding_follows:
            last_step -= int(last_step * _SHARE_OF_STEPS_FOR_ADDING)
        blank = _BLANK * self._bank.strength(goal.target)
        may_be_blank = adding_follows and self._bank.strength(goal.source) < blank
        is_an_absence = adding_follows and not self._has_signs(goal.source, beside=goal.target)
        untouched, eraser, effort, gains = self.edit, None, Effort(), list[float]()
        while self.steps < last_step and effort.misses < _PATIENCE:
            if goal.is_met(self.edit) and (effort.misses or not self._may_be_half_erased()):
                break
            if self._is_hopeless(gains, last_step - self.steps):
                break
            # Ever wider holes would in the end take in a donor's sign, with half of its picture.
            if is_an_absence and len(gains) > 1 and self._made_no_difference(gains):
                break
            against = -(yield from self._attribution())
            yield None
            edit, evidence = self.edit, self._evidence_to_erase(against)
            if not evidence.any():
                break
            if may_be_blank and against.strength(telling_place(evidence)) < blank:
                break
            if goal.is_met(edit):
                effort = Effort()
            eraser = eraser or Eraser(self.picture, evidence, donors, self.options.region)
            filling = eraser.plan(edit, evidence, -goal.score(edit), effort)
            tried = (yield from self._tried(filling, "erased")) if filling else None
            self.steps += 1
            gains.append(goal.progress(tried) - goal.progress(edit) if tried else 0)
            if tried and self._is_better(tried, _CLEAR_GAIN if goal.is_met(edit) else _LEAST_GAIN):
                self.edit = tried
            effort = effort.after(gains[-1], -goal.score(edit), was_kept=self.edit is not edit)
        if is_an_absence and self._made_no_difference(gains):
            self.edit = untouched

    def _may_be_half_erased(self) -> bool:
        """Past the boundary, only a small flaw that was begun is finished."""
        is_small = self.edit.area < _SMALL_FLAW
        return is_small and self._has_gradient and not self.goal.is_sure(self.edit)

    def _is_hopeless(self, gains: list[float], steps_left: int) -> bool:
        if len(gains) < _RECENT_STEPS:
            return False
        reachable = _HOPE * max(_LEAST_GAIN, *gains[-_RECENT_STEPS:]) * steps_left
        return reachable < -self.goal.score(self.edit)

    def _made_no_difference(self, gains: list[float]) -> bool:
        """No erasure has moved the log-odds either way. The first is narrow, and the next wide."""
        noise = max(_LEAST_GAIN, -_NOISE * self.goal.score(self.edit))
        return not self.goal.is_met(self.edit) and all(abs(gain) < noise for gain in gains)

    def _attribution(self) -> Steps[Attribution]:
        """For the target, in the edit so far. Occlusion costs too much to be repeated."""
        edit, target = self.edit, self.goal.target
        known = edit.attribution or self._first_attribution
        if not known and self._has_gradient:
            reply: Reply = yield Query(edit.picture, target)
            known = reply.attribution
        if not known:
            parts = _OCCLUSIONS_A_SIDE
            known = yield from by_occlusion(edit.picture, edit.prediction, target, parts)
        self._first_attribution = self._first_attribution or known
        return known

    def _evidence_to_erase(self, against: Attribution) -> Floats:
        allowed = areas.to_cells(self.options.region, self._cell) > 0
        evidence = against.evidence(allowed.shape) * allowed
        if not self.goal.is_met(self.edit):
            return evidence
        strong = evidence > _LEFT_OVER
        beside = areas.grown(areas.to_cells(self.edit.mask, self._cell) > 0, 2)
        return evidence * areas.connected(beside & strong, strong)

    def _add(self, donors: Donors) -> Steps[None]:
        goal, fillings = self.goal, None
        while self.steps < self.options.max_steps and not goal.is_met(self.edit):
            yield None
            edit = self.edit
            free = self.options.region & (edit.mask == 0)
            fillings = fillings or additions(edit.picture, donors, free)
            filling = next(fillings, None)
            if filling is None:
                break
            tried = yield from self._tried(filling, "added")
            self.steps += 1
            if tried and self._is_better(tried, max(_CLEAR_GAIN, -_CLEAR_SHARE * goal.score(edit))):
                self.edit, fillings = tried, None

    def _is_better(self, tried: Edit, least_gain: float) -> bool:
        goal, edit = self.goal, self.edit
        if goal.is_met(tried) != goal.is_met(edit):
            return goal.is_met(tried)
        return goal.progress(tried) > goal.progress(edit) + least_gain

    def _tried(self, filling: Filling, kind: Kind) -> Steps[Edit | None]:
        """The edit with one more change, unless that changes nothing or is not allowed."""
        edit, target = self.edit, self.goal.target
        picture, share = filling.put_in(edit.picture), np.zeros_like(edit.mask)
        share[filling.window] = filling.share
        mask = edit.mask + share * (1 - edit.mask)
        if np.array_equal(picture, edit.picture) or (mask > 0).mean() > _MOST_AREA:
            return None
        wants_evidence = kind == "erased" and self._has_gradient
        reply: Reply = yield Query(picture, target if wants_evidence else None)
        if kind == "erased" and self._speaks_for_the_target(filling, mask, reply.attribution):
            if not self.options.add:
                return None
            kind = "replaced"
        probability = float(reply.prediction.probabilities[target])
        change = Change(kind, areas.box_around(share > 0), filling.source, probability)
        return Edit(picture, mask, reply.prediction, reply.attribution, (*edit.changes, change))

    def _speaks_for_the_target(
        self, filling: Filling, mask: Floats, after: Attribution | None
    ) -> bool:
        """By the evidence in the picture that it came from, or by that in its new place.

        All the fillings so far count together, or many small ones could each bring in a little.
        """
        source, target, before = self.goal.source, self.goal.target, self._first_attribution
        if filling.holds_a_sign and self._has_signs(target, beside=source):
            return True
        if not (before and after):
            return False
        place = areas.grown(areas.to_cells(mask, self._cell) > 0, 1)
        faint = _FAINT * max(self._bank.strength(source), self._bank.strength(target))
        decisive = -_DECISIVE * float(self.before.leads[target])
        return after.strength(place) > max(
            min(faint, decisive), -_BROUGHT_IN * before.strength(place)
        )
