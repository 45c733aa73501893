"""Clarity: descent in a VAE's latent space, against an ensemble that was trained there."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cfx_export.graphs.mlp import Mlp
from cfx_export.graphs.tracing import trace
from cfx_export.graphs.values import Port, Value, op
from cfx_export.methods.ensembles import ensemble_loss_and_score, ensemble_slopes
from cfx_export.methods.pictures import pixel_port, pixel_value, unit_value
from cfx_export.search.parts import SETTING, Settings, Slopes, Verdict, goal_port
from cfx_export.search.plans import (
    BundlePlan,
    MethodPlan,
    Outcome,
    SearchPlan,
    Stage,
    TorchObjective,
)
from cfx_export.search.rules import Adam, Adaptive, Sgd
from cfx_runtime.images import Pixels
from cfx_training.clarity.models import ClarityModel, to_pixels, to_unit
from cfx_training.clarity.stored import ClarityRun

_CONFIDENCE = 0.99
_SAMPLE_SPREAD = 0.3


class ClarityGraphs:
    """The vector is z − z₀, where z₀ is the posterior mean of the input."""

    def __init__(self, model: ClarityModel, half: bool) -> None:
        self.size = size = model.size
        height, width, channels = size.image_shape
        self.encoder = trace(model.encoder, (channels, height, width), half=half)
        self.decoder = trace(model.decoder, (size.latent,), half=half)
        self.ensemble = Mlp(zip(model.ensemble.weights, model.ensemble.biases, strict=True))
        self.start = Port("start", (size.latent,))

    def encode(self, pixels: Value) -> Value:
        return self.encoder(unit_value(pixels))

    def decode(self, latents: Value) -> Value:
        return pixel_value(self.decoder(latents))

    def verdict(self, latents: Value) -> Verdict[Value]:
        members = op("Softmax", self.ensemble(latents), axis=-1)
        probabilities = members.sum(0, keep=False) / self.size.members
        return Verdict(probabilities, probabilities)

    def objective(self, offset: Value) -> Slopes[Value]:
        """Equation 1: the members' mean cross-entropy + λ‖z − z₀‖₁."""
        logits, pullback = self.ensemble.with_pullback(self.start + offset)
        slopes = ensemble_slopes(
            logits,
            lambda gradient: pullback(gradient).sum(0, keep=False),
            goal_port(self.size.classes),
            self.size.members,
        )
        distance_gradient = op("Sign", offset) * SETTING.distance_weight
        return replace(slopes, loss_gradient=slopes.loss_gradient + distance_gradient)

    def outcome(self, offset: Value) -> Outcome[Value]:
        picture = self.decode(self.start + offset)
        return Outcome(picture, self.verdict(self.encode(picture)), offset.reduce("L1", 1))


class ClarityInTorch:
    def __init__(self, model: ClarityModel) -> None:
        self._model = model

    def encode(self, pixels: Tensor) -> Tensor:
        latents: Tensor = self._model.encoder(to_unit(pixels))
        return latents

    def decode(self, latents: Tensor) -> Tensor:
        return to_pixels(self._model.decoder(latents))

    def verdict(self, pixels: Tensor) -> Verdict[Tensor]:
        probabilities = self._model.ensemble.probabilities(self.encode(pixels))
        return Verdict(probabilities, probabilities)

    def objective(self, pixels: Tensor, settings: Settings[Tensor]) -> TorchObjective:
        start = self.encode(pixels)

        def loss_and_score(offset: Tensor) -> tuple[Tensor, Tensor]:
            loss, score = ensemble_loss_and_score(self._model.ensemble(start + offset), settings)
            return loss + settings.distance_weight * offset.abs().sum(1, keepdim=True), score

        return loss_and_score

    def outcome(self, pixels: Tensor, offset: Tensor, answer: Tensor) -> Outcome[Tensor]:
        picture = self.decode(self.encode(pixels) + offset)
        return Outcome(picture, self.verdict(answer), offset.abs().sum(1, keepdim=True))


def plan_clarity(run: ClarityRun, half: bool) -> BundlePlan:
    size = run.model.size
    graphs, twin = ClarityGraphs(run.model, half), ClarityInTorch(run.model)
    start = graphs.encode(pixel_port("pixels", size.image_shape))
    answer = pixel_port("answer", size.image_shape)
    search = partial(SearchPlan, graphs.objective, twin.objective)
    adaptive = search(
        Adaptive(aim=0.3),
        {"confidence": _CONFIDENCE, "max_steps": 200, "radius": 2.0},
        fallback="higher_confidence",
    )
    paper: dict[str, float | None] = {
        "confidence": _CONFIDENCE,
        "max_steps": 1000,
        "distance_weight": 0.01,
    }
    method = MethodPlan(
        kind="image",
        width=size.latent,
        verdict=graphs.verdict(start),
        constants={graphs.start: start},
        rules={
            "adaptive": adaptive,
            "adam": search(Adam(), paper | {"learning_rate": 0.05}, steps_per_call=16),
            "sgd": search(Sgd(), paper | {"learning_rate": 0.1}, steps_per_call=16),
        },
        fallbacks={"higher_confidence": replace(adaptive, defaults={}, fallback=None)},
        answer=answer,
        outcome=graphs.outcome,
        verdict_in_torch=twin.verdict,
        outcome_in_torch=twin.outcome,
    )

    def samples(count: int, seed: int) -> Pixels:
        """Each class in turn, drawn by the decoder."""
        centres = run.class_latents[torch.arange(count) % size.classes]
        noise = torch.randn(centres.shape, generator=torch.Generator().manual_seed(seed))
        return np.ascontiguousarray(twin.decode(centres + _SAMPLE_SPREAD * noise).numpy())

    return BundlePlan(
        predict=Stage(
            Port("probabilities", (size.classes,)),
            method.verdict.probabilities,
            lambda pixels: twin.verdict(pixels).probabilities,
        ),
        reconstruct=Stage(
            answer, graphs.decode(start), lambda pixels: twin.decode(twin.encode(pixels))
        ),
        methods={"clarity": method},
        samples=samples,
        held_out=run.held_out,
    )
