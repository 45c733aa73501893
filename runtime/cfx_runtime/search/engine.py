"""Run one batch of searches, on checked input."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.answers.explanation import Explanation, keep_given
from cfx_runtime.answers.fields import Given
from cfx_runtime.bundle.declarations import MAPS, Option, Output
from cfx_runtime.bundle.manifest import Method
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.deadlines import Deadline, earliest, in_time, of_rows
from cfx_runtime.drivers.interface import Driver, Lap, Tensors, no_lap, row_count
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.regions import outside_padding
from cfx_runtime.inputs.views import View
from cfx_runtime.patches.patcher import Patcher
from cfx_runtime.patches.turns import ANSWERING, Batch
from cfx_runtime.search.option_values import packed
from cfx_runtime.search.options import Request
from cfx_runtime.search.results import explanations, with_changes, with_defect

_FALLBACK_ROUNDS = 6
_LOG_ODDS_PER_ROUND = 1.0

# Given the answers that are ready, by row, while the rest of a long search goes on.
Early = Callable[[dict[int, Explanation]], None]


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
        early: Early | None = None,
    ) -> list[Explanation]:
        """`inputs` holds `pixels` or `features`, for at most `chunk_rows`, and the tensors of the
        options if those differ between rows."""
        if request.method.patches:
            batch, answers = self.start_patches(request, inputs, targets, deadline, views)
            turns = Patcher(self.bundle, self.driver).turns()
            turns.join(batch)
            while turns.batches:
                turns.take()
            lap("search")
            return answers()
        method, inputs = request.method, self._completed(request, inputs, targets, views)
        located = self.features_and_maps(method, inputs) if request.maps else {}
        if located:
            inputs["features"] = located.pop("features")

        def interim(outputs: Tensors) -> None:
            assert early
            ended = outputs["running"][:, 0] == 0
            if request.search.fallback:
                ended &= _column(outputs, method.outputs["confirmed"]) != 0
            results = self._explanations(request, inputs, outputs | located, views)
            early({row: results[row] for row in np.flatnonzero(ended).tolist()})

        outputs = self.driver.search(
            method, request.search, inputs, deadline, lap, interim if early else None
        )
        if request.search.fallback and 0 in _column(outputs, method.outputs["confirmed"]).tolist():
            if early:
                interim(outputs)
            self._search_further(request, inputs, outputs, deadline)
            lap("search")
        return self._explanations(request, inputs, outputs | located, views)

    def start_patches(
        self,
        request: Request,
        inputs: Tensors,
        targets: list[int],
        deadline: Deadline,
        views: Sequence[View | None],
    ) -> tuple[Batch, Callable[[], list[Explanation]]]:
        """A batch that is ready to take turns, and what gives its answers once it has ended."""
        patcher = Patcher(self.bundle, self.driver)
        inputs = self._completed(request, inputs, targets, views)
        batch = patcher.batch(inputs, lambda: earliest(deadline))

        def answers() -> list[Explanation]:
            started, searches = time.monotonic(), batch.searches
            results = explanations(self.bundle, request, inputs, patcher.outputs(searches), views)
            changes = [search.edit.changes for search in searches]
            results = with_changes(results, changes, self.bundle.manifest.preprocessing)
            keep_given(results, self._given(request, inputs))
            for_each_row = (time.monotonic() - started) / len(results)
            self.driver.pace.record(ANSWERING, 1, time.monotonic() - for_each_row)
            return results

        return batch, answers

    def chunk_rows(self, request: Request, rows: int) -> int:
        """How many of a batch's rows to search at once. Fewer take less memory, but under a time
        limit the first chunk of `patch` would leave no step for the others."""
        shares_time = request.method.patches and request.time_limit < math.inf
        return max(1, rows) if shares_time else self.driver.max_rows

    def least_seconds(self, method: Method, rows: int) -> float:
        """What a search of so many rows is expected to take, with no step at all."""
        stages = filter(None, (method.embed, method.prepare, method.finish))
        return sum(self.driver.pace.expected(stage, rows) for stage in stages)

    def _given(self, request: Request, inputs: Tensors) -> Iterable[Given]:
        """Copies, since the caller may write its next image into the same array."""
        preprocessing, method = self.bundle.manifest.preprocessing, request.method
        regions: Iterable[Any] = repeat(None)
        for name in request.each.keys() & method.mask_inputs:
            rows = inputs[method.inputs[name].tensor]
            regions = (row.reshape(preprocessing.shape[:2]) > 0 for row in rows)
        return map(Given, map(np.ndarray.copy, inputs["pixels"]), regions, repeat(preprocessing))

    def _completed(
        self, request: Request, inputs: Tensors, targets: list[int], views: Sequence[View | None]
    ) -> Tensors:
        """With every option's tensor, and the targets."""
        inputs = _with_options(request, inputs, len(targets))
        if self.bundle.manifest.preprocessing.aspect == "pad":
            inputs |= _without_padding(request.method, inputs, views)
        _column(inputs, request.method.options["target"])[:] = targets
        return inputs

    def _explanations(
        self, request: Request, inputs: Tensors, outputs: Tensors, views: Sequence[View | None]
    ) -> list[Explanation]:
        method = request.method
        results = explanations(self.bundle, request, inputs, outputs, views)
        if method.added_column is not None:
            defects = outputs[method.outputs["point"].tensor][:, method.added_column].tolist()
            pairs = zip(results, defects, strict=True)
            results = [with_defect(result) if defect > 0.5 else result for result, defect in pairs]
        if "pixels" in inputs:
            keep_given(results, self._given(request, inputs))
        return results

    def warm_up(self, request: Request, inputs: Tensors) -> None:
        """Run every graph that the request may need, for no steps."""
        if request.method.patches:
            Patcher(self.bundle, self.driver).warm_up(inputs["pixels"])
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
            unconfirmed = met_the_rule & steps_left & (confirmed == 0)
            needed = self.least_seconds(method, int(unconfirmed.sum()))
            rows = np.flatnonzero(unconfirmed & in_time(deadline, needed))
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
