"""The step rule of `adjust`. Its constants were chosen on a skin model's training images."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cfx_export.graphs.values import Value, integers, op, where
from cfx_export.search.parts import Gradients, Settings
from cfx_export.search.rules import State, TorchMove

_AIM = 0.3
# A model's response to a control mostly flattens, so a step asks for more than is missing.
_OVERSHOOT = 1.2
_CONTROLS_A_STEP = 2
# A control that promises less than this share of what is needed is not worth its words.
_LEAST_GAIN = 0.05
# A control that turns back goes at most this share of its last move, so that it cannot swing.
_DAMPING = 0.5
_TINY = 1e-20


@dataclass(frozen=True)
class WithinRoom:
    """Move the two weights that promise most, each between 0 and its entry of `room`.

    A weight's gain is what a linear score would win on its way to the better end. The first goes
    as far as is needed, and the second only makes up what is left.
    """

    room: Value
    room_in_torch: Callable[[Tensor, Settings[Tensor]], Tensor]
    memory = ("last_move",)

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        slopes, last = gradients.score_gradient, state["last_move"]
        needed = (_AIM - gradients.score) * _OVERSHOOT
        way = where(slopes * self.room > 0, self.room, 0.0) - state["vector"]
        back = op("Sign", way) * op("Min", abs(way), abs(last) * _DAMPING)
        way = where(way * last < 0, back, way)
        gains = slopes * way
        own, others = (op("Unsqueeze", gains, integers(axis)) for axis in (2, 1))
        is_ahead = (others > own).to_float()
        left = needed - (is_ahead * others).sum(2, keep=False)
        shares = op("Min", op("Relu", left) / op("Max", gains, _TINY), 1.0)
        chosen = (is_ahead.sum(2, keep=False) < _CONTROLS_A_STEP) & (gains > needed * _LEAST_GAIN)
        move = where(chosen, way * shares, 0.0)
        return move, {"last_move": where(abs(move) > 0, move, last)}

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        room = self.room_in_torch(inputs, settings)
        last = torch.zeros_like(room)

        def move(gradients: Gradients[Tensor], vector: Tensor) -> Tensor:
            slopes, moves = gradients.score_gradient, torch.zeros_like(vector)
            ways = room * (slopes * room > 0) - vector
            reach = last.abs() * _DAMPING
            ways = torch.where(ways * last < 0, ways.clamp(-reach, reach), ways)
            for row, gains in enumerate(slopes * ways):
                left = needed = float(_AIM - gradients.score[row]) * _OVERSHOOT
                for index in gains.argsort(descending=True)[:_CONTROLS_A_STEP].tolist():
                    gain = float(gains[index])
                    if left > 0 and gain > needed * _LEAST_GAIN:
                        moves[row, index] = ways[row, index] * min(left / gain, 1)
                        left -= gain
            last[moves != 0] = moves[moves != 0]
            return moves

        return move
