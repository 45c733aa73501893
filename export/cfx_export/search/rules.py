"""Step rules. Each gives a move as a graph, and again in PyTorch for the export's check."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from cfx_export.graphs.forms import dot
from cfx_export.graphs.values import Value, argmax, is_positive, one_hot, op
from cfx_export.search.parts import SETTING, Gradients, Settings

State = Mapping[str, Value]
TorchMove = Callable[[Gradients[Tensor], Tensor], Tensor]


class Rule(Protocol):
    @property
    def memory(self) -> tuple[str, ...]:
        """State that the rule keeps, each tensor as wide as the vector and 0 at first."""

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        """The change to the vector, and the new memory."""

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        """A function from the gradients and the vector to the move, for one batch of inputs."""


@dataclass(frozen=True)
class Adaptive:
    """Move along d = g·|g| to where a linear score would equal `aim`, within the trust radius.

    g is the gradient of the score s, and the move is d·min((aim − s)/(g·d), radius/‖d‖).
    Squaring g concentrates the move on few coordinates, which lowers the L1 distance.
    """

    aim: float
    concentrated: bool = True
    memory = ()

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        g = gradients.score_gradient
        d = g * abs(g) if self.concentrated else g
        unit = d / d.reduce("L2", 1)
        return unit * op("Min", (self.aim - gradients.score) / dot(g, unit), SETTING.radius), {}

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        def move(gradients: Gradients[Tensor], vector: Tensor) -> Tensor:
            g = gradients.score_gradient
            d = g * g.abs() if self.concentrated else g
            linear = d * (self.aim - gradients.score) / (g * d).sum(1, keepdim=True)
            shortened: Tensor = (settings.radius / linear.norm(dim=1, keepdim=True)).clamp(max=1)
            return linear * shortened

        return move


@dataclass(frozen=True)
class Sparse:
    """Move the one weight of largest |g| that has room, by (aim − s)/g, keeping |w| ≤ radius."""

    aim: float
    memory = ()
    _LEAST_ROOM = 1e-6

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        direction = op("Sign", gradients.score_gradient)
        room = SETTING.radius - direction * state["vector"]
        movable = direction * is_positive(room, by=self._LEAST_ROOM)
        gain = gradients.score_gradient * movable
        amount = op("Min", (self.aim - gradients.score) / gain.reduce("Max", 1), room)
        return one_hot(argmax(gain), width) * movable * amount, {}

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        def move(gradients: Gradients[Tensor], vector: Tensor) -> Tensor:
            g, cap = gradients.score_gradient, settings.radius
            g = g * (cap - g.sign() * vector > self._LEAST_ROOM)
            pick = g.abs().argmax(1, keepdim=True)
            weight, gradient = vector.gather(1, pick), g.gather(1, pick)
            moved = (weight + (self.aim - gradients.score) / gradient).clamp(-cap, cap)
            return torch.zeros_like(vector).scatter(1, pick, (moved - weight) * (gradient != 0))

        return move


class Adam:
    """Kingma and Ba's rule on the loss, with PyTorch's default constants."""

    memory = ("first_moment", "second_moment")
    _BETAS = (0.9, 0.999)
    _EPSILON = 1e-8

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        g, (beta1, beta2) = gradients.loss_gradient, self._BETAS
        first = state["first_moment"] * beta1 + g * (1 - beta1)
        second = state["second_moment"] * beta2 + g * g * (1 - beta2)
        step = state["steps"] + 1
        bias1, bias2 = (1 - op("Exp", step * math.log(beta)) for beta in self._BETAS)
        move = (
            first * (-SETTING.learning_rate / bias1) / (op("Sqrt", second / bias2) + self._EPSILON)
        )
        return move, {"first_moment": first, "second_moment": second}

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        return _optimiser_move(lambda vector: torch.optim.Adam([vector], lr=1), settings)


@dataclass(frozen=True)
class Sgd:
    momentum: float = 0.0

    @property
    def memory(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def move(self, gradients: Gradients[Value], state: State, width: int) -> tuple[Value, State]:
        if not self.momentum:
            return gradients.loss_gradient * -SETTING.learning_rate, {}
        velocity = state["velocity"] * self.momentum + gradients.loss_gradient
        return velocity * -SETTING.learning_rate, {"velocity": velocity}

    def in_torch(self, inputs: Tensor, settings: Settings[Tensor]) -> TorchMove:
        return _optimiser_move(
            lambda vector: torch.optim.SGD([vector], lr=1, momentum=self.momentum), settings
        )


def _optimiser_move(
    make: Callable[[Tensor], torch.optim.Optimizer], settings: Settings[Tensor]
) -> TorchMove:
    """Read the move off a real optimiser, which takes a step of rate 1 from zero."""
    parameter = torch.zeros(0)
    optimiser = make(parameter)

    def move(gradients: Gradients[Tensor], vector: Tensor) -> Tensor:
        parameter.data = torch.zeros_like(vector)
        parameter.grad = gradients.loss_gradient
        optimiser.step()
        return parameter.data * settings.learning_rate

    return move
