"""The step rule of an edit: find a filling that has the target, then the cells that it needs.

The vector is z − z₀, a flag for each cell, the log-odds that the mask aims for, and the phase.
In phase 0, one of Clarity's own rules climbs the ensemble. From phase 1, each proximity step takes
the filling back toward the input. Below 0, the filling is settled and the mask grows from nothing.
"""

import itertools
from dataclasses import dataclass
from typing import Generic

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.forms import dot
from cfx_export.graphs.values import Value, integers, op, op_with_outputs, where
from cfx_export.search.parts import Array, Gradients, Settings
from cfx_export.search.rules import Rule, State, TorchMove

MASKING = -1.0
_PROXIMITY_STEPS, _LENGTH, _DECAY = 4, 1.5, 0.75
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


@dataclass(frozen=True)
class EditGradients(Gradients[Array]):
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


@dataclass(frozen=True)
class EditRule:
    """Without `climb`, z stays at z₀."""

    climb: Rule | None
    approaches: bool
    latent: int
    cells: int

    @property
    def memory(self) -> tuple[str, ...]:
        return ("filling_gains", *(self.climb.memory if self.climb else ()))

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        assert isinstance(gradients, EditGradients)
        s, phase, rest = gradients, gradients.parts.phase, width - self.latent
        masking, log_odds = phase < 0, s.margin + s.bar

        def placed(part: Value, before: int, after: int) -> Value:
            return op("Pad", part, integers(0, before, 0, after))

        settled, memory = s.lead > 0, dict[str, Value]()
        searching = phase * np.zeros(width, np.float32)
        if self.climb:
            wide = (placed(g, 0, rest) for g in (s.score_gradient, s.loss_gradient))
            climb, kept = self.climb.move(Gradients(s.ensemble, *wide), state, width)
            nearer = op("Concat", placed(self._approach(s), 0, rest - 1), phase * 0 + 1, axis=1)
            searching = where((phase <= 0) & (s.ensemble <= 0), climb, nearer)
            late = (phase - self._least_steps) * _SLACK_PER_STEP
            near = (late > -_TINY) & (s.margin + late > -_SLACK)
            at_once = (state["steps"] <= 0) & (log_odds - s.sure > -_SLACK)
            settled, memory = settled & op("Or", near, at_once), dict(kept)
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
        climb = self.climb.in_torch(inputs, settings) if self.climb else None
        earlier, steps = torch.zeros(len(inputs), self.cells), itertools.count()

        def move(s: Gradients[Tensor], vector: Tensor) -> Tensor:
            assert isinstance(s, EditGradients)
            rest = vector.shape[1] - self.latent
            phase, log_odds = s.parts.phase, s.margin + s.bar
            settled, searching = s.lead > 0, torch.zeros_like(vector)
            if climb:
                wide = (functional.pad(g, (0, rest)) for g in (s.score_gradient, s.loss_gradient))
                searching[:, : self.latent], searching[:, -1] = self._approach_in_torch(s), 1
                climbing = (phase == 0) & (s.ensemble <= 0)
                searching = climb(Gradients(s.ensemble, *wide), vector).where(climbing, searching)
                slack = _SLACK + (phase - self._least_steps) * _SLACK_PER_STEP
                at_once = (log_odds > s.sure - _SLACK) & (next(steps) == 0)
                settled &= at_once | ((phase >= self._least_steps) & (s.margin > -slack))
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
    def _least_steps(self) -> int:
        return _PROXIMITY_STEPS if self.approaches else 1

    def _approach(self, s: EditGradients[Value]) -> Value:
        """A proximity step: along the level set of the weaker score, and back onto that set."""
        weaker, phase = s.ensemble < s.margin, s.parts.phase
        g = where(weaker, s.score_gradient, s.margin_gradient)
        length = op("Sqrt", dot(g, g)) + _TINY
        up = g / length
        back = op("Min", op("Max", -where(weaker, s.ensemble, s.margin) / length, -1.0), 1.0)
        if not self.approaches:
            return up * back
        along = s.distance_gradient - up * dot(s.distance_gradient, up)
        size = where(phase < _PROXIMITY_STEPS, op("Exp", phase * np.log(_DECAY)) * _LENGTH, 0.0)
        return up * back - along * (size / (op("Sqrt", dot(along, along)) + _TINY))

    def _approach_in_torch(self, s: EditGradients[Tensor]) -> Tensor:
        g, phase = s.score_gradient.where(s.ensemble < s.margin, s.margin_gradient), s.parts.phase
        up, length = functional.normalize(g, eps=_TINY), g.norm(dim=1, keepdim=True) + _TINY
        back = (-s.ensemble.minimum(s.margin) / length).clamp(-1, 1)
        along = s.distance_gradient - up * (s.distance_gradient * up).sum(1, keepdim=True)
        size = self.approaches * (phase < _PROXIMITY_STEPS) * _LENGTH * _DECAY**phase
        move: Tensor = up * back - size * functional.normalize(along, eps=_TINY)
        return move

    def _new_cells(self, s: EditGradients[Value], gains: Value) -> Value:
        """The fewest cells whose gains cover the step's share of the gap."""
        gains = gains * (1 - s.parts.chosen)
        most = integers(min(self.cells, _MOST_NEW_CELLS))
        ranked = op_with_outputs("TopK", 2, gains, most, axis=1)[0]
        gap = (_OVERSHOOT - s.margin) * _SHARE_OF_THE_GAP
        wanted = op("Min", gap, gains.sum(1) * _SHARE_OF_ALL_GAINS)
        before = ranked @ np.triu(np.ones([most.array[0]] * 2, np.float32), 1)
        least = -where(before < wanted, -ranked, -1e30).reduce("Max", 1)
        return ((least <= gains) & (gains > 0)).to_float()

    def _new_cells_in_torch(self, s: EditGradients[Tensor], gains: Tensor) -> Tensor:
        gains = gains * (1 - s.parts.chosen)
        ranked, order = gains.topk(min(self.cells, _MOST_NEW_CELLS))
        gap = (_OVERSHOOT - s.margin) * _SHARE_OF_THE_GAP
        wanted = gap.minimum(gains.sum(1, keepdim=True) * _SHARE_OF_ALL_GAINS)
        taken = (ranked.cumsum(1) - ranked < wanted) & (ranked > 0)
        return torch.zeros_like(gains).scatter(1, order, taken.float())
