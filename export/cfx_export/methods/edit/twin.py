"""An edit in PyTorch, with gradients from autograd, and what the export measures with it."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cfx_export.methods.edit.cells import Cells
from cfx_export.methods.edit.cutting import cut_marks
from cfx_export.methods.edit.marks import MARK_WIDTH, Marking
from cfx_export.methods.edit.rule import EditSlopes, Parts, as_parts
from cfx_export.methods.edit.texture import ordinary_detail
from cfx_export.methods.ensembles import ensemble_loss_and_score
from cfx_export.methods.latents import LatentsInTorch
from cfx_export.methods.margins import loss_and_margin
from cfx_export.search.labels import goal_in_torch
from cfx_export.search.parts import Settings
from cfx_export.search.plans import Outcome, TorchObjective
from cfx_runtime.bundle.declarations import LOWEST
from cfx_training.clarity.stored import ClarityRun
from cfx_training.pixels import to_pixels, to_unit

# A filling is asked for this much more log-odds than its mask, which leaves cells to spare.
SPARE = 2.2
# Until the mask grows, the score lies this far below the classifier's margin.
UNSETTLED = 1000.0
# Lets a cell that the gradient overlooks be taken in the end.
LEAST_GAIN = 1e-3
# Without a gradient, the cells share this much by the size of their difference.
BLIND_GAIN = 15.0
_PHOTOGRAPHS_REACH = 3
_MOST_MEASURED = 200


class EditInTorch:
    """`usual` is the log-odds that the classifier has for one in four of the held-out images.

    No edit is asked for more, since some classifiers are never sure.
    """

    def __init__(self, run: ClarityRun, follows_the_classifier: bool) -> None:
        self._run, self._latents, self.follows = run, LatentsInTorch(run), follows_the_classifier
        self.photographs = run.model.size.for_photographs
        reach = _PHOTOGRAPHS_REACH if self.photographs else 1
        self.cells = Cells(*run.model.size.image_shape[:2], reach)
        measured = run.held_out[:_MOST_MEASURED]
        verdicts = [*map(self._latents.verdict, measured.split(16))]
        said = torch.cat([verdict.probabilities for verdict in verdicts])
        sureness = said.maximum(1 - said) if run.multi_label else said.amax(1)
        self.usual = float(sureness.logit(1e-6).quantile(0.75))
        # The ensemble sees only z, so without a classifier nothing would see a mark.
        self.marks = None
        if run.classifier:
            self.marks = cut_marks(measured, verdicts, self._filling, self._latents.verdict)
        mark = [MARK_WIDTH] if self.marks else []
        self.sizes = [run.model.size.latent, self.cells.count, *mark, 1, 1]

    def objective(self, pixels: Tensor, settings: Settings[Tensor]) -> TorchObjective:
        """Only the score counts. The rule asks `slopes` for the gradients."""
        slopes = self.slopes(pixels, settings)
        return lambda vector: (slopes(vector).score + 0 * vector[:, :1],) * 2

    def slopes(
        self, pixels: Tensor, settings: Settings[Tensor]
    ) -> Callable[[Tensor], EditSlopes[Tensor]]:
        run, start, original = self._run, self._latents.encode(pixels), to_unit(pixels)

        def marking(mark: Tensor | None) -> Marking[Tensor] | None:
            if self.marks is None or mark is None:
                return None
            goal = goal_in_torch(settings.target, run.model.size.classes)
            places = self.marks.constants_in_torch(original, settings.own["region"][:, None])
            return self.marks.marking_in_torch(mark, goal, *places)

        def gradient(value: Tensor, of: Tensor) -> Tensor:
            return torch.autograd.grad(value.sum(), of, retain_graph=True)[0]

        @torch.enable_grad()
        def at(vector: Tensor) -> EditSlopes[Tensor]:
            parts = as_parts(vector.detach().split(self.sizes, 1))
            z, masking = parts.offset.clone().requires_grad_(), parts.phase < 0
            logits = run.model.ensemble(start + z)
            loss, ensemble = ensemble_loss_and_score(logits, settings, run.multi_label)
            loss = loss + settings.distance_weight * z.abs().sum(1, keepdim=True)
            mask, change = self._drawn(pixels, replace(parts, offset=z), settings.own["region"])
            picture = original + mask * change
            bar = parts.aim.where(masking, (settings.threshold + SPARE).clamp(max=self.usual))
            margin, lead = self._margins(
                picture if self.follows else picture.detach(), settings, bar
            )
            sizes = self.cells.totals_in_torch(change.square())
            gains = sizes / (sizes.sum(1, keepdim=True) + 1e-9)
            if self.follows:
                foreseen = self.cells.totals_in_torch(gradient(margin, picture) * change)
                gains = foreseen.relu() + LEAST_GAIN * gains
            return EditSlopes(
                score=(margin - UNSETTLED * ~masking).detach(),
                score_gradient=gradient(ensemble, z),
                loss_gradient=gradient(loss, z),
                parts=parts,
                ensemble=ensemble.detach(),
                bar=bar,
                sure=settings.threshold.clamp(max=self.usual),
                margin=margin.detach(),
                lead=lead.detach(),
                margin_gradient=gradient(margin if self.follows else ensemble, z),
                distance_gradient=gradient(change.abs() * (change.abs() > 0.5 / 255), z),
                gains=gains.detach() * (1 if self.follows else BLIND_GAIN),
                marking=marking(parts.mark),
            )

        return at

    def outcome(
        self, pixels: Tensor, vector: Tensor, answer: Tensor, region: Tensor
    ) -> Outcome[Tensor]:
        mask, change = self._drawn(pixels, as_parts(vector.split(self.sizes, 1)), region)
        picture = to_pixels(to_unit(pixels) + mask * change)
        distance = (to_unit(answer) - to_unit(pixels)).flatten(1).abs().sum(1, keepdim=True)
        shown = mask[:, 0] * region
        if self.photographs:
            shown = shown * (answer != pixels).any(3)
        extras = {**self._latents.outcome(pixels, picture, vector, answer).extras, "mask": shown}
        return Outcome(picture, self._latents.verdict(answer), distance, extras)

    def _drawn(self, pixels: Tensor, parts: Parts[Tensor], region: Tensor) -> tuple[Tensor, Tensor]:
        """The mask, and the filling's difference from the input within the region."""
        filling = self._filling(pixels, parts.offset)
        if self.marks and parts.mark is not None:
            source = self._latents.verdict(pixels).scores.argmax(1)
            filling = self.marks.filling_in_torch(parts.mark, to_unit(pixels), filling, source)
        filling = filling + (filling.clamp(0, 1) - filling).detach()
        mask = self.cells.mask_in_torch(parts.chosen.where(parts.phase < 0, 1.0))
        return mask, (filling - to_unit(pixels)) * region[:, None]

    def _filling(self, pixels: Tensor, offset: Tensor | float = 0) -> Tensor:
        start, decoder = self._latents.encode(pixels), self._run.model.decoder
        filling: Tensor = decoder(start + offset)
        if self.photographs:
            return filling + ordinary_detail(decoder(start) * 255, to_unit(pixels) * 255) / 255
        return filling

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
