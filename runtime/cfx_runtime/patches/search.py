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
from cfx_runtime.patches.evidence import Attribution, Classifier, Prediction
from cfx_runtime.patches.fillings import Filling, additions, erasures, place_of

# In log-odds. Below this lead, a part of the flaw is probably left.
SURE = 2.0
# A change must gain this much, and this share of what is missing.
LEAST_GAIN, LEAST_SHARE = 0.3, 0.1
# A later, larger filling must gain this much more than an earlier one.
WORTH = 1.0
# Places that may fail before erasing ends: with adding to follow, and without.
PATIENCE, LAST_PATIENCE = 2, 4
ADDITIONS_A_STEP = 3


@dataclass(frozen=True)
class Edit:
    picture: Pixels
    mask: Floats
    prediction: Prediction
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
        return self.is_met(edit) and bool(edit.prediction.leads[self.target] > SURE)

    def progress(self, edit: Edit) -> float:
        """Weakening the source counts too, even if a third class gains, until it is well behind."""
        target, source = edit.prediction.log_odds[[self.target, self.source]].tolist()
        return float(target - max(source, -SURE - abs(target))) / 2


@dataclass
class PatchSearch:
    """A step tries a few fillings, each for one prediction, and keeps the best if it helps."""

    classifier: Classifier
    bank: Bank
    goal: Goal
    max_steps: int
    has_time: Callable[[], bool]
    steps: int = 0

    def run(self, edit: Edit, attribution: Attribution | None) -> Edit:
        can_add = self.goal.may_add and bool(self.bank.donors(self.goal.target).evidence.any())
        edit = self._erased(edit, attribution, can_add)
        return self._added(edit) if can_add else edit

    def _erased(self, edit: Edit, attribution: Attribution | None, adding_follows: bool) -> Edit:
        goal, cell = self.goal, areas.cell_size(edit.picture.shape)
        untried = areas.to_cells(goal.region, cell) > 0
        misses_left = PATIENCE if adding_follows else LAST_PATIENCE
        # A third of the steps are kept for adding.
        most = self.max_steps - self.max_steps // 3 * adding_follows
        while misses_left and self.steps < most and self.has_time() and not goal.is_sure(edit):
            attribution = attribution or self.classifier.attribute(edit.picture, goal.target)[1]
            evidence = (-attribution).evidence(untried.shape) * untried
            place = place_of(evidence)
            # Past the boundary, only the flaw that was begun is finished.
            is_begun = (place & (areas.to_cells(edit.mask, cell) > 0)).any()
            if not evidence.any() or (goal.is_met(edit) and not is_begun):
                break
            fillings = erasures(edit.picture, evidence, self.bank.donors(goal.target), goal.region)
            if better := self._step(edit, "erased", fillings):
                edit, attribution = better, None
            else:
                untried, misses_left = untried & ~place, 0 if goal.is_met(edit) else misses_left - 1
        return edit

    def _added(self, edit: Edit) -> Edit:
        goal, fillings = self.goal, None
        while self.steps < self.max_steps and self.has_time() and not goal.is_met(edit):
            free, donors = goal.region & (edit.mask == 0), self.bank.donors(goal.target)
            fillings = fillings or additions(edit.picture, donors, free)
            if not (some := [*islice(fillings, ADDITIONS_A_STEP)]):
                break
            if better := self._step(edit, "added", some):
                edit, fillings = better, None
        return edit

    def _step(self, edit: Edit, kind: Kind, fillings: Iterable[Filling]) -> Edit | None:
        self.steps += 1
        goal, best = self.goal, None
        bar = goal.progress(edit) + max(LEAST_GAIN, -LEAST_SHARE * goal.score(edit))
        for filling in fillings:
            if not self.has_time():
                break
            if (tried := self._tried(edit, kind, filling)) is None:
                continue
            if (goal.is_met(tried), goal.progress(tried)) > (goal.is_met(best or edit), bar):
                best, bar = tried, goal.progress(tried) + WORTH
                if goal.is_sure(best) or (kind == "added" and goal.is_met(best)):
                    break
        return best

    def _tried(self, edit: Edit, kind: Kind, filling: Filling) -> Edit | None:
        picture, share = filling.put_in(edit.picture), np.zeros_like(edit.mask)
        if np.array_equal(picture, edit.picture):
            return None
        share[filling.window] = filling.share
        prediction, box = self.classifier.predict(picture), areas.box_around(share > 0)
        change = Change(
            kind, box, filling.source, float(prediction.probabilities[self.goal.target])
        )
        mask = edit.mask + share * (1 - edit.mask)
        return Edit(picture, mask, prediction, (*edit.changes, change))
