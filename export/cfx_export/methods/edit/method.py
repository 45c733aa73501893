"""An edit's graphs: x + m·(F − x), for a filling F and a mask m.

F is G(z), and in a photograph it keeps the input's own ordinary texture.
"""

import math
from dataclasses import replace

import torch

from cfx_export.graphs.values import Port, Pullback, Value, integers, op, op_with_outputs, where
from cfx_export.methods.clarity.ensembles import ensemble_gradients
from cfx_export.methods.clarity.latents import RECONSTRUCTION_ERROR, LatentGraphs
from cfx_export.methods.edit.reference import EditInTorch
from cfx_export.methods.edit.rule import MASKING, EditGradients, EditRule, Parts
from cfx_export.methods.edit.setup import BLIND_GAIN, LEAST_GAIN, SPARE, UNSETTLED, Setup
from cfx_export.methods.edit.texture import ordinary_detail
from cfx_export.methods.margins import margin_gradients
from cfx_export.networks.tracing import Function, trace
from cfx_export.networks.vae_gradients import DifferentiableVae
from cfx_export.search.parts import SETTING, goal_port, input_port
from cfx_export.search.plans import MethodPlan, Outcome, SearchPlan
from cfx_runtime.bundle.declarations import LOWEST, Input, Output
from cfx_runtime.warning_codes import NEAR_CHANCE
from cfx_training.clarity.stored import ClarityRun

# The edits of a batch end at very different steps. With pictures of more values than this, the
# steps of those that have ended cost the CPU more than a batch saves.
_MOST_VALUES_FOR_A_BATCH = 8192


