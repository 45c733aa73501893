"""Turn the tensors of finished searches into explanations."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from cfx_runtime.answers.evidence import add_evidence
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.kinds import KINDS
from cfx_runtime.answers.pictures import in_own_frame
from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.declarations import MASK, SEEN, SOURCE_PROBABILITY, Output
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.protocol import Tensors
from cfx_runtime.inputs.views import View
from cfx_runtime.search.options import Request

log = logging.getLogger(__name__)

_DEFAULTS = vars(Explanation(Status.FOUND))
_PYTHON_TYPES = {"count": int, "flag": bool, "number": float}


def explanations(
    bundle: Bundle,
    request: Request,
    inputs: Tensors,
    outputs: Tensors,
    views: Sequence[View | None],
) -> list[Explanation]:
    method = request.method
    manifest, kind, limit = bundle.manifest, KINDS[method.answer], method.options["max_steps"]
    answers = kind.received(manifest, method, outputs[method.outputs["answer"].tensor])
    reports = outputs[method.outputs["score"].tensor].tolist()
    extras = {name: _values(outputs, output) for name, output in method.own_outputs.items()}
    masks = outputs[method.outputs[MASK].tensor] if MASK in method.outputs else None
    results, names, classes = [], manifest.outcomes, len(manifest.classes)
    of_source = method.outputs.get(SOURCE_PROBABILITY)
    two_sided = manifest.multi_label or classes == 2
    for row, report in enumerate(map(method.reported, reports)):
        source, target, before, steps, score, probability, confirmed, distance = report
        answer, view, mask = answers[row], views[row] if views else None, None
        warnings = view.warnings + method.cautions if view else method.cautions
        for output in method.warnings:
            warnings += output.warns(reports[row][output.column])
        if source == target:
            status, probability, distance = Status.ALREADY_TARGET, before, 0.0
            answer = kind.unchanged(manifest, inputs, row)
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
        if masks is not None:
            mask = np.pad(masks[row] * (source != target), manifest.preprocessing.borders)
            answer = in_own_frame(manifest.preprocessing, answer, view)
        # A frozen dataclass sets its fields one by one, which is slow for a large batch.
        results.append(result := object.__new__(Explanation))
        vars(result).update(
            _DEFAULTS,
            status=status,
            source=names[source := int(source)],
            target=names[target := int(target)],
            source_index=source % classes,
            target_index=target % classes,
            probability=probability,
            steps=int(steps),
            distance=distance,
            warnings=warnings,
            bundle_id=bundle.id,
            extras={name: values[row] for name, values in extras.items()} if extras else {},
            mask=mask,
            maps={},
            box=view.box if view else None,
            method=request.method_name,
            options=request.stated.copy(),
            source_probability=source_probability,
        )
        vars(result)[kind.field] = answer
    if SEEN in method.outputs:
        add_evidence(results, manifest, method, outputs)
    if log.isEnabledFor(logging.DEBUG):
        for each in results:
            log.debug(f"{each.source} to {each.target}: {each.status}, {each.steps} steps")
    return results


def _numbers(outputs: Tensors, output: Output) -> list[float]:
    numbers: list[float] = outputs[output.tensor][:, output.column].tolist()
    return numbers


def _values(outputs: Tensors, output: Output) -> list[Any]:
    if output.type == "array":
        return [row.copy() for row in outputs[output.tensor]]
    return [*map(_PYTHON_TYPES[output.type], _numbers(outputs, output))]
