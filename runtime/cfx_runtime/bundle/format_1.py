"""Lift a manifest of format 1, whose columns were fixed, into today's description."""

import math
from dataclasses import asdict, replace
from typing import Any

from cfx_runtime.bundle.declarations import (
    REPORTED,
    STANDARD_OPTIONS,
    Output,
    concept_inputs,
)
from cfx_runtime.warning_codes import POOR_RECONSTRUCTION, ensemble_warnings

NOT_GROUNDED = (
    "a run of format 1 gives no grounded answers and no maps; to get them, repeat cfx-train "
    "countex with --reuse and that run, and export the new one"
)
_SETTINGS = ("target", "max_steps", "confidence", "radius", "learning_rate", "distance_weight")
_REPORT = (
    *("source_index", "target_index", "probability_before", "reconstruction_error"),
    *("steps", "score", "probability", "confirmed", "distance"),
)


def lifted(manifest: dict[str, Any]) -> dict[str, Any]:
    fields = dict(manifest)
    limit = fields.pop("reconstruction_limit", None)
    size = math.prod(fields["preprocessing"][side] for side in ("height", "width", "channels"))
    classes = fields.get("classes")  # If they are damaged, the parser says so afterwards.
    count = len(classes) if isinstance(classes, list) else 0
    cautions = [x.message for x in ensemble_warnings(fields.get("quality", {}), count or 1)]
    methods = {}
    for name, method in fields["methods"].items():
        rules = method["rules"]
        if method["answer"] != "image":
            methods[name] = _method(method, limit)
        elif any(rule["state"]["vector"]["width"] == size for rule in rules.values()):
            methods[name] = _method(method, None) | {"compared_with": "input"}  # It moves pixels.
        elif "adaptive" in rules:  # Of the searches in z, only those that follow the ensemble.
            methods[name] = _method(method, limit) | {"cautions": cautions}
        else:
            methods[name] = _method(method, limit)
    return fields | {"methods": methods}


def _method(method: dict[str, Any], limit: float | None) -> dict[str, Any]:
    options = {
        name: replace(STANDARD_OPTIONS[name], tensor="settings", column=column)
        for column, name in enumerate(_SETTINGS)
    }
    outputs = {name: Output(kind, "report", _REPORT.index(name)) for name, kind in REPORTED.items()}
    outputs |= {name: Output("array", name) for name in ("answer", "point")}
    if limit is not None:
        column = _REPORT.index("reconstruction_error")
        outputs[_REPORT[column]] = Output(
            "number", "report", column, (), limit, POOR_RECONSTRUCTION.message
        )
    inputs = concept_inputs(len(method["concepts"])) if method.get("concepts") else {}
    groups: dict[str, dict[str, Any]] = {"inputs": inputs, "options": options, "outputs": outputs}
    return method | {
        group: {name: asdict(item) for name, item in items.items()}
        for group, items in groups.items()
    }
