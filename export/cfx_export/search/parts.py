"""What the objectives, the step rules and the stages hand to each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from cfx_export.graphs.values import Port, Value
from cfx_runtime.bundle.declarations import Input

# Graph code works on values, and its PyTorch reference on tensors.
Array = TypeVar("Array", Value, Tensor)


@dataclass(frozen=True)
class Settings(Generic[Array]):
    """The standard options, each [N, 1]. `threshold` is a confidence's log-odds.

    In a reference, `own` holds the tensors of every option and input that the method declares.
    """

    target: Array
    max_steps: Array
    threshold: Array
    radius: Array
    learning_rate: Array
    distance_weight: Array
    own: Mapping[str, Array]

    @classmethod
    def by_name(cls, tensor: Callable[[str], Array], own: Mapping[str, Array]) -> "Settings[Array]":
        return cls(
            target=tensor("target"),
            max_steps=tensor("max_steps"),
            threshold=tensor("confidence"),
            radius=tensor("radius"),
            learning_rate=tensor("learning_rate"),
            distance_weight=tensor("distance_weight"),
            own=own,
        )


@dataclass(frozen=True)
class Gradients(Generic[Array]):
    """An objective at one vector. `score` is [N, 1], and above 0 once the target is reached."""

    score: Array
    score_gradient: Array
    loss_gradient: Array


@dataclass(frozen=True)
class Prediction(Generic[Array]):
    """A classifier's output, [N, classes]. It says the class with the largest `scores`.

    A multi-label model has `thresholds`, and says each label whose score is above 0. Its `unused`
    labels are never the default target.
    """

    scores: Array
    probabilities: Array
    thresholds: Tensor | None = None
    unused: tuple[int, ...] = ()

    @property
    def multi_label(self) -> bool:
        return self.thresholds is not None


Objective = Callable[[Value], Gradients[Value]]

SETTING = Settings[Value].by_name(lambda name: Port(name, (1,)), {})
# The steps that a row may take: none if it already has the target. `prepare` makes it.
BUDGET = Port("budget", (1,))


def input_port(declared: Input) -> Port:
    return Port(declared.tensor, declared.shape)


def goal_port(classes: int) -> Port:
    """The target, one-hot, or −1 at a label to turn off. `prepare` makes it."""
    return Port("goal", (classes,))
