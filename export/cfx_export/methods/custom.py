"""Search with an objective that the user writes in PyTorch. docs/objectives.md has an example."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.values import Port, Value
from cfx_export.networks.tracing import Function, trace
from cfx_export.search import label_sides
from cfx_export.search.parts import Gradients, Settings, goal_port
from cfx_export.search.plans import MethodPlan, SearchPlan, TorchObjective
from cfx_export.search.restriction import restricted
from cfx_export.search.rules import Adam, Adaptive, Sgd
from cfx_runtime.errors import InputError

_AIM = 0.1
_MAX_STEPS = 500


@dataclass(frozen=True)
class Case:
    """A batch of searches at one step. What an objective does not use costs nothing.

    `vector` is z − z₀ or the concept weights, [N, width]. `goal` is the target, one-hot, and
    `log_probabilities` are the ensemble's or f_top's, both [N, classes]. With Clarity, `picture`
    is G(z) and `reconstruction` is G(z₀), both [N, C, H, W] in 0..1. For a multi-label model,
    `log_probabilities` are of each label being on, or, for one to turn off, of its being off.
    """

    vector: Tensor
    goal: Tensor
    log_probabilities: Tensor
    picture: Tensor | None = None
    reconstruction: Tensor | None = None


# To a loss, and a score that is above 0 once the target is reached: one of each for each row.
ObjectiveFunction = Callable[[Case], tuple[Tensor, Tensor]]


def custom_method(
    function: ObjectiveFunction,
    like: MethodPlan,
    case_of: Callable[[Tensor, Tensor, Tensor], Case],
    given: Port,
    given_in_torch: Callable[[Tensor], Tensor],
    classes: int,
) -> MethodPlan:
    """`case_of` takes the vector, the tensor that `given` stands for, and the goal."""

    def loss_and_score(vector: Tensor, context: Tensor, goal: Tensor) -> tuple[Tensor, Tensor]:
        loss, score = function(case_of(vector, context, goal))
        for value in (loss, score):
            if value.shape[:1] != vector.shape[:1] or value[0].numel() != 1:
                raise InputError("an objective returns a loss and a score, each of shape [N]")
        return loss.reshape(-1, 1), score.reshape(-1, 1)

    assert given.row is not None
    module = Function(loss_and_score, objective=function)
    network = trace(module, (like.width,), given.row, (classes,))

    def objective(vector: Value) -> Gradients[Value]:
        outputs = network.outputs_with_pullbacks(vector, given, goal_port(classes))
        loss_gradient, score_gradient = (pullback(value * 0 + 1) for value, pullback in outputs)
        return Gradients(outputs[1][0], score_gradient, loss_gradient)

    def in_torch(inputs: Tensor, settings: Settings[Tensor]) -> TorchObjective:
        if like.prediction.multi_label:
            goal = label_sides.goal_in_torch(settings.target, classes)
        else:
            goal = functional.one_hot(settings.target[:, 0].long(), classes).float()
        return partial(loss_and_score, context=given_in_torch(inputs), goal=goal)

    search = partial(SearchPlan, objective, in_torch, steps_per_call=4)
    rate, radius = (0.01, 0.15) if like.concepts else (0.05, 1.0)
    rules = {
        "adam": search(Adam(), {"max_steps": _MAX_STEPS, "learning_rate": rate}),
        "sgd": search(Sgd(), {"max_steps": _MAX_STEPS, "learning_rate": rate}),
        "adaptive": search(Adaptive(_AIM, False), {"max_steps": _MAX_STEPS, "radius": radius}),
    }
    if like.concepts:
        sparse = like.rules["sparse"]
        defaults = {name: value for name, value in sparse.defaults.items() if name != "confidence"}
        rules["sparse"] = search(sparse.rule, defaults | {"max_steps": _MAX_STEPS})
        rules = {name: restricted(each, like.inputs["concepts"]) for name, each in rules.items()}
    return replace(like, rules=rules, fallbacks={})
