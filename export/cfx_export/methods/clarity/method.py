"""Clarity: descent in a VAE's latent space, against an ensemble that was trained there."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cfx_export.graphs.values import Differentiable, Port, Value, op
from cfx_export.methods.clarity.ensembles import ensemble_gradients, ensemble_loss_and_score
from cfx_export.methods.clarity.image_baselines import image_baselines
from cfx_export.methods.clarity.latents import LatentGraphs, LatentsInTorch
from cfx_export.methods.custom import Case, ObjectiveFunction, custom_method
from cfx_export.methods.edit.method import Edit
from cfx_export.methods.margins import loss_and_margin, margin_gradients
from cfx_export.methods.pictures import pixel_port
from cfx_export.networks.tracing import trace
from cfx_export.search import label_sides
from cfx_export.search.parts import SETTING, Gradients, Settings, goal_port
from cfx_export.search.plans import (
    BundlePlan,
    Choices,
    Defaults,
    MethodPlan,
    Outcome,
    SearchPlan,
    Stage,
    TorchObjective,
)
from cfx_export.search.rules import Adam, Adaptive, Sgd
from cfx_runtime.inputs.images import Pixels
from cfx_training.clarity.stored import ClarityRun

_CONFIDENCE = 0.99
_ADAPTIVE = Adaptive(aim=0.3)
_RADIUS = 2.0
_OPENING_STEPS = 3
_FURTHER = "further"
_SAMPLE_SPREAD = 0.3


class Clarity:
    """The vector is z − z₀, where z₀ is the posterior mean of the input."""

    def __init__(self, run: ClarityRun, choices: Choices) -> None:
        self._run, self._size, self._gradient = run, run.model.size, choices.gradient
        self.graphs, self.reference = LatentGraphs(run, choices.half), LatentsInTorch(run)
        self._ensemble: Differentiable = self.graphs.ensemble.with_pullback
        if choices.gradient == "autodiff":
            self._ensemble = trace(run.model.ensemble, (self._size.latent,)).with_pullback

    def objective(self, offset: Value) -> Gradients[Value]:
        """Equation 1: the members' mean cross-entropy + λ‖z − z₀‖₁."""
        logits, pullback = self._ensemble(self.graphs.start + offset)
        goal, members = goal_port(self._size.classes), self._size.members
        gradients = ensemble_gradients(logits, pullback, goal, members, self._run.multi_label)
        distance_gradient = op("Sign", offset) * SETTING.distance_weight
        return replace(gradients, loss_gradient=gradients.loss_gradient + distance_gradient)

    def objective_in_torch(self, pixels: Tensor, settings: Settings[Tensor]) -> TorchObjective:
        start, ensemble = self.reference.encode(pixels), self._run.model.ensemble

        def loss_and_score(offset: Tensor) -> tuple[Tensor, Tensor]:
            logits = ensemble(start + offset)
            loss, score = ensemble_loss_and_score(logits, settings, self._run.multi_label)
            return loss + settings.distance_weight * offset.abs().sum(1, keepdim=True), score

        return loss_and_score

    def method(self) -> MethodPlan:
        search = partial(SearchPlan, self.objective, self.objective_in_torch)
        # Alone, the paper's rules stay the paper's algorithm, which has no second try.
        further = _FURTHER if self._run.classifier else None
        paper = partial(search, steps_per_call=16, fallback=further)
        limits: Defaults = {"confidence": _CONFIDENCE, "max_steps": 1000, "distance_weight": 0.01}
        adaptive: Defaults = {"confidence": _CONFIDENCE, "max_steps": 200, "radius": _RADIUS}
        return MethodPlan(
            kind="image",
            width=self._size.latent,
            prediction=self.graphs.prediction(self.graphs.levels),
            constants={self.graphs.start: self.graphs.encoded},
            rules={
                "adaptive": search(_ADAPTIVE, adaptive, 4, _OPENING_STEPS, _FURTHER),
                "adam": paper(Adam(), limits | {"learning_rate": 0.05}),
                "sgd": paper(Sgd(), limits | {"learning_rate": 0.1}),
            },
            fallbacks={_FURTHER: self._further()},
            answer=pixel_port("answer", self._size.image_shape),
            outcome=self.graphs.latent_outcome,
            prediction_in_torch=self.reference.prediction,
            outcome_in_torch=self._outcome_in_torch,
            outputs=self.reference.warnings(self._run.held_out),
            compared_with="reconstruction",
            warnings=self._run.warnings,
        )

    def case(self, offset: Tensor, start: Tensor, goal: Tensor) -> Case:
        model = self._run.model
        logits = model.ensemble(start + offset)
        pictures = model.decoder(start + offset), model.decoder(start)
        if self._run.multi_label:
            log_total = label_sides.log_probabilities(logits, goal).logsumexp(0)
            return Case(offset, goal * goal, log_total - math.log(self._size.members), *pictures)
        return Case(offset, goal, logits.log_softmax(-1).logsumexp(0).log_softmax(-1), *pictures)

    def samples(self, count: int, seed: int) -> Pixels:
        """Each class in turn, drawn by the decoder."""
        centres = self._run.class_latents[torch.arange(count) % self._size.classes]
        noise = torch.randn(centres.shape, generator=torch.Generator().manual_seed(seed))
        return np.ascontiguousarray(self.reference.decode(centres + _SAMPLE_SPREAD * noise).numpy())

    def _further(self) -> SearchPlan:
        """After an unconfirmed answer: follow the user's model, or ask more of the ensemble."""
        classifier, graphs = self._run.classifier, self.graphs
        if classifier is None or self._gradient == "analytic" or not graphs.follows_the_user:
            radius: Defaults = {"radius": _RADIUS} if classifier else {}
            return SearchPlan(self.objective, self.objective_in_torch, _ADAPTIVE, radius, 4)
        boundary = classifier.decision.boundary(self._size.classes)

        def objective(offset: Value) -> Gradients[Value]:
            picture, to_latents = graphs.decoder.with_pullback(graphs.start + offset)
            logits, to_picture = graphs.user_logits_with_pullback(picture)
            return margin_gradients(logits, lambda g: to_latents(to_picture(g)), boundary)

        def in_torch(pixels: Tensor, settings: Settings[Tensor]) -> TorchObjective:
            start, decoder = self.reference.encode(pixels), self._run.model.decoder
            return lambda offset: loss_and_margin(
                classifier.logits(decoder(start + offset)), boundary, settings
            )

        defaults: Defaults = {"confidence": 0.5, "radius": 0.5}
        return SearchPlan(objective, in_torch, _ADAPTIVE, defaults, steps_per_call=2)

    def _outcome_in_torch(self, pixels: Tensor, offset: Tensor, answer: Tensor) -> Outcome[Tensor]:
        picture = self.reference.decode(self.reference.encode(pixels) + offset)
        return self.reference.outcome(pixels, picture, offset, answer)


