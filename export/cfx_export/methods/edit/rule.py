"""The step rule of an edit: find a filling that has the target, then the cells that it needs.

The vector is z − z₀, a flag for each cell, any mark, the log-odds that the mask aims for, and the
phase. A target that has marks tries one in each step, and z stays. For any other:
In phase 0, one of Clarity's own rules climbs the ensemble. From phase 1, each step pulls the
filling back toward the input. Below 0, the filling is settled and the mask grows from nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.forms import dot
from cfx_export.graphs.values import Value, integers, op, op_with_outputs, where
from cfx_export.methods.edit.marks import Marking
from cfx_export.search.parts import Array, Settings, Slopes
from cfx_export.search.rules import Rule, State, TorchMove

MASKING = -1.0
_PULLS, _FIRST_PULL, _PULL_DECAY = 4, 1.5, 0.75
# The log-odds by which a filling may fall short, at first and for each further step.
_SLACK, _SLACK_PER_STEP = 1.0, 0.5
# A mask may be this much less sure than its whole filling.
_MASK_SLACK = 0.5
# Gains do not quite add up, so a step takes cells for only a share of what is missing.
_SHARE_OF_THE_GAP, _SHARE_OF_ALL_GAINS, _OVERSHOOT = 0.75, 0.8, 0.3
_MOST_NEW_CELLS = 64
_TINY = 1e-20


@dataclass(frozen=True)
class Parts(Generic[Array]):
    offset: Array
    chosen: Array
    aim: Array
    phase: Array
    mark: Array | None


def as_parts(pieces: Sequence[Array]) -> Parts[Array]:
    mark = pieces[2] if len(pieces) == 5 else None
    return Parts(pieces[0], pieces[1], pieces[-2], pieces[-1], mark)


@dataclass(frozen=True)
class EditSlopes(Slopes[Array]):
    """The two gradients are the ensemble's, for z alone, and so are the others.

    `margin` and `lead` are the classifier's: its log-odds above `bar`, and its lead over every
    other class. `sure` is the least log-odds that need no search. `gains` foresee each cell's part.
    """

    parts: Parts[Array]
    ensemble: Array
    bar: Array
    sure: Array
    margin: Array
    lead: Array
    margin_gradient: Array
    distance_gradient: Array
    gains: Array
    marking: Marking[Array] | None


@dataclass(frozen=True)
class EditRule:
    """Without `climb`, z stays at z₀. `twin` gives the slopes in PyTorch."""

    climb: Rule | None
    pulls: bool
    latent: int
    cells: int
    twin: Callable[[Tensor, Settings[Tensor]], Callable[[Tensor], EditSlopes[Tensor]]]

    @property
    def memory(self) -> tuple[str, ...]:
        return ("filling_gains", *(self.climb.memory if self.climb else ()))

    def move(self, slopes: Slopes[Value], state: State, width: int) -> tuple[Value, State]:
        assert isinstance(slopes, EditSlopes)
        s, phase, rest = slopes, slopes.parts.phase, width - self.latent
        masking, log_odds = phase < 0, s.margin + s.bar

        def placed(part: Value, before: int, after: int) -> Value:
            return op("Pad", part, integers(0, before, 0, after))

        settled, memory = s.lead > 0, dict[str, Value]()
        searching = phase * np.zeros(width, np.float32)
        if self.climb:
            gradients = (placed(g, 0, rest) for g in (s.score_gradient, s.loss_gradient))
            climb, kept = self.climb.move(Slopes(s.ensemble, *gradients), state, width)
            pull = op("Concat", placed(self._pull(s), 0, rest - 1), phase * 0 + 1, axis=1)
            searching = where((phase <= 0) & (s.ensemble <= 0), climb, pull)
            late = (phase - self._pulls) * _SLACK_PER_STEP
            pulled = (late > -_TINY) & (s.margin + late > -_SLACK)
            at_once = (state["steps"] <= 0) & (log_odds - s.sure > -_SLACK)
            settled, memory = settled & op("Or", pulled, at_once), dict(kept)
        if s.marking and s.parts.mark:
            needed, move = s.marking.needed > 0, s.marking.move
            searching = where(needed, placed(move, self.latent + self.cells, 2), searching)
            will_do = op("Or", log_odds - s.sure > -_SLACK, dot(move, move) <= 0)
            marked = (s.lead > 0) & (s.parts.mark.sum(1) > 0) & will_do
            settled = op("Or", needed & marked, op("Not", needed) & settled)
        aim = op("Min", s.sure, log_odds - _MASK_SLACK)
        settling = placed(op("Concat", aim, MASKING - phase, axis=1), width - 2, 0)
        earlier = op("Slice", state["filling_gains"], *map(integers, (0, self.cells, 1)))
        growing = placed(
            self._new_cells(s, (s.gains + earlier) * 0.5), self.latent, rest - self.cells
        )
        gains = placed(where(masking, earlier, s.gains), 0, width - self.cells)
        move = where(masking, growing, where(settled, settling, searching))
        return move, memory | {"filling_gains": gains}

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        slopes_at = self.twin(inputs, settings)
        climb = self.climb.in_torch(inputs, settings) if self.climb else None
        earlier = torch.zeros(len(inputs), self.cells)

        def move(_: Slopes[Tensor], vector: Tensor) -> Tensor:
            s, rest = slopes_at(vector), vector.shape[1] - self.latent
            phase, log_odds = s.parts.phase, s.margin + s.bar
            settled, searching = s.lead > 0, torch.zeros_like(vector)
            if climb:
                wide = (functional.pad(g, (0, rest)) for g in (s.score_gradient, s.loss_gradient))
                searching[:, : self.latent], searching[:, -1] = self._pull_in_torch(s), 1
                climbing = (phase == 0) & (s.ensemble <= 0)
                searching = climb(Slopes(s.ensemble, *wide), vector).where(climbing, searching)
                slack = _SLACK + (phase - self._pulls) * _SLACK_PER_STEP
                at_once = ~vector.any(1, keepdim=True) & (log_odds > s.sure - _SLACK)
                settled &= at_once | ((phase >= self._pulls) & (s.margin > -slack))
            if s.marking and s.parts.mark is not None:
                needed, to_next = s.marking.needed > 0, s.marking.move
                to_the_mark = functional.pad(to_next, (self.latent + self.cells, 2))
                will_do = (log_odds > s.sure - _SLACK) | ~to_next.any(1, keepdim=True)
                marked = (s.lead > 0) & (s.parts.mark[:, :1] > 0) & will_do
                searching = to_the_mark.where(needed, searching)
                settled = marked.where(needed, settled)
            aim = s.sure.minimum(log_odds - _MASK_SLACK)
            settling = functional.pad(
                torch.cat([aim, MASKING - phase], 1), (vector.shape[1] - 2, 0)
            )
            new = self._new_cells_in_torch(s, (s.gains + earlier) / 2)
            earlier.copy_(earlier.where(phase < 0, s.gains))
            growing = functional.pad(new, (self.latent, rest - self.cells))
            return growing.where(phase < 0, settling.where(settled, searching))

        return move

    @property
    def _pulls(self) -> int:
        return _PULLS if self.pulls else 1

    def _pull(self, s: EditSlopes[Value]) -> Value:
        """Toward the input along the level set of the weaker score, and back onto that set."""
        weaker, phase = s.ensemble < s.margin, s.parts.phase
        g = where(weaker, s.score_gradient, s.margin_gradient)
        up = g / (length := op("Sqrt", dot(g, g)) + _TINY)
        back = op("Min", op("Max", -where(weaker, s.ensemble, s.margin) / length, -1.0), 1.0)
        if not self.pulls:
            return up * back
        along = s.distance_gradient - up * dot(s.distance_gradient, up)
        size = where(phase < _PULLS, op("Exp", phase * np.log(_PULL_DECAY)) * _FIRST_PULL, 0.0)
        return up * back - along * (size / (op("Sqrt", dot(along, along)) + _TINY))

    def _pull_in_torch(self, s: EditSlopes[Tensor]) -> Tensor:
        g, phase = s.score_gradient.where(s.ensemble < s.margin, s.margin_gradient), s.parts.phase
        up, length = functional.normalize(g, eps=_TINY), g.norm(dim=1, keepdim=True) + _TINY
        back = (-s.ensemble.minimum(s.margin) / length).clamp(-1, 1)
        along = s.distance_gradient - up * (s.distance_gradient * up).sum(1, keepdim=True)
        size = self.pulls * (phase < _PULLS) * _FIRST_PULL * _PULL_DECAY**phase
        move: Tensor = up * back - size * functional.normalize(along, eps=_TINY)
        return move

    def _new_cells(self, s: EditSlopes[Value], gains: Value) -> Value:
        """The fewest cells whose gains cover the step's share of the gap."""
        gains = gains * (1 - s.parts.chosen)
        most = integers(min(self.cells, _MOST_NEW_CELLS))
        ranked = op_with_outputs("TopK", 2, gains, most, axis=1)[0]
        gap = (_OVERSHOOT - s.margin) * _SHARE_OF_THE_GAP
        wanted = op("Min", gap, gains.sum(1) * _SHARE_OF_ALL_GAINS)
        before = ranked @ np.triu(np.ones([most.array[0]] * 2, np.float32), 1)
        least = -where(before < wanted, -ranked, -1e30).reduce("Max", 1)
        return ((least <= gains) & (gains > 0)).to_float()

    def _new_cells_in_torch(self, s: EditSlopes[Tensor], gains: Tensor) -> Tensor:
        gains = gains * (1 - s.parts.chosen)
        ranked, order = gains.topk(min(self.cells, _MOST_NEW_CELLS))
        gap = (_OVERSHOOT - s.margin) * _SHARE_OF_THE_GAP
        wanted = gap.minimum(gains.sum(1, keepdim=True) * _SHARE_OF_ALL_GAINS)
        taken = (ranked.cumsum(1) - ranked < wanted) & (ranked > 0)
        return torch.zeros_like(gains).scatter(1, order, taken.float())
