"""The two ways to repeat a step for a batch, from any state: a `Loop`, and unrolled steps."""

import numpy as np
from onnx import TensorProto

from cfx_export.graphs.forms import dot
from cfx_export.graphs.values import Body, Constant, Port, Value, op_with_outputs, where
from cfx_export.search.parts import BUDGET, Objective
from cfx_export.search.rules import Rule, State
from cfx_runtime.bundle.declarations import LOWEST
from cfx_runtime.bundle.manifest import StateTensor
from cfx_runtime.drivers.interface import NEXT

_RUNNING = Port("running", (1,))


def declare_state(rule: Rule, width: int) -> dict[str, StateTensor]:
    """The vector is the offset from the start, so every search begins at 0."""
    wide = {name: StateTensor(width) for name in ("vector", "best", *rule.memory)}
    return wide | {"best_score": StateTensor(1, LOWEST), "steps": StateTensor(1)}


def better(state: State, vector: Value, score: Value) -> State:
    improved = score > state["best_score"]
    return {
        "best": where(improved, vector, state["best"]),
        "best_score": where(improved, score, state["best_score"]),
    }


def may_move(score: Value, steps: Value) -> Value:
    """NaN fails every comparison, so a score that is not finite also stops a row."""
    return (score <= 0) & (steps < BUDGET)


def is_a_move(move: Value) -> Value:
    return dot(move, move) > 0


def step(objective: Objective, rule: Rule, state: State, width: int) -> tuple[State, Value]:
    """Score the vector, and move it unless the row is finished. Also returns which rows moved.

    A finished row keeps its vector, or has it turned to NaN by a non-finite move. Either way the
    same test finishes it again and `best` stays, so no flag is carried.
    """
    gradients = objective(state["vector"])
    move, memory = rule.move(gradients, state, width)
    running = (may_move(gradients.score, state["steps"]) & is_a_move(move)).to_float()
    return {
        **memory,
        **better(state, state["vector"], gradients.score),
        "vector": state["vector"] + move * running,
        "steps": state["steps"] + running,
    }, running


def unrolled(objective: Objective, rule: Rule, width: int, steps: int) -> dict[Port, Value]:
    """`advance` for CUDA: a fixed number of masked steps, with no control flow."""
    ports = state_ports(rule, width)
    state: State = ports
    for _ in range(steps):
        state, running = step(objective, rule, state, width)
    return state_outputs(ports, state, running)


def looped(objective: Objective, rule: Rule, width: int) -> dict[Port, Value]:
    """`advance` for the CPU: up to `iterations` steps, until no row moves."""
    ports = state_ports(rule, width)
    carried = ports | {"running": _RUNNING}
    before = {name: port.renamed(f"before_{name}") for name, port in carried.items()}
    state, running = step(objective, rule, before, width)
    after = {**state, "running": running}
    condition = Port("condition", None, TensorProto.BOOL)
    body = Body(
        (Port("iteration", None, TensorProto.INT64), condition, *before.values()),
        {condition.renamed("go_on"): running.reduce("Max", 0, 1, keep=False) > 0}
        | {port.renamed(f"after_{name}"): after[name] for name, port in carried.items()},
    )
    iterations = Port("iterations", None, TensorProto.INT64)
    # The first value of `running` is never read, so any tensor of its shape serves.
    start = (iterations, Constant(np.array(True)), *ports.values(), BUDGET)
    *final, running = op_with_outputs("Loop", len(carried), *start, body=body)
    return state_outputs(ports, dict(zip(ports, final, strict=True)), running)


def state_ports(rule: Rule, width: int) -> dict[str, Port]:
    return {name: Port(name, (kind.width,)) for name, kind in declare_state(rule, width).items()}


def state_outputs(ports: dict[str, Port], state: State, running: Value) -> dict[Port, Value]:
    outputs = {port.renamed(NEXT + name): state[name] for name, port in ports.items()}
    return outputs | {_RUNNING: running}