def plan_clarity(run: ClarityRun, choices: Choices) -> BundlePlan:
    clarity, size = Clarity(run, choices), run.model.size
    graphs, reference, method = clarity.graphs, clarity.reference, clarity.method()

    def custom(function: ObjectiveFunction) -> MethodPlan:
        return custom_method(
            function, method, clarity.case, graphs.start, reference.encode, size.classes
        )

    def edit() -> MethodPlan:
        return Edit(run, graphs, method, choices.gradient == "analytic").method()

    def reconstruct(pixels: Tensor) -> Tensor:
        return reference.decode(reference.encode(pixels))

    def members_in_torch(pixels: Tensor) -> Tensor:
        logits: Tensor = run.model.ensemble(reference.encode(pixels)).transpose(0, 1)
        return logits.sigmoid() if run.multi_label else logits.softmax(-1)

    usual = [("clarity", lambda: method), ("edit", edit)]
    if run.classifier or size.for_photographs:
        usual.reverse()
    members = op("Sigmoid" if run.multi_label else "Softmax", graphs.ensemble(graphs.encoded))
    return BundlePlan(
        predict=Stage(
            Port("probabilities", (size.classes,)),
            method.prediction.probabilities,
            lambda pixels: reference.prediction(pixels).probabilities,
        ),
        reconstruct=Stage(method.answer, graphs.decode(graphs.encoded), reconstruct),
        methods=dict(usual) | image_baselines(run, graphs, method, choices),
        usual_methods=len(usual),
        custom=custom,
        samples=clarity.samples,
        held_out=run.held_out,
        probes=(
            Stage(Port("latents", (size.latent,)), graphs.encoded, reference.encode),
            Stage(
                Port("members", (size.members, size.classes)),
                members.transpose(1, 0, 2),
                members_in_torch,
            ),
        ),
        one_row_at_a_time=bool(run.classifier and run.classifier.network.one_row_at_a_time),
    )
