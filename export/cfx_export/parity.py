"""Check every graph of a bundle against PyTorch, through both of the runtime's drivers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfx_export.errors import ExportError
from cfx_export.search import labels
from cfx_export.search.parts import Gradients, Prediction, Settings
from cfx_export.search.plans import BundlePlan, MethodPlan, SearchPlan
from cfx_runtime.bundle.declarations import LOWEST, MAPS
from cfx_runtime.bundle.manifest import Method, Search
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.bound import BoundDriver
from cfx_runtime.drivers.devices import usable_cores
from cfx_runtime.drivers.loop import LoopDriver
from cfx_runtime.drivers.protocol import Driver, Tensors
from cfx_runtime.drivers.sessions import Provider
from cfx_runtime.search.values import packed

# Neither the batch size nor the inputs of the trace.
_ROWS = 4
_SEED = 1
_STEPS = 3


@dataclass(frozen=True)
class Tolerance:
    """`relative` is to a row's largest value or length, and `levels` are of uint8 pixels."""

    relative: float
    levels: int


FLOAT32 = Tolerance(relative=2e-3, levels=1)
FLOAT16 = Tolerance(relative=5e-2, levels=6)


def check_parity(
    bundle: Bundle, plan: BundlePlan, methods: Mapping[str, MethodPlan], tolerance: Tolerance
) -> None:
    cores, manifest = usable_cores(), bundle.manifest
    loop, bound = LoopDriver(bundle, cores), BoundDriver(bundle, Provider(threads=cores))
    drivers: tuple[Driver, ...] = (loop, bound)
    pixels = torch.from_numpy(plan.samples(_ROWS, _SEED))
    inputs = pixels if plan.embed is None else plan.embed.in_torch(pixels)
    fed = {"features" if plan.embed else "pixels": inputs.numpy()}
    for graph, stage, given in (
        (manifest.predict[0], plan.embed, {"pixels": pixels.numpy()}),
        (manifest.predict[-1], plan.predict, fed),
        (manifest.reconstruct, plan.reconstruct, fed),
        *((manifest.probes[probe.output.name], probe, fed) for probe in plan.probes),
    ):
        if graph and stage:
            expected = inputs if stage is plan.embed else stage.in_torch(inputs)
            for driver in drivers:
                chunks = _chunks(given, driver.max_rows)
                parts = [driver.forward([graph], chunk, stage.output.name) for chunk in chunks]
                _compare(graph, np.concatenate(parts), expected, tolerance)
    for graphs in {(x.embed, x.locate) for x in manifest.methods.values() if x.embed and x.locate}:
        assert plan.locate
        for driver in drivers:
            chunks = _chunks({"pixels": pixels.numpy()}, driver.max_rows)
            maps = np.concatenate([driver.forward(graphs, chunk, MAPS) for chunk in chunks])
            _compare(graphs[1], 1 + maps, 1 + plan.locate.in_torch(pixels), tolerance)
    for name, method in manifest.methods.items():
        reference = methods[name]
        references = [*reference.rules.values(), *reference.fallbacks.values()]
        for search, search_reference in zip(method.searches, references, strict=True):
            options = _options(method, search, reference.prediction_in_torch(inputs))
            for start in (None, *search_reference.also_checked_from):
                given = fed | {name: tensor.copy() for name, tensor in options.items()}
                vector = torch.zeros(reference.width) if start is None else start
                expected = torch_search(search_reference, inputs, options, vector.repeat(_ROWS, 1))
                given["target"] %= len(manifest.classes)  # A graph finds a label's side itself.
                lowerings: list[tuple[str | None, Driver, int, Search]] = [
                    (search.loop, loop, loop.max_rows, replace(search, fused=None)),
                    (search.unrolled, bound, bound.max_rows, replace(search, opening=None)),
                ]
                if start is None:
                    lowerings += [(search.opening, bound, bound.max_rows, search)]
                    lowerings += [(search.fused, loop, 1, search)]
                else:
                    given["vector"] = start.repeat(_ROWS, 1).numpy()
                for graph, driver, rows, chosen in lowerings:
                    if graph:
                        outputs = _search(driver, method, chosen, _chunks(given, rows))
                        _compare_points(graph, outputs["point"], expected, tolerance)
                        _compare_ends(method, reference, inputs, given | outputs, tolerance)


def torch_search(plan: SearchPlan, inputs: Tensor, options: Tensors, start: Tensor) -> Tensor:
    """The best vector of a few steps, with gradients from autograd."""
    settings = _settings(options)
    objective, move_of = plan.in_torch(inputs, settings), plan.rule.in_torch(inputs, settings)
    vector = best = start
    best_score = torch.full((len(inputs), 1), LOWEST)
    for _ in range(int(settings.max_steps.max()) + 1):
        with torch.enable_grad():
            loss, score = objective(leaf := vector.clone().requires_grad_())
            both = [
                torch.autograd.grad(value.sum(), leaf, retain_graph=True)[0]
                for value in (score, loss)
            ]
        score = score.detach()
        best = vector.where(score > best_score, best)
        best_score = score.maximum(best_score)
        move = move_of(Gradients(score, *both), vector)
        vector = (vector + move).where((score <= 0) & move.isfinite(), vector)
    return best


