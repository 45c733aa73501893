"""Turn the tensors of finished searches into explanations."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.changes import Change, moved
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.fields import Pairs
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import MAPS, MASK, SEEN, SOURCE_PROBABILITY, Output
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.interface import Tensors
from cfx_runtime.inputs.images import Pixels, without_grey_axis
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.views import View
from cfx_runtime.patches.areas import box_around
from cfx_runtime.search.concept_evidence import (
    lacking_evidence,
    maps_of,
    seen_and_faint,
    ungrounded_warning,
)
from cfx_runtime.search.options import Request
from cfx_runtime.warning_codes import CodedWarning

log = logging.getLogger(__name__)

# A Clarity run keeps its held-out pictures without their names.
_HELD_OUT = "a held-out image"

NO_CLASS = (
    "the model gives NaN for this image, so it has no class; a blank picture does that to a model "
    "that divides by the picture's own spread"
)
_PYTHON_TYPES = {"count": int, "flag": bool, "number": float}


def explanations(
    bundle: Bundle,
    request: Request,
    inputs: Tensors,
    outputs: Tensors,
    views: Sequence[View | None],
) -> list[Explanation]:
    method, manifest = request.method, bundle.manifest
    preprocessing, limit = manifest.preprocessing, method.options["max_steps"]
    answers = outputs[method.outputs["answer"].tensor]
    pictures = _pictures(preprocessing, answers) if method.answer == "image" else []
    vectors = outputs[method.outputs["point"].tensor] if method.controls else answers
    weights = _largest_first(method.columns, vectors) if method.columns else []
    evidence = seen_and_faint(method, outputs) if SEEN in method.outputs else []
    lacking, grids = lacking_evidence(method, outputs) if evidence else {}, outputs.get(MAPS)
    reports = outputs[method.outputs["score"].tensor].tolist()
    extras = {name: _values(outputs, output) for name, output in method.own_outputs.items()}
    masks = outputs[method.outputs[MASK].tensor] if MASK in method.outputs else None
    results, names, classes = [], manifest.outcomes, len(manifest.classes)
    of_source = method.outputs.get(SOURCE_PROBABILITY)
    always, checked = method.warnings, method.warning_outputs.items()
    two_sided = manifest.multi_label or classes == 2
    for row, report in enumerate(map(method.reported, reports)):
        source, target, before, steps, score, probability, confirmed, distance = report
        if math.isnan(before):  # The graphs' argmax would call this the first class.
            results.append(without_a_class(bundle.id, views[row] if views else None))
            continue
        image, concepts = pictures[row] if pictures else None, weights[row] if weights else ()
        view, mask = views[row] if views else None, None
        if source == target:
            status, probability, distance, concepts = Status.ALREADY_TARGET, before, 0.0, ()
            image = _pictures(preprocessing, inputs["pixels"][[row]])[0] if pictures else None
        elif score > 0:
            # The graphs would confirm the first class for an answer whose scores are NaN.
            status = Status.FOUND if confirmed and probability >= 0 else Status.NOT_CONFIRMED
        elif outputs["running"][row, 0]:
            status = Status.TIME_LIMIT
        else:
            out_of_steps = steps >= inputs[limit.tensor][row, limit.column]
            status = Status.STEP_LIMIT if out_of_steps else Status.STALLED
        if of_source:
            source_probability = reports[row][of_source.column]
        else:
            source_probability = before if source == target else 1 - before if two_sided else None
        if masks is not None and image is not None:
            mask = np.pad(masks[row] * (source != target), preprocessing.borders)
            image = _in_own_frame(preprocessing, image, view)
        seen, faint = evidence[row] if evidence else ((), ())
        ungrounded = tuple(x for x, _ in concepts if x in lacking[row]) if row in lacking else ()
        maps = {} if grids is None else maps_of(concepts, grids[row], method, manifest)
        warnings = view.warnings + always if view else always
        for code, output in checked:
            if text := output.warns(reports[row][output.column]):
                warnings += (CodedWarning(code, text),)
        if ungrounded:
            warnings += (ungrounded_warning(concepts, ungrounded),)
        codes = tuple(each.code for each in warnings) if warnings else ()
        texts = tuple(each.message for each in warnings) if warnings else ()
        source, target = int(source), int(target)
        own = {name: values[row] for name, values in extras.items()} if extras else {}
        box, options = view.box if view else None, request.stated.copy()
        # In the order of the fields: keywords would cost a small model's batch 1% of its time.
        result = Explanation(
            status, names[source], names[target], source % classes, target % classes, probability,
            int(steps), image, concepts, distance, texts, None, bundle.id, own, mask, box,
            request.method_name, options, source_probability, seen, faint, ungrounded, maps, codes,
        )  # fmt: skip
        results.append(result)
    if log.isEnabledFor(logging.DEBUG):
        for each in results:
            log.debug(f"{each.source} to {each.target}: {each.status}, {each.steps} steps")
    return results


def without_a_class(bundle_id: str, view: View | None = None) -> Explanation:
    """Its `box` sets it apart from the result for an image that could not be read."""
    box = view.box if view else None
    return Explanation(Status.INVALID_INPUT, error=NO_CLASS, bundle_id=bundle_id, box=box)


def _pictures(preprocessing: Preprocessing, rows: Pixels) -> list[Pixels]:
    """Copies, so that one result does not keep its whole batch in memory."""
    pictures = without_grey_axis(preprocessing.framed(rows))
    return [pictures[0]] if len(pictures) == 1 else [*map(np.ndarray.copy, pictures)]


def _in_own_frame(preprocessing: Preprocessing, picture: Pixels, view: View | None) -> Pixels:
    """A framed picture, with the border of the image that it was edited from."""
    if view is None or view.frame is None:
        return picture
    framed = without_grey_axis(view.frame).copy()
    preprocessing.unframed(framed)[:] = preprocessing.unframed(picture)
    return framed


def _largest_first(names: tuple[str, ...], rows: NDArray[Any]) -> list[Pairs]:
    """For each row, the names and values of its entries that are not 0."""
    places = np.flatnonzero(rows != 0)
    (owners, indices), values = np.divmod(places, len(names)), rows.take(places)
    order = np.lexsort((-np.abs(values), owners))
    pairs = zip([names[i] for i in indices[order].tolist()], values[order].tolist(), strict=True)
    counts = np.bincount(owners, minlength=len(rows)).tolist()
    return [tuple(islice(pairs, count)) for count in counts]


def _values(outputs: Tensors, output: Output) -> list[Any]:
    if output.type == "array":
        return [row.copy() for row in outputs[output.tensor]]
    return [*map(_PYTHON_TYPES[output.type], outputs[output.tensor][:, output.column].tolist())]


def with_changes(
    results: Sequence[Explanation],
    changes: Sequence[Sequence[Change]],
    preprocessing: Preprocessing,
) -> list[Explanation]:
    """The boxes are given in the model's input, and move by the border of an answer's picture."""
    (down, _), (across, _) = preprocessing.borders
    return [
        replace(result, changes=tuple(moved(change, across, down) for change in each))
        for result, each in zip(results, changes, strict=True)
    ]


def with_defect(result: Explanation) -> Explanation:
    """For an answer of `edit` whose filling has a defect patch."""
    if result.mask is None or result.probability is None or not result.mask.any():
        return result
    added = Change("added", box_around(result.mask > 0), _HELD_OUT, result.probability)
    return replace(result, changes=(added,))
