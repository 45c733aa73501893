"""What a method supplies for the export to build and check its graphs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from torch import Tensor

from cfx_export.graphs.values import Port, Value
from cfx_export.search.parts import Array, Gradients, Objective, Prediction, Settings
from cfx_export.search.rules import Rule
from cfx_runtime.bundle.declarations import Input, Option, Output
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.warning_codes import Warnings

# From a vector [N, width] to its loss and its score, each [N, 1], or to the gradients themselves.
TorchObjective = Callable[[Tensor], tuple[Tensor, Tensor] | Gradients[Tensor]]
Defaults = dict[str, int | float | None]
Gradient = Literal["auto", "analytic", "autodiff"]


@dataclass(frozen=True)
class Choices:
    gradient: Gradient = "auto"
    half: bool = False
    pictures: bool = True


@dataclass(frozen=True)
class Outcome(Generic[Array]):
    """The answer as the user receives it, what the classifier says of it, and its distance.

    `extras` has a tensor for each of the method's own outputs: [N, 1], or [N, *shape].
    """

    answer: Array
    prediction: Prediction[Array]
    distance: Array
    extras: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class SearchPlan:
    """`in_torch` takes the method's input (pixels or features) and the settings.

    `defaults` names every option that the search reads. A rule that mostly ends within a few
    steps gives their number as `opening_steps`, and CUDA then runs such a request as one graph.
    A search with later phases lists a vector in up to two, for the parity check to start from too.
    Where a step's moves say little about the gradient, that is compared `gradient_checked_at` a
    vector. If a step is costly, so that none should be spent on a row that has ended, the CPU
    should search a batch `row_by_row`.
    """

    objective: Objective
    in_torch: Callable[[Tensor, Settings[Tensor]], TorchObjective]
    rule: Rule
    defaults: Defaults
    steps_per_call: int = 8
    opening_steps: int = 0
    fallback: str | None = None
    also_checked_from: tuple[Tensor, ...] = ()
    gradient_checked_at: Tensor | None = None
    row_by_row: bool = False


@dataclass(frozen=True)
class MethodPlan:
    """The first of `rules` is the default. `prepare` computes `prediction` and `constants`.

    `inputs`, `options` and `outputs` declare those beyond the standard ones.
    `outcome_in_torch` takes the method's input, the vector, and the graph's answer to classify,
    and then any mask inputs by name. What depends on the indices of the source and the target comes
    from `for_target`, and its outputs have references in `extras_in_torch`.
    `controls` name the columns of the vector of a method that answers with a picture. One that
    `rounds` runs a float16 or quantised network.
    """

    kind: Literal["image", "concepts"]
    width: int
    prediction: Prediction[Value]
    constants: Mapping[Port, Value]
    rules: Mapping[str, SearchPlan]
    answer: Port
    outcome: Callable[[Value], Outcome[Value]]
    prediction_in_torch: Callable[[Tensor], Prediction[Tensor]]
    outcome_in_torch: Callable[..., Outcome[Tensor]]
    fallbacks: Mapping[str, SearchPlan] = field(default_factory=dict)
    concepts: tuple[str, ...] = ()
    inputs: Mapping[str, Input] = field(default_factory=dict)
    options: Mapping[str, Option] = field(default_factory=dict)
    outputs: Mapping[str, Output] = field(default_factory=dict)
    compared_with: Literal["input", "reconstruction"] = "input"
    warnings: Warnings = ()
    for_target: Callable[[Value, Value], Mapping[Port, Value]] | None = None
    extras_in_torch: Callable[[Tensor, Tensor, Settings[Tensor]], dict[str, Tensor]] | None = None
    has_maps: bool = False
    controls: tuple[str, ...] = ()
    rounds: bool = False


@dataclass(frozen=True)
class HostPlan:
    """A method whose search the runtime runs itself, around a few `graphs`.

    `declared` takes their files, by the same names. `in_torch` takes one picture and a goal, and
    gives a reference for any of their outputs.
    """

    graphs: Mapping[str, Mapping[Port, Value]]
    declared: Callable[..., Method]
    prediction: Prediction[Value]
    in_torch: Callable[[Tensor, Tensor], dict[str, Tensor]]
    warnings: Warnings = ()


@dataclass(frozen=True)
class Stage:
    """A graph from pixels or features to one tensor, and the same function in PyTorch."""

    output: Port
    value: Value
    in_torch: Callable[[Tensor], Tensor]
    also: Mapping[Port, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class BundlePlan:
    """With `embed`, `predict` and the concept methods start from its features, not from pixels.

    `methods` are built only when chosen. Unless the user chooses, the first `usual_methods` are,
    and the very first is the default. `custom` builds a user's.
    `samples` draws new pictures, none of them the user's. `held_out` are inputs to the methods.
    `probes` show `cfx-eval` the inside. `locate` follows `embed`; its reference takes pixels.
    """

    predict: Stage
    methods: Mapping[str, Callable[[], MethodPlan | HostPlan]]
    custom: Callable[[Any], MethodPlan]
    samples: Callable[[int, int], Pixels]
    held_out: Tensor
    usual_methods: int = 1
    embed: Stage | None = None
    reconstruct: Stage | None = None
    probes: tuple[Stage, ...] = ()
    locate: Stage | None = None
    prevalence: Tensor | None = None
    # Adds what `patch` keeps of the training images, which the checked graphs find.
    with_data: Callable[[Bundle], Bundle] | None = None
    one_row_at_a_time: bool = False
    # A float16 or quantised f_top, whose next level the least error in the features may reach.
    rounds_its_answers: bool = False
