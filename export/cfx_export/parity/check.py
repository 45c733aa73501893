"""Run each graph on new inputs, and compare it with its reference."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor

from cfx_export.assembly import fused_graph
from cfx_export.errors import ExportError
from cfx_export.graphs.values import Port
from cfx_export.parity.hosted import check_hosted
from cfx_export.parity.paths import End, PathCheck
from cfx_export.parity.single_graphs import Graph, showing_its_vector, with_graph
from cfx_export.parity.tolerances import FLOAT16, DisagreementError, Tolerance, compare
from cfx_export.search import label_sides
from cfx_export.search.parts import BUDGET, Prediction, Settings
from cfx_export.search.plans import BundlePlan, HostPlan, MethodPlan, SearchPlan
from cfx_runtime.bundle.declarations import LOWEST, MAPS
from cfx_runtime.bundle.manifest import Method, Search
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.interface import NEXT, Tensors, initial_state
from cfx_runtime.progress import progress
from cfx_runtime.search.option_values import packed

# Rows and moves. No trace has these batch sizes, and two moves already need a rule's memory.
_USUAL, _FOR_LARGE_INPUTS = (4, 3), (2, 2)
_LARGE_INPUT = 1 << 15


def check_parity(
    bundle: Bundle,
    plan: BundlePlan,
    methods: Mapping[str, MethodPlan | HostPlan],
    tolerance: Tolerance,
    seed: int = 1,
) -> None:
    rows, _ = _rows_and_moves(plan.held_out)
    pixels = torch.from_numpy(plan.samples(rows, seed))
    inputs = pixels if plan.embed is None else plan.embed.in_torch(pixels)
    fed = {"features" if plan.embed else "pixels": inputs.numpy()}
    halved = "leave out --fp16 if you gave it, or " if tolerance is FLOAT16 else ""
    with _advising(halved + "export the classifier to ONNX yourself, and train with that file"):
        _check_stages(bundle, plan, pixels, fed, tolerance)
    for name, method in bundle.manifest.methods.items():
        advice = f"try --gradient analytic or autodiff, or leave {name} out with --methods"
        with _advising(halved + advice):
            reference = methods[name]
            if isinstance(reference, HostPlan):
                check_hosted(bundle, method, reference, pixels[:2], tolerance)
                continue
            given = fed if method.embed else {"pixels": pixels.numpy()}
            rows, moves = _rows_and_moves(inputs if method.embed else pixels)
            given = {tensor: array[:rows] for tensor, array in given.items()}
            limit = FLOAT16 if reference.rounds else tolerance
            check = _MethodCheck(bundle, method, reference, given, limit)
            plans = [*reference.rules.values(), *reference.fallbacks.values()]
            searches = [*zip(method.searches, plans, strict=True)]
            for search, search_plan in progress(searches, f"checking {name}"):
                check.search(search, search_plan, moves, seed)


def _rows_and_moves(inputs: Tensor) -> tuple[int, int]:
    return _FOR_LARGE_INPUTS if math.prod(inputs.shape[1:]) > _LARGE_INPUT else _USUAL


@contextmanager
def _advising(advice: str) -> Iterator[None]:
    try:
        yield
    except DisagreementError as error:
        raise ExportError(f"{error}; nothing was written. To go on, {advice}") from None


def _check_stages(
    bundle: Bundle, plan: BundlePlan, pixels: Tensor, fed: Tensors, tolerance: Tolerance
) -> None:
    manifest, (inputs,) = bundle.manifest, map(torch.from_numpy, fed.values())
    given, sizes = fed | {"pixels": pixels.numpy()}, (None, len(pixels))
    for graph, stage in (
        (manifest.predict[0], plan.embed),
        (manifest.predict[-1], plan.predict),
        (manifest.reconstruct, plan.reconstruct),
        *((manifest.probes[probe.output.name], probe) for probe in plan.probes),
    ):
        if graph and stage:
            expected = inputs if stage is plan.embed else stage.in_torch(inputs)
            for rows in sizes:
                outputs = Graph(bundle, graph, rows)(given)
                compare(graph, outputs[stage.output.name], expected, tolerance)
    for embed, locate in {(x.embed, x.locate) for x in manifest.methods.values()}:
        if embed and locate and plan.locate:
            for rows in sizes:
                maps = Graph(bundle, locate, rows)(Graph(bundle, embed, rows)(given))[MAPS]
                compare(locate, 1 + maps, 1 + plan.locate.in_torch(pixels), tolerance)


class _MethodCheck:
    def __init__(
        self, bundle: Bundle, method: Method, plan: MethodPlan, fed: Tensors, tolerance: Tolerance
    ) -> None:
        self._bundle, self._method, self._plan = bundle, method, plan
        self._fed, self._tolerance = fed, tolerance
        (self._inputs,) = map(torch.from_numpy, fed.values())
        self._prediction = plan.prediction_in_torch(self._inputs)
        self._prepare, self._finish = (Graph(bundle, x) for x in (method.prepare, method.finish))

    def search(self, search: Search, plan: SearchPlan, moves: int, seed: int) -> None:
        bundle, rows, classes = self._bundle, len(self._inputs), len(self._bundle.manifest.classes)
        options = _options(self._method, search, self._prediction, seed)
        options["max_steps"][:] = moves
        # A graph finds a label's side itself.
        given = self._fed | options | {"target": options["target"] % classes}
        prepared = self._prepare(given) | initial_state(search, rows)
        loop, unrolled = Graph(bundle, search.loop), Graph(bundle, search.unrolled, rows)
        starts = [torch.zeros(rows, self._plan.width)]
        if plan.also_checked_from:
            starts.append(torch.stack(plan.also_checked_from).repeat(rows, 1)[:rows])
        for start in starts:
            check = PathCheck(plan, self._inputs, _settings(options), start, self._tolerance)
            state = prepared | {"vector": start.numpy()}
            ended = self._advanced(check, loop, search, state, moves, None)
            check.rule(f"the step rule of {search.loop}", bundle, prepared)
            self._advanced(check, unrolled, search, state, moves, search.steps_per_call)
            if plan.gradient_checked_at is not None:
                vector = plan.gradient_checked_at.repeat(rows, 1)
                check.gradient(f"the gradient of {search.loop}", bundle, prepared, vector)
            self._ends(self._finish(ended))
            if search.opening and not start.any():
                opening = Graph(bundle, search.opening, rows)
                self._whole(check, opening, given, min(moves, plan.opening_steps))
            if search.fused:
                holder = bundle
                if start.any():  # The bundle's own can only start from 0.
                    port = Port("vector", (self._plan.width,))
                    outputs = fused_graph(self._plan, plan, classes, port)
                    holder = with_graph(bundle, search.fused, outputs)
                fused = Graph(showing_its_vector(holder, search.fused), search.fused, 1)
                self._whole(check, fused, given | {"vector": start.numpy()}, moves)

    def _advanced(
        self,
        check: PathCheck,
        graph: Graph,
        search: Search,
        state: Tensors,
        moves: int,
        per_call: int | None,
    ) -> Tensors:
        """Check a graph that goes on from a state, and return its last."""

        @cache
        def run(count: int) -> Tensors:
            limits = {
                BUDGET.name: state[BUDGET.name].clip(max=count),
                "iterations": np.array(count),
            }
            tensors = state | limits
            for _ in range(0, count, per_call or count):
                tensors = graph(tensors)
                tensors |= {name: tensors[NEXT + name] for name in search.state}
            return tensors

        def after(count: int) -> End:
            end = {name: torch.from_numpy(run(count)[name]) for name in search.state}
            scored = math.ceil(count / per_call) * per_call if per_call else count
            return End(end["vector"], end["best"], end["best_score"][:, 0], min(scored, count + 1))

        check.graph(graph.name, after, moves)
        return run(moves)

    def _whole(self, check: PathCheck, graph: Graph, given: Tensors, moves: int) -> None:
        """Check a graph that holds a whole request."""
        run: Callable[[int], Tensors] = cache(
            lambda count: graph(given | {"max_steps": given["max_steps"].clip(max=count)})
        )

        def after(count: int) -> End:
            outputs, score = run(count), self._method.outputs["score"]
            arrays = outputs[NEXT + "vector"], outputs["point"], outputs[score.tensor]
            vector, best, report = map(torch.from_numpy, arrays)
            return End(vector, best, report[:, score.column], count + 1)

        check.graph(graph.name, after, moves)
        self._ends(run(moves))

    def _ends(self, outputs: Tensors) -> None:
        known = self._inputs, self._prediction
        _compare_ends(self._method, self._plan, *known, outputs, self._tolerance)


def _settings(options: Tensors) -> Settings[Tensor]:
    own = {name: torch.from_numpy(tensor) for name, tensor in options.items()}
    return Settings.by_name(lambda name: own.get(name, torch.zeros_like(own["target"])), own)


def _options(method: Method, search: Search, prediction: Prediction[Tensor], seed: int) -> Tensors:
    """Each row has its own target, and its own random half of every input."""
    values = method.rules[method.default_rule].defaults | search.defaults
    tensors = {
        name: row.repeat(len(prediction.scores), 0) for name, row in packed(method, values).items()
    }
    scores, rows = prediction.scores, torch.arange(len(prediction.scores))
    count = scores.shape[1]
    if prediction.multi_label:
        targets = rows % count + count * (scores[rows, rows % count] > 0)
    else:
        targets = (scores.argmax(1) + 1 + rows % (count - 1)) % count
    tensors["target"][:, 0] = targets.numpy()
    random = np.random.default_rng(seed)
    for name in sorted({each.tensor for each in method.inputs.values()}):
        alternating = np.indices(tensors[name].shape).sum(0) % 2
        tensors[name][:] = random.permuted(alternating, axis=-1)
    return tensors


def _compare_ends(
    method: Method,
    reference: MethodPlan,
    inputs: Tensor,
    prediction: Prediction[Tensor],
    outputs: Tensors,
    limit: Tolerance,
) -> None:
    report = {
        name: outputs[x.tensor][:, [x.column]] for name, x in method.outputs.items() if not x.shape
    }
    target = torch.from_numpy(report["target_index"]).long()
    source = torch.from_numpy(report["source_index"]).long()
    before, of_source = (_probability_and_lead(prediction, side)[0] for side in (target, source))
    point, answer = torch.from_numpy(outputs["point"]), torch.from_numpy(outputs["answer"])
    masks = {
        k: torch.tensor(outputs[x.tensor]) for k, x in reference.inputs.items() if x.type == "mask"
    }
    outcome = reference.outcome_in_torch(inputs, point, answer, **masks)
    after, lead = _probability_and_lead(outcome.prediction, target)
    # Adding 1 makes the tolerance absolute, for probabilities near 0.
    compare(method.prepare, 1 + report["probability_before"], 1 + before, limit)
    compare(method.prepare, 1 + report["source_probability"], 1 + of_source, limit)
    compare(method.finish, 1 + report["probability"], 1 + after, limit)
    compare(method.finish, outputs["answer"], outcome.answer, limit)
    compare(method.finish, report["distance"], outcome.distance, limit)
    extras = {**outcome.extras}
    if reference.extras_in_torch:
        extras |= reference.extras_in_torch(
            inputs, point, _settings(outputs | {"target": target.numpy()})
        )
    for name, expected in extras.items():
        actual = outputs[method.outputs[name].tensor] if name not in report else report[name]
        compare(f"{name} of {method.finish}", actual, expected, limit)
    clear = (lead.abs() > limit.relative).numpy()
    compare(method.finish, report["confirmed"] * clear, lead > limit.relative, limit)


def _probability_and_lead(prediction: Prediction[Tensor], target: Tensor) -> tuple[Tensor, Tensor]:
    """The lead is above 0 where the classifier gives the target."""
    if prediction.multi_label:
        sides = label_sides.by_side(prediction)
        return sides.probabilities.gather(1, target), sides.scores.gather(1, target)
    rival = prediction.scores.scatter(1, target, LOWEST).amax(1, keepdim=True)
    return prediction.probabilities.gather(1, target), prediction.scores.gather(1, target) - rival
