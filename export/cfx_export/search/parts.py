"""What the objectives, the step rules and the stages hand to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from cfx_export.graphs.values import Port, Value, op_with_outputs
from cfx_runtime.bundle.manifest import SETTINGS

# Graph code works on values, and its PyTorch twin on tensors.
Array = TypeVar("Array", Value, Tensor)


@dataclass(frozen=True)
class Settings(Generic[Array]):
    """The columns of the `settings` tensor, each [N, 1]. `threshold` is a confidence's log-odds."""

    target: Array
    max_steps: Array
    threshold: Array
    radius: Array
    learning_rate: Array
    distance_weight: Array


@dataclass(frozen=True)
class Slopes(Generic[Array]):
    """An objective at one vector. `score` is [N, 1], and above 0 once the target is reached."""

    score: Array
    score_gradient: Array
    loss_gradient: Array


@dataclass(frozen=True)
class Verdict(Generic[Array]):
    """A classifier's output, [N, classes]. It says the class with the largest `scores`."""

    scores: Array
    probabilities: Array


Objective = Callable[[Value], Slopes[Value]]

_columns = op_with_outputs(
    "Split", len(SETTINGS), Port("settings", (len(SETTINGS),)), axis=1, num_outputs=len(SETTINGS)
)
SETTING = Settings(**dict(zip(SETTINGS, _columns, strict=True)))


def goal_port(classes: int) -> Port:
    """The target, one-hot. `prepare` makes it."""
    return Port("goal", (classes,))
