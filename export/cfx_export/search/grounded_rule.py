"""The sparse rule, with a preference for each way to move each weight."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cfx_export.graphs.forms import dot
from cfx_export.graphs.values import Port, Value, argmax, is_positive, one_hot, op, where
from cfx_export.search.parts import SETTING, Gradients, Settings
from cfx_export.search.rules import State, TorchMove

GROUNDED = Port("grounded", (1,))
# The cap on a weight where the caller gives none. Fewer concepts serve a grounded search, so each
# must go further.
_FREE_CAP, _GROUNDED_CAP = 0.4, 1.0
_LEAST_ROOM = 1e-6
_CAP, _MOST_ROOM = Port("cap", (1,)), Port("most_room", (1,))


@dataclass(frozen=True)
class GroundedSparse:
    """Move the one weight of largest |g|·preference that has room, by (aim − s)/g.

    A weight never turns back, since a search could then undo and redo a preferred move for ever.
    In a row that is not grounded, this is `Sparse`. `reference` gives the log-preferences
    for more and for less, as `constants` takes them.
    """

    aim: float
    reference: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    memory = ()

    @staticmethod
    def constants(more: Value, less: Value, width: int) -> dict[Port, Value]:
        """What `prepare` must compute."""
        usual = GROUNDED * (_GROUNDED_CAP - _FREE_CAP) + _FREE_CAP
        cap = where(SETTING.radius > 0, SETTING.radius, usual)
        return {
            Port("for_more", (width,)): op("Exp", more * GROUNDED),
            Port("for_less", (width,)): -op("Exp", less * GROUNDED),
            _CAP: cap,
            _MOST_ROOM: cap * (3 - GROUNDED * (2 - 1e-5)),
        }

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        g, direction = gradients.score_gradient, op("Sign", gradients.score_gradient)
        room = _CAP - direction * state["vector"]
        is_free = is_positive(op("Min", room - _LEAST_ROOM, _MOST_ROOM - room))
        worth = op("Max", g * Port("for_more", (width,)), g * Port("for_less", (width,)))
        pick = one_hot(argmax(worth * is_free), width) * is_free * direction
        return pick * op("Min", (self.aim - gradients.score) / dot(g, pick), room), {}

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        grounded = settings.own[GROUNDED.name] > 0
        usual = torch.where(grounded, _GROUNDED_CAP, _FREE_CAP)
        cap = settings.radius.where(settings.radius > 0, usual)
        more, less = (x.exp().where(grounded, 1) for x in self.reference(inputs, settings.target))

        def move(gradients: Gradients[Tensor], vector: Tensor) -> Tensor:
            g = gradients.score_gradient
            g = g * (cap - g.sign() * vector > _LEAST_ROOM) * ~(grounded & (g * vector < 0))
            pick = (g.abs() * more.where(g > 0, less)).argmax(1, keepdim=True)
            weight, gradient = vector.gather(1, pick), g.gather(1, pick)
            moved = (weight + (self.aim - gradients.score) / gradient).clamp(-cap, cap)
            return torch.zeros_like(vector).scatter(1, pick, (moved - weight) * (gradient != 0))

        return move
