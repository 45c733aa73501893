"""An edit's graphs: x + m·(F − x), for a filling F and a mask m.

F is G(z), and in a photograph it keeps the input's own ordinary texture. It may also get a mark.
"""

import math
from dataclasses import replace

import torch

from cfx_export.graphs.values import Port, Pullback, Value, integers, op, op_with_outputs, where
from cfx_export.methods.edit.rule import MASKING, EditRule, EditSlopes, Parts, as_parts
from cfx_export.methods.edit.texture import ordinary_detail
from cfx_export.methods.edit.twin import BLIND_GAIN, LEAST_GAIN, SPARE, UNSETTLED, EditInTorch
from cfx_export.methods.ensembles import ensemble_slopes
from cfx_export.methods.latents import RECONSTRUCTION_ERROR, LatentGraphs
from cfx_export.methods.margins import margin_slopes
from cfx_export.networks.tracing import Function, trace
from cfx_export.networks.vae_gradients import DifferentiableVae
from cfx_export.search.parts import SETTING, goal_port, input_port
from cfx_export.search.plans import MethodPlan, Outcome, SearchPlan
from cfx_runtime.bundle.declarations import LOWEST, Input, Output
from cfx_training.clarity.stored import ClarityRun


class Edit:
    """Pictures are levels, so that outside the mask the sum is the input exactly."""

    def __init__(
        self, run: ClarityRun, graphs: LatentGraphs, clarity: MethodPlan, analytic: bool
    ) -> None:
        self._run, self._graphs, self._clarity = run, graphs, clarity
        follows = run.classifier is None or (not analytic and graphs.follows_the_user)
        self._twin, self._vae = EditInTorch(run, follows), DifferentiableVae(run.model)
        self._region = Input("mask", "region", graphs.image_row[1:])
        self._allowed = input_port(self._region).reshape_rows(1, *self._region.shape)
        self._original, self._detail = (Port(x, graphs.image_row) for x in ("original", "detail"))
        self._error = Port("unlikeness", (1,))

    def method(self) -> MethodPlan:
        graphs, twin, clarity = self._graphs, self._twin, self._clarity
        reconstruction, values = self._vae.decode(graphs.encoded), math.prod(graphs.image_row)
        squares = (reconstruction - graphs.levels).reshape_rows(values).reduce("SumSquare", 1)
        constants = {self._original: graphs.levels, self._error: squares / (values * 255**2)}
        if twin.photographs:
            detail = trace(Function(ordinary_detail), graphs.image_row, graphs.image_row)
            constants[self._detail] = detail(reconstruction, graphs.levels)
        if twin.marks:
            constants |= twin.marks.constants(graphs.levels, self._allowed)
        # An ensemble near chance would lead z to noise, so the filling stays the reconstruction.
        climbs = not clarity.cautions
        latent, cells, *_ = twin.sizes
        searches = {}
        for name, search in clarity.rules.items():
            rule = EditRule(
                search.rule if climbs else None, twin.follows, latent, cells, twin.slopes
            )
            searches[name] = SearchPlan(self._slopes, twin.objective, rule, search.defaults, 2)
        first = next(iter(searches))
        pulling, masking = torch.zeros(2, sum(twin.sizes))
        pulling[-1], masking[:latent], masking[-2], masking[-1] = 1, 0.5, 30, MASKING
        searches[first] = replace(searches[first], also_checked_from=(pulling, masking))
        return replace(
            clarity,
            width=sum(twin.sizes),
            constants={**clarity.constants, **constants},
            rules=searches,
            fallbacks={},
            outcome=self._outcome,
            outcome_in_torch=twin.outcome,
            inputs={"region": self._region},
            outputs={
                RECONSTRUCTION_ERROR: clarity.outputs[RECONSTRUCTION_ERROR],
                "mask": Output("array", "mask", shape=self._region.shape),
            },
            compared_with="input",
            cautions=(),
        )

    def _slopes(self, vector: Value) -> EditSlopes[Value]:
        twin, parts = self._twin, self._parts(vector)
        masking, ensemble = parts.phase < 0, self._clarity.rules["adaptive"].objective(parts.offset)
        mask, change, to_latents = self._drawn(parts)
        bar = where(masking, parts.aim, op("Min", SETTING.threshold + SPARE, twin.usual))
        margin, lead, per_level = self._margins(self._original + mask * change, bar)
        sizes = twin.cells.totals(change * change)
        shares = sizes / (sizes.sum(1) + 1e-9 * 255**2)
        gains, margin_gradient = shares * BLIND_GAIN, ensemble.score_gradient
        if twin.follows:
            gains = op("Relu", twin.cells.totals(per_level * change)) + shares * LEAST_GAIN
            margin_gradient = to_latents(per_level)
        goal = goal_port(self._graphs.size.classes)
        return EditSlopes(
            score=where(masking, margin, margin - UNSETTLED),
            score_gradient=ensemble.score_gradient,
            loss_gradient=ensemble.loss_gradient,
            parts=parts,
            ensemble=ensemble.score,
            bar=bar,
            sure=op("Min", SETTING.threshold, twin.usual),
            margin=margin,
            lead=lead,
            margin_gradient=margin_gradient,
            # Most of a photograph's first filling differs from it by rounding errors alone.
            distance_gradient=to_latents(op("Sign", op("Round", change))),
            gains=gains,
            marking=twin.marks.marking(parts.mark, goal) if twin.marks and parts.mark else None,
        )

    def _outcome(self, vector: Value) -> Outcome[Value]:
        mask, change, _ = self._drawn(self._parts(vector))
        whole = op("Round", self._original + mask * change)
        moved = abs(whole - self._original)
        if self._twin.photographs:  # Their cells are wide, and most of a filling is the input.
            mask = mask * op("Sign", moved.sum(1))
        shown = mask.reshape_rows(*self._region.shape) * input_port(self._region)
        outcome = self._graphs.pixel_outcome(whole, op("Flatten", moved) / 255)
        return replace(outcome, extras={RECONSTRUCTION_ERROR: self._error, "mask": shown})

    def _parts(self, vector: Value) -> Parts[Value]:
        sizes = self._twin.sizes
        return as_parts(op_with_outputs("Split", len(sizes), vector, integers(*sizes), axis=1))

    def _drawn(self, parts: Parts[Value]) -> tuple[Value, Value, Pullback]:
        """The mask, the filling's difference from the input within the region, and its pullback."""
        filling, pullback = self._vae.decode_with_pullback(self._graphs.start + parts.offset)
        if self._twin.photographs:
            filling = filling + self._detail
        if self._twin.marks and parts.mark:
            filling = self._twin.marks.filling(parts.mark, self._original, filling)
        if self._twin.photographs or self._twin.marks:
            filling = op("Clip", filling, 0.0, 255.0)
        region = self._allowed
        mask = self._twin.cells.mask(where(parts.phase < 0, parts.chosen, 1.0))
        return mask, (filling - self._original) * region, lambda g: pullback(g * region)

    def _margins(self, levels: Value, bar: Value) -> tuple[Value, Value, Value]:
        """The classifier's margin, its lead, and the gradient of its log-odds for each level."""
        graphs, size = self._graphs, self._graphs.size
        if (classifier := self._run.classifier) is None:
            latents, to_levels = self._vae.encode_with_pullback(levels)
            members = graphs.ensemble.with_pullback(latents)
            slopes = ensemble_slopes(*members, goal_port(size.classes), size.members, False, bar)
            lead = slopes.score + bar
            return op("Min", slopes.score, lead), lead, to_levels(slopes.score_gradient)
        boundary, model = classifier.decision.boundary(size.classes), graphs.user_model
        logits, pullback = (
            graphs.user_logits_with_pullback(levels / 255)
            if self._twin.follows
            else (model(levels / 255), lambda gradient: gradient)
        )
        slopes = margin_slopes(logits, pullback, boundary, bar)
        lead = margin_slopes(logits, pullback, boundary, bar * 0 + LOWEST).score
        return slopes.score, lead, slopes.score_gradient / 255
