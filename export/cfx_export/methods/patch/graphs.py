"""The classifier as two graphs: one predicts, and the other also attributes."""

import logging
import math
from collections.abc import Sequence

import torch

from cfx_export.errors import ExportError
from cfx_export.graphs.values import Port, Value, integers, op
from cfx_export.methods.margins import prediction_value
from cfx_export.methods.patch.reference import attribution_in_torch
from cfx_export.methods.pictures import pixel_port, unit_value
from cfx_export.networks.imported import Network
from cfx_export.networks.ood_score import ood_score
from cfx_export.networks.tracing import Function, trace
from cfx_export.search.parts import goal_port
from cfx_runtime.bundle.declarations import LOWEST, OOD_SCORE
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.patches.model_calls import ATTRIBUTIONS, FEATURES, PREDICTION
from cfx_runtime.similarity.index import SUMMARY
from cfx_training.patches.stored import Model, Patches
from cfx_training.user_model.onnx_graphs.editing import row_shape
from cfx_training.user_model.onnx_graphs.positions import (
    FeatureMap,
    by_fineness,
    feature_maps,
    with_summary,
)

log = logging.getLogger(__name__)


class PatchGraphs:
    """`maps` are the fine and the coarse one. Without a gradient there are none.

    `described` are the maps whose features tell one pattern from another, if the model has any.
    `exact` gives what `top` turns into logits, and the summary. `smooth` is it without rounding.
    """

    def __init__(
        self,
        model: Model,
        patches: Patches,
        preprocessing: Preprocessing,
        classes: int,
        with_gradient: bool,
    ) -> None:
        shape = preprocessing.shape
        self.boundary, bottom = (
            model.decision.boundary(classes, model.is_rounded),
            model.bottom.onnx,
        )
        summarised, pictures = (
            with_summary(bottom.model, patches.summarised),
            pixel_port("pixels", shape, preprocessing.bits),
        )
        names, rounds = (
            [x.name for x in summarised.graph.output],
            bottom.dequantised is not bottom.model,
        )
        # Where the model rounds, gradients come from a second pass, without that.
        self.smooth = Network(bottom.dequantised if rounds else summarised)
        self.exact = Network(summarised) if rounds else self.smooth
        unit = unit_value(pictures)
        self._tensors, self._to_inner = self.smooth.with_inner_pullback(unit)
        output, summary = self.exact.outputs(unit) if rounds else (self._tensors[x] for x in names)
        self.top, self._output = (
            trace(Function(model.logits), bottom.output_row),
            self._tensors[names[0]],
        )
        logits = self.top(output)
        self.prediction = said = prediction_value(logits, self.boundary)
        ports = (Port(name, (1 if name == OOD_SCORE else classes,)) for name in PREDICTION)
        values = said.probabilities, logits, said.scores, ood_score(patches.distribution, summary)
        self.predict = dict(zip(ports, values, strict=True))
        self.predict[Port(SUMMARY, row_shape(summarised.graph.output[1]))] = summary
        height, width, channels = shape
        pixels = FeatureMap(
            summarised.graph.input[0].name, True, channels, height * width, shape[:2], 0
        )
        maps = feature_maps(bottom.model, height, width) or [pixels]
        self.maps = self._usable(model, maps, shape) if with_gradient else ()
        self.attribute = self.predict | {
            Port(name, each.grid): self._attribution(each)
            for name, each in zip(ATTRIBUTIONS, self.maps, strict=False)
        }
        self.described: tuple[FeatureMap, ...] = ()
        if self.maps and pixels not in maps:
            halfway = sum(each.depth for each in self.maps) / 2
            self.described = self.maps[0], min(maps, key=lambda each: abs(each.depth - halfway))
        for name, each in zip(FEATURES, self.described, strict=False):
            self.attribute[Port(name, (each.channels, *each.grid))] = self._features(each)

    def _features(self, at: FeatureMap) -> Value:
        tensor = self._tensors[at.tensor].to_float()
        if at.channels_first:
            tensor = tensor.reshape_rows(at.channels, at.places)
        else:
            tensor = tensor.reshape_rows(at.places, at.channels).transpose(0, 2, 1)
        if at.places > math.prod(at.grid):
            tensor = op("Slice", tensor, *map(integers, (*at.span, 2)))
        return tensor.reshape_rows(at.channels, *at.grid)

    def _usable(
        self, model: Model, maps: Sequence[FeatureMap], shape: tuple[int, int, int]
    ) -> tuple[FeatureMap, ...]:
        """The backward pass stops at the fine map, so what comes before it needs no gradient."""
        last, fine_maps = self._last_heard(model, maps, shape), by_fineness(maps, *shape[:2])
        if last != maps[-1]:  # The class token may have gathered all that it needs by halfway.
            heard = (each for each in fine_maps if each.depth <= last.depth)
            fine_maps = sorted(heard, key=lambda each: each.depth > last.depth / 2)
        for fine in fine_maps:
            try:
                self._gradient(fine)
            except ExportError as error:
                cause = error
            else:
                return fine, fine if last.mixed else last
        log.warning(f"{cause}; patch will find its places by hiding each in turn, which is slower")
        return ()

    def _last_heard(
        self, model: Model, maps: Sequence[FeatureMap], shape: tuple[int, int, int]
    ) -> FeatureMap:
        """A head that takes a class token hears nothing of the patches after the last attention."""
        if maps[-1].places == math.prod(maps[-1].grid):
            return maps[-1]
        noise = torch.rand(1, shape[2], *shape[:2], generator=torch.Generator().manual_seed(0))
        goal = torch.eye(1, len(self.boundary.offsets))
        for each in reversed(maps):
            try:
                self._gradient(each)
            except ExportError:  # Then no earlier one has a gradient, which `_usable` reports.
                return each
            if attribution_in_torch(model, noise, goal, each).any():
                return each
        return maps[-1]

    def _gradient(self, at: FeatureMap) -> Value:
        """Of the log-odds of the goal."""
        logits, to_output = self.top.with_pullback(self._output)
        climb: Value = goal_port(len(self.boundary.offsets))
        if not self.boundary.multi_label:
            climb -= op("Softmax", logits + climb * LOWEST, axis=-1)
        return self._to_inner(to_output(climb), at.tensor)

    def _attribution(self, at: FeatureMap) -> Value:
        """Σ over channels of (a − ā)·g, for activations a and their gradient g: [N, rows, columns].

        To first order, that is what is lost if a place becomes like the picture's average.
        """
        shape = (at.channels, at.places) if at.channels_first else (at.places, at.channels)
        a, g = (x.reshape_rows(*shape) for x in (self._tensors[at.tensor], self._gradient(at)))
        channels, places = (1, 2) if at.channels_first else (2, 1)
        summed = ((a - a.reduce("Mean", places)) * g).sum(channels, keep=False)
        if at.places > math.prod(at.grid):
            summed = op("Slice", summed, *map(integers, (*at.span, 1)))
        return summed.reshape_rows(*at.grid)
