"""The stages around every search: `prepare` chooses the target, and `finish` confirms it."""

from collections.abc import Mapping

import numpy as np

from cfx_export.graphs.substitution import substituted
from cfx_export.graphs.values import Port, Value, argmax, one_hot, op, where
from cfx_export.search import labels
from cfx_export.search.parts import BUDGET, SETTING, Verdict, goal_port
from cfx_export.search.plans import MethodPlan
from cfx_runtime.bundle.declarations import LOWEST, REPORTED, Output

_SOURCE, _TARGET, _BEFORE = (
    Port(name, (1,)) for name in ("source_index", "target_index", "probability_before")
)


def prepare(method: MethodPlan, classes: int) -> dict[Port, Value]:
    choose = labels.sides if method.verdict.multi_label else _classes
    source, target, goal = choose(method.verdict, classes)
    return {
        **method.constants,
        goal_port(classes): goal,
        BUDGET: where(op("Equal", source, target), 0.0, SETTING.max_steps),
        _SOURCE: source,
        _TARGET: target,
        _BEFORE: _probability(method.verdict, goal),
    }


def _classes(verdict: Verdict[Value], classes: int) -> tuple[Value, Value, Value]:
    source = argmax(verdict.scores)
    is_source = op("Equal", source, np.arange(classes, dtype=np.float32))
    runner_up = argmax(where(is_source, LOWEST, verdict.scores))
    target = where(SETTING.target < 0, runner_up, SETTING.target)
    return source, target, one_hot(target, classes)


def _probability(verdict: Verdict[Value], goal: Value) -> Value:
    if verdict.multi_label:
        return labels.side_probability(verdict.probabilities, goal)
    return (verdict.probabilities * goal).sum(1)


def finish(method: MethodPlan, classes: int) -> dict[Port, Value]:
    best = Port("best", (method.width,))
    outcome = method.outcome(best)
    verdict, goal = outcome.verdict, goal_port(classes)
    probability = _probability(verdict, goal)
    if verdict.multi_label:
        confirmed = (verdict.scores * goal).sum(1) > 0
    else:
        # ArgMax picks some class even from NaN, so a confirmation also needs a real probability.
        confirmed = op("Equal", argmax(verdict.scores), _TARGET) & (probability > 0)
    columns = {
        **{port.name: port for port in (_SOURCE, _TARGET, _BEFORE)},
        "steps": Port("steps", (1,)),
        "score": Port("best_score", (1,)),
        "probability": probability,
        "confirmed": confirmed.to_float(),
        "distance": outcome.distance,
    }
    report = op("Concat", *(columns[name] for name in REPORTED), axis=1)
    return {
        Port("report", (len(REPORTED),)): report,
        method.answer: outcome.answer,
        best.renamed("point"): best,
        **{Port(x.tensor, x.shape or (1,)): outcome.extras[k] for k, x in method.outputs.items()},
    }


def declare_outputs(method: MethodPlan) -> dict[str, Output]:
    """What `finish` gives."""
    return {
        **{name: Output(REPORTED[name], "report", column) for column, name in enumerate(REPORTED)},
        "answer": Output("array", method.answer.name, shape=method.answer.row or ()),
        "point": Output("array", "point", shape=(method.width,)),
        **method.outputs,
    }


def joined(
    before: Mapping[Port, Value], state: Mapping[str, Value], after: Mapping[Port, Value]
) -> dict[Port, Value]:
    """`after` as one graph with `prepare`'s outputs and the state that a search of them ends in."""
    prepared = {port.name: value for port, value in before.items()}
    return substituted(substituted(after, state), prepared)
