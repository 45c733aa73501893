"""The stages around every search: `prepare` chooses the target, and `finish` confirms it."""

from cfx_export.graphs.values import Port, Value, argmax, one_hot, op, where
from cfx_export.search.lowerings import BUDGET
from cfx_export.search.parts import SETTING, goal_port
from cfx_export.search.plans import MethodPlan
from cfx_runtime.manifest import LOWEST, REPORT

# The first columns of the report: the source, the target, and the target's probability before.
_CASE = Port("case", (3,))


def prepare(method: MethodPlan, classes: int) -> dict[Port, Value]:
    votes = method.verdict.votes
    source = argmax(votes)
    runner_up = argmax(votes + one_hot(source, classes) * LOWEST)
    target = where(SETTING.target < 0, runner_up, SETTING.target)
    goal = one_hot(target, classes)
    before = (method.verdict.probabilities * goal).sum(1)
    return {
        **method.constants,
        goal_port(classes): goal,
        BUDGET: op("Sign", abs(source - target)) * SETTING.max_steps,
        _CASE: op("Concat", source, target, before, axis=1),
    }


def finish(method: MethodPlan, classes: int) -> dict[Port, Value]:
    best, goal = Port("best", (method.width,)), goal_port(classes)
    outcome = method.outcome(best)
    probability = (outcome.verdict.probabilities * goal).sum(1)
    # ArgMax picks some class even from NaN, so a confirmation also needs a real probability.
    agrees = (one_hot(argmax(outcome.verdict.votes), classes) * goal).sum(1)
    confirmed = (agrees * probability > 0).to_float()
    progress = Port("steps", (1,)), Port("best_score", (1,))
    report = op("Concat", _CASE, *progress, probability, confirmed, outcome.distance, axis=1)
    return {
        Port("report", (len(REPORT),)): report,
        method.answer: outcome.answer,
        best.renamed("point"): best,
    }