class Edit:
    """Pictures are levels, so that outside the mask the sum is the input exactly."""

    def __init__(
        self, run: ClarityRun, graphs: LatentGraphs, clarity: MethodPlan, analytic: bool
    ) -> None:
        self._run, self._graphs, self._clarity = run, graphs, clarity
        follows = run.classifier is None or (not analytic and graphs.follows_the_user)
        self._setup, self._vae = Setup(run, follows), DifferentiableVae(run.model)
        self._region = Input("mask", "region", graphs.image_row[1:])
        self._allowed = input_port(self._region).reshape_rows(1, *self._region.shape)
        self._original, self._detail = (Port(x, graphs.image_row) for x in ("original", "detail"))
        self._error = Port("reconstruction_mse", (1,))

    def method(self) -> MethodPlan:
        graphs, setup, clarity = self._graphs, self._setup, self._clarity
        reconstruction, values = self._vae.decode(graphs.encoded), math.prod(graphs.image_row)
        squares = (reconstruction - graphs.levels).reshape_rows(values).reduce("SumSquare", 1)
        constants = {self._original: graphs.levels, self._error: squares / (values * 255**2)}
        if setup.photographs:
            detail = trace(Function(ordinary_detail), graphs.image_row, graphs.image_row)
            constants[self._detail] = detail(reconstruction, graphs.levels)
        # An ensemble near chance would lead z to noise, so the filling stays the reconstruction.
        climbs = all(warning.code != NEAR_CHANCE.code for warning in clarity.warnings)
        latent, cells, *_ = setup.sizes
        searches, reference = {}, EditInTorch(self._run, setup)
        objectives = self._gradients, reference.gradients
        is_large = values > _MOST_VALUES_FOR_A_BATCH
        for name, search in clarity.rules.items():
            rule = EditRule(search.rule if climbs else None, setup.follows, latent, cells)
            searches[name] = SearchPlan(*objectives, rule, search.defaults, 2, row_by_row=is_large)
        first = next(iter(searches))
        nearing, masking = torch.zeros(2, sum(setup.sizes))
        nearing[-1], masking[:latent], masking[-2], masking[-1] = 1, 0.5, 30, MASKING
        searches[first] = replace(searches[first], also_checked_from=(nearing, masking))
        return replace(
            clarity,
            width=sum(setup.sizes),
            constants={**clarity.constants, **constants},
            rules=searches,
            fallbacks={},
            outcome=self._outcome,
            outcome_in_torch=reference.outcome,
            inputs={"region": self._region},
            outputs={
                RECONSTRUCTION_ERROR: clarity.outputs[RECONSTRUCTION_ERROR],
                "mask": Output("array", "mask", shape=self._region.shape),
            },
            compared_with="input",
            # With no classifier of the user's, it is the ensemble that an edit explains.
            warnings=clarity.warnings if self._run.classifier is None else (),
        )

    def _gradients(self, vector: Value) -> EditGradients[Value]:
        setup, parts = self._setup, self._parts(vector)
        masking, ensemble = parts.phase < 0, self._clarity.rules["adaptive"].objective(parts.offset)
        mask, change, to_latents = self._drawn(parts)
        bar = where(masking, parts.aim, op("Min", SETTING.threshold + SPARE, setup.usual))
        margin, lead, per_level = self._margins(self._original + mask * change, bar)
        sizes = setup.cells.totals(change * change)
        shares = sizes / (sizes.sum(1) + 1e-9 * 255**2)
        gains, margin_gradient = shares * BLIND_GAIN, ensemble.score_gradient
        if setup.follows:
            gains = op("Relu", setup.cells.totals(per_level * change)) + shares * LEAST_GAIN
            margin_gradient = to_latents(per_level)
        return EditGradients(
            score=where(masking, margin, margin - UNSETTLED),
            score_gradient=ensemble.score_gradient,
            loss_gradient=ensemble.loss_gradient,
            parts=parts,
            ensemble=ensemble.score,
            bar=bar,
            sure=op("Min", SETTING.threshold, setup.usual),
            margin=margin,
            lead=lead,
            margin_gradient=margin_gradient,
            # Most of a photograph's first filling differs from it by rounding errors alone.
            distance_gradient=to_latents(op("Sign", op("Round", change))),
            gains=gains,
        )

    def _outcome(self, vector: Value) -> Outcome[Value]:
        mask, change, _ = self._drawn(self._parts(vector))
        whole = op("Round", self._original + mask * change)
        moved = abs(whole - self._original)
        if self._setup.photographs:  # Their cells are wide, and most of a filling is the input.
            mask = mask * op("Sign", moved.sum(1))
        shown = mask.reshape_rows(*self._region.shape) * input_port(self._region)
        outcome = self._graphs.pixel_outcome(whole, op("Flatten", moved) / 255)
        return replace(outcome, extras={RECONSTRUCTION_ERROR: self._error, "mask": shown})

    def _parts(self, vector: Value) -> Parts[Value]:
        sizes = self._setup.sizes
        return Parts(*op_with_outputs("Split", len(sizes), vector, integers(*sizes), axis=1))

    def _drawn(self, parts: Parts[Value]) -> tuple[Value, Value, Pullback]:
        """The mask, the filling's difference from the input within the region, and its pullback."""
        filling, pullback = self._vae.decode_with_pullback(self._graphs.start + parts.offset)
        if self._setup.photographs:
            filling = op("Clip", filling + self._detail, 0.0, 255.0)
        region = self._allowed
        mask = self._setup.cells.mask(where(parts.phase < 0, parts.chosen, 1.0))
        return mask, (filling - self._original) * region, lambda g: pullback(g * region)

    def _margins(self, levels: Value, bar: Value) -> tuple[Value, Value, Value]:
        """The classifier's margin, its lead, and the gradient of its log-odds for each level."""
        graphs, size = self._graphs, self._graphs.size
        if (classifier := self._run.classifier) is None:
            latents, to_levels = self._vae.encode_with_pullback(levels)
            members = graphs.ensemble.with_pullback(latents)
            found = ensemble_gradients(*members, goal_port(size.classes), size.members, False, bar)
            lead = found.score + bar
            return op("Min", found.score, lead), lead, to_levels(found.score_gradient)
        boundary, model = classifier.decision.boundary(size.classes), graphs.user_model
        logits, pullback = (
            graphs.user_logits_with_pullback(levels / 255)
            if self._setup.follows
            else (model(levels / 255), lambda gradient: gradient)
        )
        gradients = margin_gradients(logits, pullback, boundary, bar)
        lead = margin_gradients(logits, pullback, boundary, bar * 0 + LOWEST).score
        return gradients.score, lead, gradients.score_gradient / 255
