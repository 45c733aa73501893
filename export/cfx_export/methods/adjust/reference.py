"""`adjust` in PyTorch, for the parity check. Its measures and its answers are the runtime's."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cfx_export.methods.margins import loss_and_margin, prediction_tensor
from cfx_export.search.parts import Gradients, Prediction, Settings
from cfx_export.search.plans import Outcome, TorchObjective
from cfx_runtime.adjustments import controls
from cfx_training.patches.stored import Model
from cfx_training.pixels import to_unit
from cfx_training.user_model.decisions import Boundary


def unrounded(pixels: Tensor, amounts: Tensor) -> Tensor:
    """The adjusted pictures before they clip, [N, C, H, W]."""
    unit = to_unit(pixels)
    _, channels, height, width = unit.shape
    amount = dict(
        zip(controls.controls_for(channels), amounts.T[..., None, None, None], strict=True)
    )
    grey = unit.mean(1, keepdim=True)
    details, responses = zip(*map(controls.detail_of, unit.numpy()), strict=True)
    sharpening = amount["sharpness"].expm1() / torch.tensor(responses)[:, None, None, None]
    changed = unit + sharpening.clamp(min=-1) * torch.from_numpy(np.stack(details))
    changed = changed + amount["contrast"].expm1() * (grey - grey.mean((2, 3), keepdim=True))
    gains = amount["brightness"].exp().flatten(1)
    if channels == 3:
        colour = unit - grey
        changed = changed + amount["saturation"].expm1() * (colour - colour.mean((2, 3), True))
        for name, log_gains in (("warmth", controls.WARMTH), ("tint", controls.TINT)):
            gains = gains * (amount[name].flatten(1) * torch.tensor(log_gains)).exp()
    # A gain can put all the pixels of one level on a tie. As a product of matrices it gets the
    # check's noise, which then rounds them both ways.
    gains = gains.matmul(torch.eye(channels))[:, :, None, None]
    from_centre = torch.tensor(controls.from_centre(height, width))
    adjusted: Tensor = changed * gains * (amount["vignette"] * from_centre).exp()
    return adjusted


@dataclass(frozen=True)
class AdjustInTorch:
    """`medians` is [outcomes, controls], and NaN for an outcome without training images."""

    model: Model
    boundary: Boundary
    medians: Tensor
    white: int
    has_gradient: bool
    rounds: bool

    def prediction(self, pixels: Tensor) -> Prediction[Tensor]:
        return prediction_tensor(self._logits(to_unit(pixels)), self.boundary)

    def room(self, pixels: Tensor, settings: Settings[Tensor]) -> Tensor:
        measures = torch.tensor([[*controls.measure(x).values()] for x in pixels.numpy()])
        gaps = (self.medians[settings.target[:, 0].long()] - measures).nan_to_num(0)
        return gaps.clamp(-settings.radius, settings.radius) * settings.own["allowed"]

    def objective(self, pixels: Tensor, settings: Settings[Tensor]) -> TorchObjective:
        unit, region = to_unit(pixels), settings.own["region"][:, None]
        highest, room = torch.iinfo(pixels.dtype).max, self.room(pixels, settings)
        brightest = unit.clamp(min=self.white / highest)

        def score(amounts: Tensor) -> Tensor:
            changed = unrounded(pixels, amounts)
            clipped = changed.detach().relu().minimum(brightest)
            smooth = unit.lerp(changed.where(changed == clipped, clipped), region)
            rounded = (smooth.detach() * highest).round() / highest
            logits = self._logits(rounded + (smooth - smooth.detach()))
            if self.rounds and logits.requires_grad:
                logits = self._logits(rounded) + (logits - logits.detach())
            return loss_and_margin(logits, self.boundary, settings)[1]

        def by_autograd(amounts: Tensor) -> Gradients[Tensor]:
            here = score(amounts)
            (slopes,) = torch.autograd.grad(here.sum(), amounts)
            return Gradients(here.detach(), slopes, -slopes)

        @torch.no_grad()
        def by_differences(amounts: Tensor) -> Gradients[Tensor]:
            here = score(amounts)
            steps = torch.where((room - amounts).abs() > amounts.abs(), room, 0) - amounts
            there = torch.cat([score(amounts + steps * x) for x in torch.eye(room.shape[1])], 1)
            slopes = ((there - here) / steps).where(steps != 0, 0)
            return Gradients(here, slopes, -slopes)

        return by_autograd if self.has_gradient else by_differences

    def outcome(
        self, pixels: Tensor, amounts: Tensor, answer: Tensor, region: Tensor
    ) -> Outcome[Tensor]:
        names, given = controls.controls_for(pixels.shape[3]), pixels.numpy()
        pictures = [
            controls.adjusted(picture, dict(zip(names, row, strict=True)), self.white)
            for picture, row in zip(given, amounts.tolist(), strict=True)
        ]
        expected = torch.from_numpy(np.where(region.numpy()[..., None], pictures, given))
        return Outcome(expected, self.prediction(answer), amounts.abs().sum(1, keepdim=True))

    def _logits(self, unit: Tensor) -> Tensor:
        return self.model.logits(self.model.bottom(unit))
