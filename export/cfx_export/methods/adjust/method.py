"""The method `adjust`. Its vector is the amount of each control."""

import logging

import numpy as np
import torch

from cfx_export.errors import ExportError
from cfx_export.graphs.forms import Either
from cfx_export.graphs.values import Constant, Port, Pullback, Value, one_hot, op, where
from cfx_export.methods.adjust.control_graphs import Picture
from cfx_export.methods.adjust.reference import AdjustInTorch
from cfx_export.methods.adjust.rule import WithinRoom
from cfx_export.methods.margins import margin_gradients, prediction_value
from cfx_export.methods.patch.graphs import PatchGraphs
from cfx_export.methods.pictures import pixel_port, pixel_value
from cfx_export.networks.ood_score import ood_score
from cfx_export.search.parts import SETTING, Gradients, input_port
from cfx_export.search.plans import Choices, Defaults, MethodPlan, Outcome, SearchPlan
from cfx_runtime.bundle.declarations import OOD_SCORE, Input, Output, concept_inputs
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.warning_codes import NO_TARGET_MEASURES, OUT_OF_DISTRIBUTION
from cfx_training.patches.stored import Model, Patches

log = logging.getLogger(__name__)

# The radius lets no control more than double or halve its measure.
_DEFAULTS: Defaults = {"confidence": None, "max_steps": 8, "radius": 0.7}
# Such a step costs a prediction for each control.
_STEPS_BY_DIFFERENCES = 4
_OOD_SCORE, _NO_MEASURES = Port(OOD_SCORE, (1,)), Port(NO_TARGET_MEASURES.code, (1,))


class Adjust:
    """It applies the networks of `graphs`, so a bundle holds their weights once."""

    def __init__(
        self,
        model: Model,
        patches: Patches,
        graphs: PatchGraphs,
        preprocessing: Preprocessing,
        choices: Choices,
    ) -> None:
        self._model, self._patches, self._graphs = model, patches, graphs
        self._preprocessing = preprocessing
        self._region = Input("mask", "region", preprocessing.shape[:2])
        self._picture = Picture(preprocessing, input_port(self._region))
        self._width = len(self._picture.controls)
        self._inputs = concept_inputs(self._width)
        # How far each control may go, and which way. `prepare` makes it.
        self._room = Port("room", (self._width,))
        self._rounds = model.bottom.is_rounded or model.is_rounded
        self._has_gradient = choices.gradient != "analytic" and self._can_differentiate()

    def method(self) -> MethodPlan:
        preprocessing, boundary = self._preprocessing, self._graphs.boundary
        medians = torch.from_numpy(self._patches.measures.medians.copy())
        reference = AdjustInTorch(
            self._model, boundary, medians, preprocessing.white, self._has_gradient, self._rounds
        )
        search = SearchPlan(
            self._by_gradient if self._has_gradient else self._by_differences,
            reference.objective,
            WithinRoom(self._room, reference.room),
            _DEFAULTS if self._has_gradient else _DEFAULTS | {"max_steps": _STEPS_BY_DIFFERENCES},
            steps_per_call=1,
            row_by_row=True,
            gradient_checked_at=torch.linspace(-0.1, 0.15, self._width),
        )
        # This is the given picture. Spelt as the search's first, it lets ONNX Runtime classify
        # it once where one graph holds both.
        at_zero, _ = self._picture.levels(Constant(np.zeros((1, self._width), np.float32)))
        given = Either(self._picture.unit, one_row=at_zero / self._picture.highest)
        logits, summary = self._classified(given)
        return MethodPlan(
            kind="image",
            width=self._width,
            prediction=prediction_value(logits, boundary),
            constants={_OOD_SCORE: ood_score(self._patches.distribution, summary)},
            rules={"sparse": search},
            answer=pixel_port("answer", preprocessing.shape, preprocessing.bits),
            outcome=self._outcome,
            prediction_in_torch=reference.prediction,
            outcome_in_torch=reference.outcome,
            controls=self._picture.controls,
            inputs=self._inputs | {"region": self._region},
            outputs={
                _OOD_SCORE.name: Output("number", "", limit=1, warning=OUT_OF_DISTRIBUTION.message),
                _NO_MEASURES.name: Output("flag", "", limit=0, warning=NO_TARGET_MEASURES.message),
            },
            for_target=self._for_target,
            rounds=self._rounds,
        )

    def _for_target(self, source: Value, target: Value) -> dict[Port, Value]:
        """A control may move its measure toward the target's training median, and no further."""
        measures = self._patches.measures
        chosen = one_hot(target, len(measures.counts))
        is_known = chosen @ (measures.counts[:, None] > 0).astype(np.float32)
        gaps = chosen @ np.nan_to_num(measures.medians) - self._picture.measures()
        gaps = op("Max", op("Min", gaps, SETTING.radius), -SETTING.radius)
        room = gaps * is_known * input_port(self._inputs["concepts"])
        return {self._room: room, _NO_MEASURES: 1 - is_known}

    def _classified(self, unit: Value) -> tuple[Value, Value]:
        """The logits and the summary, from the same nodes that a gradient would make."""
        if self._graphs.exact is self._graphs.smooth:
            output, summary = (x for x, _ in self._graphs.exact.outputs_with_pullbacks(unit))
        else:
            output, summary = self._graphs.exact.outputs(unit)
        return self._graphs.top(output), summary

    def _logits(self, amounts: Value) -> tuple[Value, Pullback]:
        """Of the picture as the user would receive it. Only the gradient goes without rounding."""
        levels, to_amounts = self._picture.levels(amounts)
        unit = levels / self._picture.highest
        output, to_unit = self._graphs.smooth.with_pullback(unit)
        logits, to_output = self._graphs.top.with_pullback(output)
        if self._rounds:
            logits, _ = self._classified(unit)
        return logits, lambda gradient: to_amounts(to_unit(to_output(gradient)))

    def _can_differentiate(self) -> bool:
        try:
            self._by_gradient(self._room)
        except ExportError as error:
            log.warning(f"{error}; adjust will try each control in turn, which is slower")
            return False
        return True

    def _by_gradient(self, amounts: Value) -> Gradients[Value]:
        return margin_gradients(*self._logits(amounts), self._graphs.boundary)

    def _by_differences(self, amounts: Value) -> Gradients[Value]:
        """Each control goes to the further end of its room. A short step would miss the jumps of
        a model that has no gradient."""
        here = self._score(amounts)
        steps = where(abs(self._room - amounts) > abs(amounts), self._room, 0.0) - amounts
        rows = np.eye(self._width, dtype=np.float32)
        there = op("Concat", *(self._score(amounts + steps * row) for row in rows), axis=1)
        slopes = where(abs(steps) > 0, (there - here) / steps, 0.0)
        return Gradients(here, slopes, -slopes)

    def _score(self, amounts: Value) -> Value:
        levels, _ = self._picture.levels(amounts)
        logits, _ = self._classified(levels / self._picture.highest)
        return margin_gradients(logits, lambda unused: unused, self._graphs.boundary).score

    def _outcome(self, amounts: Value) -> Outcome[Value]:
        levels, _ = self._picture.levels(amounts)
        logits, _ = self._classified(levels / self._picture.highest)
        return Outcome(
            pixel_value(levels, self._preprocessing.shape, self._preprocessing.bits),
            prediction_value(logits, self._graphs.boundary),
            abs(amounts).sum(1),
            {port.name: port for port in (_OOD_SCORE, _NO_MEASURES)},
        )
