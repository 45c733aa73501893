"""Check the steps of a search, each from the vector that the graph itself has reached.

A deep network has millions of ReLU and max-pool ties, so two correct programs get gradients that
differ by a percent, and their paths soon part. So the reference takes only one step at a time, and
may be off by as much as rounding moves its own step. The step rule is checked apart, with no such
allowance.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from cfx_export.graphs.values import Port
from cfx_export.parity.rounding import TIMES_THE_SPREAD, Rounding, noisy_roundings
from cfx_export.parity.single_graphs import Graph, with_graph
from cfx_export.parity.tolerances import DisagreementError, Tolerance, require
from cfx_export.search import lowerings
from cfx_export.search.parts import Gradients, Settings
from cfx_export.search.plans import SearchPlan, TorchObjective
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.interface import NEXT, Tensors

# A score's tolerance grows with it up to here. Below lie offsets, such as an edit's, and above,
# where a search has long ended, a graph may overflow.
_LARGE_SCORE = 10
# In log-odds for each unit of the vector. One below this moves nothing.
_NEGLIGIBLE_GRADIENT = 0.1


@dataclass(frozen=True)
class End:
    """Where a graph stands after some moves. It has scored the first `scored` of its vectors."""

    vector: Tensor
    best: Tensor
    best_score: Tensor
    scored: int


@dataclass(frozen=True)
class _Replay:
    """The reference at each vector of a path. Tensors are [steps, N, …]."""

    path: Tensor
    gradients: list[Gradients[Tensor]]
    moves: Tensor

    @property
    def scores(self) -> Tensor:
        return torch.stack([each.score[:, 0] for each in self.gradients])

    @property
    def taken(self) -> Tensor:
        return self.moves.nan_to_num(0, 0, 0) * (self.scores[:-1, :, None] <= 0)


class PathCheck:
    """One search from one start, in any number of graphs."""

    def __init__(
        self,
        plan: SearchPlan,
        inputs: Tensor,
        settings: Settings[Tensor],
        start: Tensor,
        tolerance: Tolerance,
    ) -> None:
        self._plan, self._inputs, self._settings = plan, inputs, settings
        self._start, self._tolerance = start, tolerance
        self._known: _Replay | None = None

    def graph(self, name: str, after: Callable[[int], End], moves: int) -> None:
        """`after` runs the graph for a number of moves."""
        end = after(moves)
        if self._known and self._ends_alike(end, self._known, moves):
            return
        vectors = [self._start, *(after(count).vector for count in range(1, moves)), end.vector]
        # A move that is not finite leaves NaN, and ends the search where it was.
        for index in range(1, len(vectors)):
            vectors[index] = vectors[index].where(vectors[index].isfinite(), vectors[index - 1])
        exact = self._replay(torch.stack(vectors), Rounding())
        spreads = self._spreads(exact)
        spread: tuple[Tensor, Tensor] | None = next(spreads)
        while spread:
            try:
                self._compare(name, end, exact, *spread)
                break
            except DisagreementError:
                spread = next(spreads, None)
                if not spread:
                    raise
        self._known = self._known or exact

    def rule(self, name: str, bundle: Bundle, prepared: Tensors) -> None:
        """The rule's nodes get the same gradients as its reference, along the first path."""
        assert self._known
        known, rule, width = self._known, self._plan.rule, self._start.shape[1]
        ports = lowerings.state_ports(rule, width)
        move, memory = rule.move(_as_ports(known.gradients[0], "given", {}), ports, width)
        outputs = {Port(NEXT + key, (width,)): x for key, x in {"move": move, **memory}.items()}
        graph, tensors = Graph(with_graph(bundle, name, outputs), name), dict(prepared)
        for step, expected in enumerate(known.moves.nan_to_num(0, 0, 0)):
            _as_ports(known.gradients[step], "given", tensors)
            tensors |= {"vector": known.path[step].numpy(), "steps": prepared["steps"] + step}
            tensors = graph(tensors)
            tensors |= {key: tensors[NEXT + key] for key in memory}
            actual = torch.from_numpy(tensors[NEXT + "move"]).nan_to_num(0, 0, 0)
            errors = (actual - expected).norm(dim=1) / (expected.norm(dim=1) + 1e-9)
            require(name, errors[known.scores[step] <= 0], self._tolerance.relative)

    def gradient(self, name: str, bundle: Bundle, prepared: Tensors, vector: Tensor) -> None:
        """The objective alone, at one vector for each row."""
        port = Port("vector", (vector.shape[1],))
        outputs = {port.renamed("gradient"): self._plan.objective(port).score_gradient}
        graph = Graph(with_graph(bundle, name, outputs), name)
        actual = torch.from_numpy(graph(prepared | {"vector": vector.numpy()})["gradient"])

        def expected(rounding: Rounding) -> Tensor:
            with rounding:
                objective = self._plan.in_torch(self._inputs, self._settings)
                return _gradients(objective, vector).score_gradient

        exact = expected(Rounding())
        length = exact.norm(dim=1) + _NEGLIGIBLE_GRADIENT
        errors, spread = (actual - exact).norm(dim=1) / length, torch.zeros(len(vector))
        for rounding in noisy_roundings(self._tolerance.noise):
            if (errors <= self._tolerance.relative + spread).all():
                break
            apart = (expected(rounding) - exact).norm(dim=1) / length
            spread = spread.fmax(apart * TIMES_THE_SPREAD)
        require(name, errors, self._tolerance.relative + spread)

    def _replay(self, path: Tensor, rounding: Rounding) -> _Replay:
        with rounding:
            objective = self._plan.in_torch(self._inputs, self._settings)
            gradients = [_gradients(objective, vector) for vector in path]
        move_of = self._plan.rule.in_torch(self._inputs, self._settings)
        return _Replay(path, gradients, torch.stack([*map(move_of, gradients, path[:-1])]))

    def _spreads(self, exact: _Replay) -> Iterator[tuple[Tensor, Tensor]]:
        """How far rounding moves the steps and the scores. Each further draw may widen it."""
        moves, scores = torch.zeros(exact.moves.shape[:2]), torch.zeros_like(exact.scores)
        yield moves, scores
        for rounding in noisy_roundings(self._tolerance.noise):
            noisy = self._replay(exact.path, rounding)
            moves = moves.fmax((noisy.taken - exact.taken).norm(dim=2))
            scores = scores.fmax((noisy.scores - exact.scores).abs())
            yield moves * TIMES_THE_SPREAD, scores * TIMES_THE_SPREAD

    def _ends_alike(self, end: End, known: _Replay, moves: int) -> bool:
        """Whether the graph ends where one that has passed did."""
        path = known.path[: moves + 1]
        try:
            length = path.diff(dim=0).norm(dim=2).sum(0)
            require("", (end.vector - path[-1]).norm(dim=1), self._tolerance.relative * length)
            self._compare_state("", end, path, known.scores, torch.zeros_like(known.scores))
        except DisagreementError:
            return False
        return True

    def _compare(self, name: str, end: End, exact: _Replay, moves: Tensor, scores: Tensor) -> None:
        errors = (exact.path.diff(dim=0) - exact.taken).norm(dim=2)
        length = exact.taken.norm(dim=2).cumsum(0) + 1e-9
        require(f"a step of {name}", errors / length, self._tolerance.relative + moves / length)
        self._compare_state(name, end, exact.path, exact.scores, scores)

    def _compare_state(
        self, name: str, end: End, path: Tensor, scores: Tensor, spread: Tensor
    ) -> None:
        lengths, relative = path.diff(dim=0).norm(dim=2), self._tolerance.relative
        scores, spread = scores[: end.scored].clamp(max=_LARGE_SCORE), spread[: end.scored].amax(0)
        top = scores.amax(0)
        allowed = relative * (1 + top.abs().clamp(max=_LARGE_SCORE)) + 1e-6 * top.abs() + spread
        errors = (end.best_score.clamp(max=_LARGE_SCORE) - top).abs()
        require(f"the score of {name}", errors, allowed)
        gaps = (path[: end.scored] - end.best).norm(dim=2).where(scores >= top - allowed, torch.inf)
        require(f"the best vector of {name}", gaps.amin(0), relative * lengths.sum(0))


@torch.enable_grad()
def _gradients(objective: TorchObjective, vector: Tensor) -> Gradients[Tensor]:
    leaf = vector.clone().requires_grad_()
    result = objective(leaf)
    if isinstance(result, Gradients):
        return result
    loss, score = result
    both = (torch.autograd.grad(x.sum(), leaf, retain_graph=True)[0] for x in (score, loss))
    return Gradients(score.detach(), *both)


def _as_ports(record: Any, name: str, tensors: Tensors) -> Any:
    """The record with a port for each tensor, whose array goes into `tensors`."""
    if isinstance(record, Tensor):
        tensors[name] = record.detach().contiguous().numpy()
        return Port(name, tuple(record.shape[1:]))
    if not is_dataclass(record) or isinstance(record, type):
        return record
    fields = {key: _as_ports(x, f"{name}.{key}", tensors) for key, x in vars(record).items()}
    return replace(record, **fields)
