"""An edit in PyTorch, with gradients from autograd: the parity check compares with it."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cfx_export.methods.clarity.ensembles import ensemble_loss_and_score
from cfx_export.methods.clarity.latents import LatentsInTorch
from cfx_export.methods.edit.rule import EditGradients, Parts
from cfx_export.methods.edit.setup import BLIND_GAIN, LEAST_GAIN, SPARE, UNSETTLED, Setup
from cfx_export.methods.edit.texture import filling_in_torch
from cfx_export.methods.margins import loss_and_margin
from cfx_export.search.parts import Settings
from cfx_export.search.plans import Outcome
from cfx_runtime.bundle.declarations import LOWEST
from cfx_training.clarity.stored import ClarityRun
from cfx_training.pixels import to_pixels, to_unit


class EditInTorch:
    def __init__(self, run: ClarityRun, setup: Setup) -> None:
        self._run, self._latents, self._setup = run, LatentsInTorch(run), setup

    def gradients(
        self, pixels: Tensor, settings: Settings[Tensor]
    ) -> Callable[[Tensor], EditGradients[Tensor]]:
        run, setup = self._run, self._setup
        start, original = self._latents.encode(pixels), to_unit(pixels)

        def gradient(value: Tensor, of: Tensor) -> Tensor:
            return torch.autograd.grad(value.sum(), of, retain_graph=True)[0]

        @torch.enable_grad()
        def at(vector: Tensor) -> EditGradients[Tensor]:
            parts = Parts(*vector.detach().split(setup.sizes, 1))
            z, masking = parts.offset.clone().requires_grad_(), parts.phase < 0
            logits = run.model.ensemble(start + z)
            loss, ensemble = ensemble_loss_and_score(logits, settings, run.multi_label)
            loss = loss + settings.distance_weight * z.abs().sum(1, keepdim=True)
            mask, change = self._drawn(pixels, replace(parts, offset=z), settings.own["region"])
            picture = original + mask * change
            bar = parts.aim.where(masking, (settings.threshold + SPARE).clamp(max=setup.usual))
            margin, lead = self._margins(
                picture if setup.follows else picture.detach(), settings, bar
            )
            sizes = setup.cells.totals_in_torch(change.square())
            gains = sizes / (sizes.sum(1, keepdim=True) + 1e-9)
            climbed = ensemble
            if setup.follows:
                per_pixel = gradient(margin, picture)
                gains = setup.cells.totals_in_torch(per_pixel * change).relu() + LEAST_GAIN * gains
                climbed = picture * per_pixel  # Spares a second pass back through the classifier.
            return EditGradients(
                score=(margin - UNSETTLED * ~masking).detach(),
                score_gradient=gradient(ensemble, z),
                loss_gradient=gradient(loss, z),
                parts=parts,
                ensemble=ensemble.detach(),
                bar=bar,
                sure=settings.threshold.clamp(max=setup.usual),
                margin=margin.detach(),
                lead=lead.detach(),
                margin_gradient=gradient(climbed, z),
                distance_gradient=gradient(change.abs() * (change.abs() > 0.5 / 255), z),
                gains=gains.detach() * (1 if setup.follows else BLIND_GAIN),
            )

        return at

    def outcome(
        self, pixels: Tensor, vector: Tensor, answer: Tensor, region: Tensor
    ) -> Outcome[Tensor]:
        parts = Parts(*vector.split(self._setup.sizes, 1))
        mask, change = self._drawn(pixels, parts, region)
        picture = to_pixels(to_unit(pixels) + mask * change)
        distance = (to_unit(answer) - to_unit(pixels)).flatten(1).abs().sum(1, keepdim=True)
        shown = mask[:, 0] * region
        if self._setup.photographs:
            shown = shown * (answer != pixels).any(3)
        extras = {**self._latents.outcome(pixels, picture, vector, answer).extras, "mask": shown}
        return Outcome(picture, self._latents.prediction(answer), distance, extras)

    def _drawn(self, pixels: Tensor, parts: Parts[Tensor], region: Tensor) -> tuple[Tensor, Tensor]:
        """The mask, and the filling's difference from the input within the region."""
        setup, filling = self._setup, filling_in_torch(self._run.model, pixels, parts.offset)
        filling = filling + (filling.clamp(0, 1) - filling).detach()
        mask = setup.cells.mask_in_torch(parts.chosen.where(parts.phase < 0, 1.0))
        return mask, (filling - to_unit(pixels)) * region[:, None]

    def _margins(
        self, picture: Tensor, settings: Settings[Tensor], bar: Tensor
    ) -> tuple[Tensor, Tensor]:
        run = self._run
        if run.classifier is None:
            logits = run.model.ensemble(run.model.encoder(picture))
            margin = ensemble_loss_and_score(logits, replace(settings, threshold=bar), False)[1]
            return margin.minimum(
                margin.detach() + bar
            ).detach() + margin - margin.detach(), margin + bar
        logits = run.classifier.logits(picture)
        boundary = run.classifier.decision.boundary(run.model.size.classes)
        margin, lead = (
            loss_and_margin(logits, boundary, replace(settings, threshold=threshold))[1]
            for threshold in (bar, torch.full_like(bar, LOWEST))
        )
        return margin, lead
