"""Run one batch of searches on a driver, and turn its tensors into explanations."""

import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation, Status
from cfx_runtime.bundle.manifest import REPORT, SETTINGS
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.protocol import Driver, Lap, Tensors, no_lap
from cfx_runtime.inputs.images import without_grey_axis
from cfx_runtime.search.options import Request, settings_row

_TARGET, _MAX_STEPS, _THRESHOLD = map(SETTINGS.index, ("target", "max_steps", "threshold"))
_SOURCE, _GOAL, _STEPS, _SCORE, _CONFIRMED = map(
    REPORT.index, ("source", "target", "steps", "score", "confirmed")
)
_FALLBACK_ROUNDS = 6
_LOG_ODDS_PER_ROUND = 1.0
_UNLIKE = (
    "the VAE cannot reconstruct this image (squared error {:.2g}, limit {:.2g}), so the answer may "
    "not resemble it; check that its colours, background and framing are like the training images'"
)


def run_search(
    bundle: Bundle,
    driver: Driver,
    request: Request,
    inputs: Tensors,
    targets: list[int],
    deadline: float,
    lap: Lap = no_lap,
) -> list[Explanation]:
    """`inputs` holds `pixels` or `features`, for at most the driver's `max_rows`."""
    inputs = inputs | _row_options(request, len(targets))
    inputs["settings"][:, _TARGET] = targets
    outputs = driver.search(request.method, request.search, inputs, deadline, lap)
    if request.search.fallback and not outputs["report"][:, _CONFIRMED].all():
        _search_further(driver, request, inputs, outputs, deadline)
        lap("search")
    return _explanations(bundle, request, inputs, outputs)


def warm_search(driver: Driver, request: Request, inputs: Tensors) -> None:
    """Run every graph that the request may need, for no steps."""
    rows = len(next(iter(inputs.values())))
    inputs = inputs | _row_options(request, rows)
    inputs["settings"][:, _MAX_STEPS] = 0
    fallback = request.method.fallbacks.get(request.search.fallback or "")
    for search in filter(None, (request.search, fallback)):
        # A call with a time limit may take other graphs than one without.
        for deadline in (math.inf, time.monotonic() + 3600):
            driver.search(request.method, search, inputs, deadline)


def _row_options(request: Request, rows: int) -> Tensors:
    tensors = {"settings": request.settings.repeat(rows, axis=0)}
    if request.allowed is not None:
        tensors["allowed"] = request.allowed.repeat(rows, axis=0)
    return tensors


def _search_further(
    driver: Driver, request: Request, inputs: Tensors, outputs: Tensors, deadline: float
) -> None:
    """Go on from answers that the classifier did not confirm, asking for more each round."""
    fallback = request.method.fallbacks[request.search.fallback or ""]
    columns = [_THRESHOLD if n == "confidence" else SETTINGS.index(n) for n in fallback.defaults]
    report = outputs["report"]
    met_the_rule = (report[:, _SCORE] > 0) & (report[:, _SOURCE] != report[:, _GOAL])
    for round_number in range(1, _FALLBACK_ROUNDS + 1):
        steps_left = report[:, _STEPS] < inputs["settings"][:, _MAX_STEPS]
        rows = (met_the_rule & steps_left & (report[:, _CONFIRMED] == 0)).nonzero()[0]
        if not len(rows) or time.monotonic() >= deadline:
            return
        resumed = {name: tensor[rows] for name, tensor in inputs.items()}
        resumed["vector"] = resumed["best"] = outputs["point"][rows]
        resumed["steps"] = report[rows, _STEPS : _STEPS + 1]
        resumed["settings"][:, columns] = settings_row(fallback.defaults)[:, columns]
        resumed["settings"][:, _THRESHOLD] += round_number * _LOG_ODDS_PER_ROUND
        further = driver.search(request.method, fallback, resumed, deadline)
        further["report"][:, _SCORE] = report[rows, _SCORE]  # The rule asked for stays met.
        for name, tensor in further.items():
            outputs[name][rows] = tensor


def _explanations(
    bundle: Bundle, request: Request, inputs: Tensors, outputs: Tensors
) -> list[Explanation]:
    classes, names = bundle.manifest.classes, request.method.concepts
    max_steps, framed = request.settings.item(_MAX_STEPS), bundle.manifest.preprocessing.framed
    answers = outputs["answer"] if names else without_grey_axis(framed(outputs["answer"]))
    explanations, limit = [], bundle.manifest.reconstruction_limit or math.inf
    for row, report in enumerate(outputs["report"].tolist()):
        source, target, before, misfit, steps, score, probability, confirmed, distance = report
        answer = answers[row]
        if source == target:
            status, probability, distance = Status.ALREADY_TARGET, before, 0.0
            answer = answer if names else without_grey_axis(framed(inputs["pixels"][[row]])[0])
        elif score > 0:
            status = Status.FOUND if confirmed else Status.NOT_CONFIRMED
        elif outputs["running"][row, 0]:
            status = Status.TIME_LIMIT
        else:
            status = Status.STEP_LIMIT if steps >= max_steps else Status.STALLED
        explanations.append(
            Explanation(
                status=status,
                source=classes[int(source)],
                target=classes[int(target)],
                source_index=int(source),
                target_index=int(target),
                probability=probability,
                steps=int(steps),
                image=None if names else answer.copy(),
                concepts=_listed(names, answer) if names else (),
                distance=distance,
                warnings=(_UNLIKE.format(misfit, limit),) if misfit > limit else (),
                bundle_id=bundle.id,
            )
        )
    return explanations


def _listed(names: tuple[str, ...], weights: NDArray[Any]) -> tuple[tuple[str, float], ...]:
    used = weights.nonzero()[0]
    used = used[np.argsort(-np.abs(weights[used]), kind="stable")]
    return tuple(zip([names[i] for i in used.tolist()], weights[used].tolist(), strict=True))
