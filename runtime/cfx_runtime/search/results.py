"""Turn the tensors of finished searches into explanations."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation, Pairs
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import MASK, SEEN, SOURCE_PROBABILITY, Output
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.protocol import Tensors
from cfx_runtime.inputs.images import Pixels, without_grey_axis
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.views import View
from cfx_runtime.search.evidence import Evidence, ungrounded_warning
from cfx_runtime.search.options import Request
from cfx_runtime.warning_codes import CodedWarning

log = logging.getLogger(__name__)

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
    weights = [] if pictures else _largest_first(method.concepts, answers)
    evidence = Evidence(manifest, method, outputs) if SEEN in method.outputs else None
    reports = outputs[method.outputs["score"].tensor].tolist()
    extras = {name: _values(outputs, output) for name, output in method.own_outputs.items()}
    masks = outputs[method.outputs[MASK].tensor] if MASK in method.outputs else None
    results, names, classes = [], manifest.outcomes, len(manifest.classes)
    of_source = method.outputs.get(SOURCE_PROBABILITY)
    two_sided = manifest.multi_label or classes == 2
    for row, report in enumerate(map(method.reported, reports)):
        source, target, before, steps, score, probability, confirmed, distance = report
        image, concepts = (pictures[row], ()) if pictures else (None, weights[row])
        view, mask = views[row] if views else None, None
        if source == target:
            status, probability, distance, concepts = Status.ALREADY_TARGET, before, 0.0, ()
            image = _pictures(preprocessing, inputs["pixels"][[row]])[0] if pictures else None
        elif score > 0:
            status = Status.FOUND if confirmed else Status.NOT_CONFIRMED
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
        seen, faint, ungrounded, maps = evidence.of(row, concepts) if evidence else ((), (), (), {})
        warnings = view.warnings + method.warnings if view else method.warnings
        for code, output in method.warning_outputs.items():
            if text := output.warns(reports[row][output.column]):
                warnings += (CodedWarning(code, text),)
        if ungrounded:
            warnings += (ungrounded_warning(ungrounded),)
        codes, texts = zip(*warnings, strict=True) if warnings else ((), ())
        results.append(
            Explanation(
                status=status,
                source=names[source := int(source)],
                target=names[target := int(target)],
                source_index=source % classes,
                target_index=target % classes,
                probability=probability,
                steps=int(steps),
                image=image,
                concepts=concepts,
                distance=distance,
                warnings=texts,
                bundle_id=bundle.id,
                extras={name: values[row] for name, values in extras.items()} if extras else {},
                mask=mask,
                box=view.box if view else None,
                method=request.method_name,
                options=request.stated.copy(),
                source_probability=source_probability,
                seen=seen,
                faint=faint,
                ungrounded=ungrounded,
                maps=maps,
                warning_codes=codes,
            )
        )
    if log.isEnabledFor(logging.DEBUG):
        for each in results:
            log.debug(f"{each.source} to {each.target}: {each.status}, {each.steps} steps")
    return results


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
    pairs: list[list[tuple[str, float]]] = [[] for _ in rows]
    for place, value in zip(places.tolist(), rows.take(places).tolist(), strict=True):
        row, index = divmod(place, len(names))
        pairs[row].append((names[index], value))
    return [tuple(sorted(each, key=lambda pair: -abs(pair[1]))) for each in pairs]


def _values(outputs: Tensors, output: Output) -> list[Any]:
    if output.type == "array":
        return [row.copy() for row in outputs[output.tensor]]
    return [*map(_PYTHON_TYPES[output.type], outputs[output.tensor][:, output.column].tolist())]
