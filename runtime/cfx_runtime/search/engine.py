"""Run one batch of searches, on checked input."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation, keep_given
from cfx_runtime.answers.figures import Given
from cfx_runtime.bundle.declarations import MAPS, Option, Output
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.deadlines import Deadline, in_time, of_rows
from cfx_runtime.drivers.protocol import Driver, Lap, Tensors, no_lap, row_count
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.regions import outside_padding
from cfx_runtime.inputs.views import View
from cfx_runtime.patches.running import Patcher
from cfx_runtime.search.changes import with_changes, with_defect
from cfx_runtime.search.options import Request
from cfx_runtime.search.results import explanations
from cfx_runtime.search.values import packed

_FALLBACK_ROUNDS = 6
_LOG_ODDS_PER_ROUND = 1.0


@dataclass(frozen=True)
class Engine:
    """A bundle on a device. The explainer, the server and the benchmark search through it."""

    bundle: Bundle
    driver: Driver

    def search(
        self,
        request: Request,
        inputs: Tensors,
        targets: list[int],
        deadline: Deadline,
        lap: Lap = no_lap,
        views: Sequence[View | None] = (),
    ) -> list[Explanation]:
        """`inputs` holds `pixels` or `features`, for at most the driver's `max_rows`, and the
        tensors of the options if those differ between rows."""
        results = self._answers(request, inputs, targets, deadline, lap, views)
        if "pixels" in inputs:
            keep_given(results, self._given(request, inputs))
        return results

    def _given(self, request: Request, inputs: Tensors) -> Iterable[Given]:
        """Copies, since the caller may write its next image into the same array."""
        preprocessing, method = self.bundle.manifest.preprocessing, request.method
        regions: Iterable[Any] = repeat(None)
        for name in request.each.keys() & method.mask_inputs:
            rows = inputs[method.inputs[name].tensor]
            regions = (row.reshape(preprocessing.shape[:2]) > 0 for row in rows)
        return map(Given, map(np.ndarray.copy, inputs["pixels"]), regions, repeat(preprocessing))

    def _answers(
        self,
        request: Request,
        inputs: Tensors,
        targets: list[int],
        deadline: Deadline,
        lap: Lap,
        views: Sequence[View | None],
    ) -> list[Explanation]:
        method = request.method
        inputs = _with_options(request, inputs, len(targets))
        if self.bundle.manifest.preprocessing.aspect == "pad":
            inputs |= _without_padding(method, inputs, views)
        target, confirmed = method.options["target"], method.outputs["confirmed"]
        inputs[target.tensor][:, target.column] = targets
        if method.patches:
            outputs, changes = Patcher(self.bundle, self.driver).search(inputs, deadline)
            lap("search")
            results = explanations(self.bundle, request, inputs, outputs, views)
            return with_changes(results, changes, self.bundle.manifest.preprocessing)
        located = self.features_and_maps(method, inputs) if request.maps else {}
        if located:
            inputs["features"] = located.pop("features")
        outputs = self.driver.search(method, request.search, inputs, deadline, lap)
        if request.search.fallback and 0 in outputs[confirmed.tensor][:, confirmed.column].tolist():
            self._search_further(request, inputs, outputs, deadline)
            lap("search")
        results = explanations(self.bundle, request, inputs, outputs | located, views)
        if method.added_column is None:
            return results
        defects = outputs[method.outputs["point"].tensor][:, method.added_column].tolist()
        return [with_defect(x) if n > 0.5 else x for x, n in zip(results, defects, strict=True)]

    def warm_up(self, request: Request, inputs: Tensors) -> None:
        """Run every graph that the request may need, for no steps."""
        if request.method.patches:
            Patcher(self.bundle, self.driver).warm_up(inputs["pixels"][0])
            return
        inputs = {
            name: row.repeat(row_count(inputs), 0) for name, row in request.row.items()
        } | inputs
        _column(inputs, request.method.options["max_steps"])[:] = 0
        if request.maps and "pixels" in inputs:
            self.features_and_maps(request.method, inputs)
        fallback = request.method.fallbacks.get(request.search.fallback or "")
        for search in filter(None, (request.search, fallback)):
            # A longer search, or one with a time limit, may take other graphs than a short one.
            self.driver.search(request.method, search, inputs, math.inf)
            self.driver.search(request.method, search, inputs, math.inf, lambda part: None)

    def features_and_maps(self, method: Method, inputs: Tensors) -> Tensors:
        """From one pass through f_bottom. There is a map of each concept, on the features' grid."""
        assert method.embed
        assert method.locate
        if "pixels" not in inputs:
            raise InputError("a map covers an image, so maps cannot go with features")
        graphs, pixels = (method.embed, method.locate), {"pixels": inputs["pixels"]}
        return self.driver.forward_all(graphs, pixels, ("features", MAPS))

    def _search_further(
        self, request: Request, inputs: Tensors, outputs: Tensors, deadline: Deadline
    ) -> None:
        """Go on from answers that the classifier did not confirm, asking for more each round."""
        method, outputs["running"] = request.method, outputs["running"].copy()
        fallback = method.fallbacks[request.search.fallback or ""]
        defaults, point = packed(method, fallback.defaults), outputs[method.outputs["point"].tensor]
        source, target, steps, score, confirmed = (
            _column(outputs, method.outputs[name])
            for name in ("source_index", "target_index", "steps", "score", "confirmed")
        )
        met_the_rule = (score > 0) & (source != target)
        for round_number in range(1, _FALLBACK_ROUNDS + 1):
            steps_left = steps < _column(inputs, method.options["max_steps"])
            rows = (met_the_rule & steps_left & (confirmed == 0) & in_time(deadline)).nonzero()[0]
            if not len(rows):
                return
            resumed = {name: tensor[rows] for name, tensor in inputs.items()}
            resumed |= {"vector": point[rows], "best": point[rows], "steps": steps[rows, None]}
            for name in fallback.defaults:
                _column(resumed, method.options[name])[:] = _column(defaults, method.options[name])
            _column(resumed, method.options["confidence"])[:] += round_number * _LOG_ODDS_PER_ROUND
            further = self.driver.search(method, fallback, resumed, of_rows(deadline, rows))
            _column(further, method.outputs["score"])[:] = score[rows]  # The first rule stays met.
            for name, tensor in further.items():
                outputs[name][rows] = tensor


def _with_options(request: Request, inputs: Tensors, rows: int) -> Tensors:
    """Only the targets' tensor is ever written to, so a single row shares the others."""
    written = request.method.options["target"].tensor
    names = request.row if rows > 1 else (written,)
    return request.row | {name: request.row[name].repeat(rows, 0) for name in names} | inputs


def _without_padding(method: Method, inputs: Tensors, views: Sequence[View | None]) -> Tensors:
    """The masks of what may change. No image could give the model other padding."""
    shown = [outside_padding(view) for view in views if view]
    tensors = {method.inputs[name].tensor for name in method.mask_inputs}
    return {tensor: inputs[tensor] * shown for tensor in tensors if shown}


def _column(tensors: Tensors, declared: Option | Output) -> NDArray[Any]:
    return tensors[declared.tensor][:, declared.column]