def _settings(options: Tensors) -> Settings[Tensor]:
    own = {name: torch.from_numpy(tensor) for name, tensor in options.items()}
    return Settings.by_name(lambda name: own.get(name, torch.zeros_like(own["target"])), own)


def _chunks(tensors: Tensors, rows: int) -> list[Tensors]:
    chunks = (slice(start, start + rows) for start in range(0, _ROWS, rows))
    return [{name: tensor[chunk] for name, tensor in tensors.items()} for chunk in chunks]


def _search(driver: Driver, method: Method, search: Search, chunks: list[Tensors]) -> Tensors:
    parts = [driver.search(method, search, chunk, math.inf) for chunk in chunks]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _options(method: Method, search: Search, prediction: Prediction[Tensor]) -> Tensors:
    """Each row has its own target, and its own random half of every input."""
    values = method.rules[method.default_rule].defaults | search.defaults | {"max_steps": _STEPS}
    tensors = {name: row.repeat(_ROWS, 0) for name, row in packed(method, values).items()}
    scores, rows = prediction.scores, torch.arange(_ROWS)
    count = scores.shape[1]
    if prediction.multi_label:
        targets = rows % count + count * (scores[rows, rows % count] > 0)
    else:
        targets = (scores.argmax(1) + 1 + rows % (count - 1)) % count
    tensors["target"][:, 0] = targets.numpy()
    random = np.random.default_rng(_SEED)
    for name in sorted({each.tensor for each in method.inputs.values()}):
        alternating = np.indices(tensors[name].shape).sum(0) % 2
        tensors[name][:] = random.permuted(alternating, axis=-1)
    return tensors


def _compare_points(graph: str, actual: NDArray[Any], expected: Tensor, limit: Tolerance) -> None:
    errors = (torch.from_numpy(actual) - expected).norm(dim=1) / (expected.norm(dim=1) + 1e-9)
    # Rounding can put one row on the other side of a ReLU or a tie, and the paths then part.
    error = errors.nan_to_num(math.inf).sort().values[-2].item()
    if error > limit.relative:
        raise _disagreement(graph, error, limit.relative)


def _compare_ends(
    method: Method, reference: MethodPlan, inputs: Tensor, outputs: Tensors, limit: Tolerance
) -> None:
    report = {
        name: outputs[x.tensor][:, [x.column]] for name, x in method.outputs.items() if not x.shape
    }
    target = torch.from_numpy(report["target_index"]).long()
    source, prediction = (
        torch.from_numpy(report["source_index"]).long(),
        reference.prediction_in_torch(inputs),
    )
    before, of_source = (_probability_and_lead(prediction, side)[0] for side in (target, source))
    point, answer = torch.from_numpy(outputs["point"]), torch.from_numpy(outputs["answer"])
    masks = {
        k: torch.tensor(outputs[x.tensor]) for k, x in reference.inputs.items() if x.type == "mask"
    }
    outcome = reference.outcome_in_torch(inputs, point, answer, **masks)
    after, lead = _probability_and_lead(outcome.prediction, target)
    # Adding 1 makes the tolerance absolute, for probabilities near 0.
    _compare(method.prepare, 1 + report["probability_before"], 1 + before, limit)
    _compare(method.prepare, 1 + report["source_probability"], 1 + of_source, limit)
    _compare(method.finish, 1 + report["probability"], 1 + after, limit)
    _compare(method.finish, outputs["answer"], outcome.answer, limit)
    _compare(method.finish, report["distance"], outcome.distance, limit)
    extras = {**outcome.extras}
    if reference.extras_in_torch:
        extras |= reference.extras_in_torch(
            inputs, point, _settings(outputs | {"target": target.numpy()})
        )
    for name, expected in extras.items():
        actual = outputs[method.outputs[name].tensor] if name not in report else report[name]
        _compare(f"{name} of {method.finish}", actual, expected, limit)
    clear = (lead.abs() > limit.relative).numpy()
    _compare(method.finish, report["confirmed"] * clear, lead > limit.relative, limit)


def _probability_and_lead(prediction: Prediction[Tensor], target: Tensor) -> tuple[Tensor, Tensor]:
    """The lead is above 0 where the classifier gives the target."""
    if prediction.multi_label:
        sides = labels.by_side(prediction)
        return sides.probabilities.gather(1, target), sides.scores.gather(1, target)
    rival = prediction.scores.scatter(1, target, LOWEST).amax(1, keepdim=True)
    return prediction.probabilities.gather(1, target), prediction.scores.gather(1, target) - rival


def _compare(graph: str, actual: NDArray[Any], expected: Tensor, limit: Tolerance) -> None:
    errors = (torch.from_numpy(actual).float() - expected.float()).flatten(1).abs().amax(1)
    allowed: float = limit.levels
    if actual.dtype != np.uint8:
        errors, allowed = (
            errors / (expected.float().flatten(1).abs().amax(1) + 1e-9),
            limit.relative,
        )
    if not errors.max() <= allowed:
        raise _disagreement(graph, errors.max().item(), allowed)


def _disagreement(graph: str, error: float, allowed: float) -> ExportError:
    return ExportError(
        f"{graph} disagrees with PyTorch by {error:.3g}, where {allowed:g} is allowed; "
        "nothing was written"
    )
