"""Searches that begin at 0, for the graphs that hold a whole request.

Their step moves first and scores last. So the last vector gets no gradient, and the first score
shares its nodes with the prediction.
"""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto

from cfx_export.graphs.forms import Form, in_form
from cfx_export.graphs.serialise import in_order
from cfx_export.graphs.substitution import rewritten, substituted
from cfx_export.graphs.values import (
    Body,
    Constant,
    Node,
    Port,
    Value,
    integers,
    op,
    op_with_outputs,
    where,
)
from cfx_export.search import lowerings
from cfx_export.search.parts import BUDGET, Objective
from cfx_export.search.rules import Rule, State

_SCORE = "kept_0"


class _CutStep:
    """A step cut in two: scoring a vector, and the move that follows.

    What the move needs of the scoring, such as activations, is kept in the state.
    """

    def __init__(self, objective: Objective, rule: Rule, width: int, form: Form) -> None:
        self._rule, self._width = rule, width
        ports = lowerings.state_ports(rule, width)
        self._vector = ports["vector"]
        gradients = objective(self._vector)
        move, memory = rule.move(gradients, ports, width)
        moving = in_form(form, {_SCORE: gradients.score, "move": move, **memory})
        score = moving.pop(_SCORE)
        scoring: set[Node] = set()
        for node in in_order([score]):
            if any(x is self._vector or (x and x.node in scoring) for x in node.inputs):
                scoring.add(node)
        self._kept = {_SCORE: score}
        names = {(score.node, score.index): _SCORE}
        for node in in_order(moving.values()):
            if node in scoring:
                continue
            for value in node.inputs:
                if value and value.node in scoring:
                    name = names.setdefault((value.node, value.index), f"kept_{len(names)}")
                    self._kept[name] = value
        self._moving = rewritten(
            moving,
            lambda x: Port(names[x.node, x.index], None) if (x.node, x.index) in names else None,
        )

    def start(self, steps: Value, zeros: Value, vector: Value | None = None) -> dict[str, Value]:
        def at_zero(value: Value) -> Value | None:
            node = value.node
            if node and node.operator == "Add" and node.inputs[1] is self._vector:
                return node.inputs[0]
            return zeros if value is self._vector else None

        kept = (
            substituted(self._kept, {"vector": vector})
            if vector
            else rewritten(self._kept, at_zero)
        )
        wide = dict.fromkeys(("vector", "best"), vector or zeros)
        wide |= dict.fromkeys(self._rule.memory, zeros)
        return wide | kept | {"best_score": kept[_SCORE], "steps": steps}

    def move(self, state: State) -> tuple[Value, State]:
        memory = substituted(self._moving, state)
        return memory.pop("move"), memory

    def scored(self, state: State, vector: Value) -> dict[str, Value]:
        kept = substituted(self._kept, {"vector": vector})
        return {"vector": vector, **kept, **lowerings.better(state, vector, kept[_SCORE])}


def one_row(
    objective: Objective, rule: Rule, width: int, vector: Value | None
) -> Mapping[str, Value]:
    """The final state of a single row, from a `Loop` that needs no masks."""
    step = _CutStep(objective, rule, width, "one_row")
    steps, zeros = (Constant(np.zeros((1, n), np.float32)) for n in (1, width))
    start = step.start(steps, zeros, vector)
    before = {name: Port(f"before_{name}", None, TensorProto.UNDEFINED) for name in start}
    move, memory = step.move(before)
    moved = lowerings.is_a_move(move)
    after = step.scored(before, before["vector"] + move)
    after |= {**memory, "steps": before["steps"] + moved.to_float()}
    condition = Port("condition", None, TensorProto.UNDEFINED)
    body = Body(
        (Port("iteration", None, TensorProto.INT64), condition, *before.values()),
        {condition.renamed("go_on"): (after[_SCORE] <= 0) & moved}
        | {port.renamed(f"after_{name}"): after[name] for name, port in before.items()},
    )
    trips = op("Cast", BUDGET, to=TensorProto.INT64)
    given = (trips, start[_SCORE] <= 0, *start.values())
    state = dict(zip(start, op_with_outputs("Loop", len(start), *given, body=body), strict=True))
    # A loop loses its shapes, and without them ONNX Runtime fuses less of what follows.
    return state | {"best": op("Reshape", state["best"], integers(1, width))}


def first_steps(objective: Objective, rule: Rule, width: int, count: int) -> tuple[State, Value]:
    """The state of a batch after `count` masked moves, and which rows may go on."""
    step, moves = _CutStep(objective, rule, width, "cuda"), []
    state = step.start(Constant(0), BUDGET * np.zeros(width, np.float32))
    for earlier in range(count):
        # A row that moves now has moved at every step, so the moves are counted once, at the end.
        move, memory = step.move(state)
        move = where(lowerings.may_move(state[_SCORE], state["steps"]), move, 0.0)
        moves.append(move)
        vector = state["vector"] + move if earlier else move
        state |= {**step.scored(state, vector), **memory, "steps": Constant(earlier + 1)}
    moved = lowerings.is_a_move(op("Concat", *moves, axis=1).reshape_rows(width))
    steps = moved.to_float().reshape_rows(count).sum(1)
    running = lowerings.may_move(state[_SCORE], steps) & op("Equal", steps, float(count))
    return state | {"steps": steps}, running.to_float()
