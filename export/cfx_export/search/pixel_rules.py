"""Step rules for a vector that is added to a picture, which must stay within 0..1."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cfx_export.graphs.values import Port, Value, argmax, is_positive, one_hot, op
from cfx_export.search.parts import SETTING, Gradients, Settings
from cfx_export.search.rules import Rule, State, TorchMove
from cfx_training.pixels import to_unit


def original_port(width: int) -> Port:
    """The input picture in 0..1, channels first and flat."""
    return Port("original", (width,))


def _clipped(move: Value, vector: Value, width: int) -> Value:
    original = original_port(width)
    return op("Min", op("Max", vector + move, -original), 1 - original) - vector


def _clipped_in_torch(move: Tensor, vector: Tensor, pixels: Tensor) -> Tensor:
    original = to_unit(pixels).flatten(1)
    return (vector + move).clamp(-original, 1 - original) - vector


@dataclass(frozen=True)
class InRange:
    """Another rule, with its moves cut off at black and white."""

    rule: Rule

    @property
    def memory(self) -> tuple[str, ...]:
        return self.rule.memory

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        move, memory = self.rule.move(gradients, state, width)
        return _clipped(move, state["vector"], width), memory

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        move = self.rule.in_torch(inputs, settings)
        return lambda gradients, vector: _clipped_in_torch(move(gradients, vector), vector, inputs)


class Schut:
    """Move the one pixel of largest gradient by the learning rate, at most five times a pixel.

    A pixel that is already black or white in that direction is passed over.
    """

    memory = ("changes",)
    _MOST_CHANGES = 5
    _LEAST_MOVE = 1e-6

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        g = gradients.loss_gradient
        moves = _clipped(op("Sign", g) * -SETTING.learning_rate, state["vector"], width)
        free = is_positive(abs(moves) - self._LEAST_MOVE)
        free = free * is_positive(self._MOST_CHANGES - state["changes"])
        chosen = one_hot(argmax(abs(g) * free), width) * free
        return moves * chosen, {"changes": state["changes"] + chosen}

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        changes = torch.zeros(inputs.flatten(1).shape)

        def move(gradients: Gradients[Tensor], vector: Tensor) -> Tensor:
            g = gradients.loss_gradient
            moves = _clipped_in_torch(-settings.learning_rate * g.sign(), vector, inputs)
            free = (moves.abs() > self._LEAST_MOVE) & (changes < self._MOST_CHANGES)
            pick = (g.abs() * free).argmax(1, keepdim=True)
            chosen = torch.zeros_like(g).scatter(1, pick, 1) * free
            changes.add_(chosen)
            return moves * chosen

        return move
