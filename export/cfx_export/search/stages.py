"""The stages around every search: `prepare` chooses the target, and `finish` confirms it."""

import numpy as np

from cfx_export.graphs.substitution import substituted
from cfx_export.graphs.values import Constant, Port, Value, argmax, one_hot, op, where
from cfx_export.search.lowerings import BUDGET
from cfx_export.search.parts import SETTING, goal_port
from cfx_export.search.plans import MethodPlan
from cfx_runtime.bundle.manifest import LOWEST, REPORT, StateTensor
from cfx_runtime.drivers.protocol import NEXT
from cfx_runtime.limits import MAX_STEPS

# The first columns of the report: those that are known before the search.
_CASE = Port("case", (4,))


def prepare(method: MethodPlan, classes: int) -> dict[Port, Value]:
    scores = method.verdict.scores
    source = argmax(scores)
    runner_up = argmax(scores + one_hot(source, classes) * LOWEST)
    target = where(SETTING.target < 0, runner_up, SETTING.target)
    goal = one_hot(target, classes)
    before = (method.verdict.probabilities * goal).sum(1)
    return {
        **method.constants,
        goal_port(classes): goal,
        BUDGET: op("Sign", abs(source - target)) * SETTING.max_steps,
        _CASE: op("Concat", source, target, before, method.misfit or before * 0, axis=1),
    }


def finish(method: MethodPlan, classes: int) -> dict[Port, Value]:
    best, goal = Port("best", (method.width,)), goal_port(classes)
    outcome = method.outcome(best)
    probability = (outcome.verdict.probabilities * goal).sum(1)
    # ArgMax picks some class even from NaN, so a confirmation also needs a real probability.
    agrees = (one_hot(argmax(outcome.verdict.scores), classes) * goal).sum(1)
    confirmed = (agrees * probability > 0).to_float()
    progress = Port("steps", (1,)), Port("best_score", (1,))
    report = op("Concat", _CASE, *progress, probability, confirmed, outcome.distance, axis=1)
    return {
        Port("report", (len(REPORT),)): report,
        method.answer: outcome.answer,
        best.renamed("point"): best,
    }


def fused(
    before: dict[Port, Value],
    loop: dict[Port, Value],
    after: dict[Port, Value],
    state: dict[str, StateTensor],
) -> dict[Port, Value]:
    """A whole search of one row, from the outputs of `prepare`, the `Loop` and `finish`."""
    known = {port.name: value for port, value in before.items()}
    start = {
        name: Constant(np.full((1, tensor.width), tensor.initial, np.float32))
        for name, tensor in state.items()
    }
    ended = substituted(loop, known | start | {"iterations": Constant(np.array(MAX_STEPS + 1))})
    final = {port.name.removeprefix(NEXT): value for port, value in ended.items()}
    return substituted(after, known | final)
