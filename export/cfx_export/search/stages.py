"""The stages around every search: `prepare` chooses the target, and `finish` confirms it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from cfx_export.graphs.forms import dot
from cfx_export.graphs.substitution import substituted
from cfx_export.graphs.values import Port, Value, argmax, one_hot, op, where
from cfx_export.search import label_sides
from cfx_export.search.parts import BUDGET, SETTING, Prediction, goal_port
from cfx_export.search.plans import MethodPlan
from cfx_runtime.bundle.declarations import LOWEST, REPORTED, SOURCE_PROBABILITY, Output

_REPORT = "report"
_SOURCE, _TARGET, _BEFORE, _OF_SOURCE = (
    Port(name, (1,))
    for name in ("source_index", "target_index", "probability_before", SOURCE_PROBABILITY)
)


def prepare(method: MethodPlan, classes: int) -> dict[Port, Value]:
    choose = label_sides.sides if method.prediction.multi_label else _classes
    source, target, goal = choose(method.prediction, classes)
    before = _probability(method.prediction, goal)
    if method.prediction.multi_label:
        of_source = where(op("Equal", source, target), before, 1 - before)
    else:
        of_source = dot(method.prediction.probabilities, one_hot(source, classes))
    return {
        **method.constants,
        **(method.for_target(source, target) if method.for_target else {}),
        goal_port(classes): goal,
        BUDGET: where(op("Equal", source, target), 0.0, SETTING.max_steps),
        _SOURCE: source,
        _TARGET: target,
        _BEFORE: before,
        _OF_SOURCE: of_source,
    }


def _classes(prediction: Prediction[Value], classes: int) -> tuple[Value, Value, Value]:
    source = argmax(prediction.scores)
    is_source = op("Equal", source, np.arange(classes, dtype=np.float32))
    runner_up = argmax(where(is_source, LOWEST, prediction.scores))
    target = where(SETTING.target < 0, runner_up, SETTING.target)
    return source, target, one_hot(target, classes)


def _probability(prediction: Prediction[Value], goal: Value) -> Value:
    if prediction.multi_label:
        return label_sides.side_probability(prediction.probabilities, goal)
    return dot(prediction.probabilities, goal)


def finish(method: MethodPlan, classes: int) -> dict[Port, Value]:
    best = Port("best", (method.width,))
    outcome = method.outcome(best)
    prediction, goal = outcome.prediction, goal_port(classes)
    probability = _probability(prediction, goal)
    if prediction.multi_label:
        confirmed = (prediction.scores * goal).sum(1) > 0
    else:
        # ArgMax picks some class even from NaN, so a confirmation also needs a real probability.
        confirmed = op("Equal", argmax(prediction.scores), _TARGET) & (probability > 0)
    columns = {
        **{port.name: port for port in (_SOURCE, _TARGET, _BEFORE, _OF_SOURCE)},
        "steps": Port("steps", (1,)),
        "score": Port("best_score", (1,)),
        "probability": probability,
        "confirmed": confirmed.to_float(),
        "distance": outcome.distance,
    }
    columns |= outcome.extras
    outputs = declare_outputs(method)
    numbers = [columns[name] for name, output in outputs.items() if output.tensor == _REPORT]
    return {
        Port(_REPORT, (len(numbers),)): op("Concat", *numbers, axis=1),
        method.answer: outcome.answer,
        best.renamed("point"): best,
        **{Port(x.tensor, x.shape): columns[name] for name, x in method.outputs.items() if x.shape},
    }


def declare_report(own: Mapping[str, Output]) -> dict[str, Output]:
    """What every method reports, and its own outputs. Each number is a column of one tensor."""
    outputs = {name: Output(kind, _REPORT) for name, kind in REPORTED.items()}
    outputs |= {SOURCE_PROBABILITY: Output("number", _REPORT), **own}
    for column, name in enumerate([name for name in outputs if not outputs[name].shape]):
        outputs[name] = replace(outputs[name], tensor=_REPORT, column=column)
    return outputs


def declare_outputs(method: MethodPlan) -> dict[str, Output]:
    """What `finish` gives."""
    return declare_report(method.outputs) | {
        "answer": Output("array", method.answer.name, shape=method.answer.row or ()),
        "point": Output("array", "point", shape=(method.width,)),
    }


def joined(
    before: Mapping[Port, Value], state: Mapping[str, Value], after: Mapping[Port, Value]
) -> dict[Port, Value]:
    """`after` as one graph with `prepare`'s outputs and the state that a search of them ends in."""
    prepared = {port.name: value for port, value in before.items()}
    return substituted(substituted(after, state), prepared)
