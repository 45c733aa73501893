"""What a search of `patch` is asked for, and how near an edit has come."""

from dataclasses import dataclass

from cfx_runtime.answers.changes import Change
from cfx_runtime.array_maths import Floats
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches.areas import Area
from cfx_runtime.patches.attribution import Attribution
from cfx_runtime.patches.model_calls import Prediction

# In log-odds. Below this lead, a part of the flaw is probably left.
_SURE = 2.0


@dataclass(frozen=True)
class Options:
    """`asked` is the target as the caller gave it, which may be the runner-up.

    `white` is the top of the pictures' range.
    """

    asked: int
    least_log_odds: float
    region: Area
    max_steps: int
    add: bool
    borrow: bool
    white: int


@dataclass(frozen=True)
class Edit:
    """`attribution` is for the target, where it is known."""

    picture: Pixels
    mask: Floats
    prediction: Prediction
    attribution: Attribution | None
    changes: tuple[Change, ...] = ()

    @property
    def area(self) -> float:
        return float((self.mask > 0).mean())


@dataclass(frozen=True)
class Goal:
    source: int
    target: int
    least_log_odds: float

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
