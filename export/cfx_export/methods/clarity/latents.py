"""A Clarity run's VAE and classifier, each as a graph and again in PyTorch."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from cfx_export.errors import ExportError
from cfx_export.graphs.values import Port, Pullback, Value, argmax, op, op_with_outputs, where
from cfx_export.methods.clarity.ensembles import ensemble_prediction
from cfx_export.methods.margins import prediction_tensor, prediction_value
from cfx_export.methods.pictures import levels_value, pixel_port, pixel_value
from cfx_export.networks.imported import Network
from cfx_export.networks.stacked_mlps import StackedMlps
from cfx_export.networks.tracing import Function, forward_graph, trace
from cfx_export.networks.vae import Vae
from cfx_export.search.parts import Prediction, goal_port
from cfx_export.search.plans import Outcome
from cfx_runtime.bundle.declarations import Output
from cfx_runtime.warning_codes import POOR_RECONSTRUCTION, RECONSTRUCTION_HAS_TARGET
from cfx_training.clarity.stored import ClarityRun
from cfx_training.pixels import to_pixels, to_unit

log = logging.getLogger(__name__)

RECONSTRUCTION_ERROR = "reconstruction_error"
_HAS_TARGET = RECONSTRUCTION_HAS_TARGET.code
_TIMES_THE_USUAL_ERROR = 3
# Keeps a VAE that is nearly exact from warning about compression noise.
_LEAST_LIMIT = 0.01


class LatentGraphs:
    """`start` stands for z₀, the posterior mean of the input, and `encoded` computes it."""

    def __init__(self, run: ClarityRun, half: bool) -> None:
        self._run, self._half = run, half
        self.size = size = run.model.size
        height, width, channels = size.image_shape
        self.image_row = channels, height, width
        self._vae = Vae(run.model, half)
        self.ensemble = StackedMlps([*run.model.ensemble.weights], [*run.model.ensemble.biases])
        self.pixels = pixel_port("pixels", size.image_shape)
        self.levels = levels_value(self.pixels)
        self.start = Port("start", (size.latent,))
        self.encoded = self._vae.encode(self.levels)

    def decode(self, latents: Value) -> Value:
        return pixel_value(op("Round", self._vae.decode(latents)), self.size.image_shape)

    def latent_outcome(self, offset: Value) -> Outcome[Value]:
        """One call of the decoder draws the answer and the reconstruction."""
        both = self._vae.decode(op("Concat", self.start + offset, self.start, axis=0))
        answer, reconstruction = op_with_outputs("Split", 2, both, axis=0, num_outputs=2)
        values = math.prod(self.image_row)
        squares = (reconstruction - self.levels).reshape_rows(values).reduce("SumSquare", 1)
        extras = {RECONSTRUCTION_ERROR: squares / (values * 255**2)}
        if self._run.classifier:
            extras[_HAS_TARGET] = self._gains_the_target(op("Round", reconstruction))
        return replace(self.pixel_outcome(answer, offset), extras=extras)

    def pixel_outcome(self, levels: Value, offset: Value) -> Outcome[Value]:
        whole = op("Round", levels)
        picture = pixel_value(whole, self.size.image_shape)
        return Outcome(picture, self.prediction(whole), offset.reduce("L1", 1))

    def prediction(self, levels: Value) -> Prediction[Value]:
        """What the bundle's classifier says: the user's model if there is one, or the ensemble."""
        if classifier := self._run.classifier:
            classes, rounds = self.size.classes, classifier.network.is_rounded
            boundary = classifier.decision.boundary(classes, rounds)
            return prediction_value(self._user_logits(levels / 255), boundary)
        latents = self.encoded if levels is self.levels else self._vae.encode(levels)
        return ensemble_prediction(self.ensemble(latents), self.size.members)

    def _gains_the_target(self, levels: Value) -> Value:
        """1 where the classifier gives the target to these pictures, and not to the input."""
        source, target = Port("source_index", (1,)), Port("target_index", (1,))
        prediction = self.prediction(levels)
        if prediction.multi_label:
            has_target = (prediction.scores * goal_port(self.size.classes)).sum(1) > 0
        else:
            has_target = op("Equal", argmax(prediction.scores), target)
        return where(op("Equal", source, target), 0.0, has_target.to_float())

    @cached_property
    def decoder(self) -> Network:
        """In float32 and 0..1, for gradients."""
        return trace(self._run.model.decoder, (self.size.latent,))

    @cached_property
    def user_model(self) -> Network:
        """The logits of the user's model, in its own precision."""
        assert self._run.classifier
        return trace(Function(self._run.classifier.logits), self.image_row)

    def user_logits_with_pullback(self, pictures: Value) -> tuple[Value, Pullback]:
        logits, pullback = self.user_model.with_pullback(pictures)

        def with_advice(gradient: Value) -> Value:
            try:
                return pullback(gradient)
            except ExportError as error:
                raise ExportError(f"{error}; --gradient analytic does without it") from error

        return logits, with_advice

    @cached_property
    def follows_the_user(self) -> bool:
        """Whether searches get the gradient of the user's model.

        An ONNX file may go without, since whoever has only the file cannot change an operator.
        """
        classifier = self._run.classifier
        if classifier is None or classifier.network.program:
            return classifier is not None
        try:
            logits, pullback = self.user_model.with_pullback(Port("pictures", self.image_row))
            pullback(logits)
        except ExportError as error:
            log.warning(f"{error}; the classifier will confirm answers, and guide no search")
            return False
        return True

    @cached_property
    def _user_logits(self) -> Callable[[Value], Value]:
        classifier = self._run.classifier
        assert classifier
        if not self._half:
            return self.user_model
        network = Network(forward_graph(classifier.network, self.image_row, half=True))
        decide = trace(Function(classifier.decision.logits), classifier.network.onnx.output_row)
        return lambda pictures: decide(network(pictures))


class LatentsInTorch:
    def __init__(self, run: ClarityRun) -> None:
        self._model, self._classifier = run.model, run.classifier

    def encode(self, pixels: Tensor) -> Tensor:
        latents: Tensor = self._model.encoder(to_unit(pixels))
        return latents

    def decode(self, latents: Tensor) -> Tensor:
        return to_pixels(self._model.decoder(latents))

    def outcome(
        self, pixels: Tensor, picture: Tensor, offset: Tensor, answer: Tensor
    ) -> Outcome[Tensor]:
        error = (self._model.decoder(self.encode(pixels)) - to_unit(pixels)).square().flatten(1)
        extras = {RECONSTRUCTION_ERROR: error.mean(1, keepdim=True)}
        return Outcome(picture, self.prediction(answer), offset.abs().sum(1, keepdim=True), extras)

    def warnings(self, held_out: Tensor) -> dict[str, Output]:
        """Of a search in z. The ensemble reads its prediction at z₀, so it needs no second one."""
        drawn = torch.cat([self.decode(self.encode(chunk)) for chunk in held_out.split(64)])
        usual = ((drawn.float() - held_out) / 255).square().mean((1, 2, 3)).quantile(0.99)
        limit = max(_LEAST_LIMIT, _TIMES_THE_USUAL_ERROR * float(usual))
        poor = Output(
            "number", RECONSTRUCTION_ERROR, limit=limit, warning=POOR_RECONSTRUCTION.message
        )
        erased = Output("flag", _HAS_TARGET, limit=0.5, warning=RECONSTRUCTION_HAS_TARGET.message)
        return {RECONSTRUCTION_ERROR: poor} | ({_HAS_TARGET: erased} if self._classifier else {})

    def prediction(self, pixels: Tensor) -> Prediction[Tensor]:
        if classifier := self._classifier:
            classes, rounds = self._model.size.classes, classifier.network.is_rounded
            boundary = classifier.decision.boundary(classes, rounds)
            return prediction_tensor(classifier.logits(to_unit(pixels)), boundary)
        probabilities = self._model.ensemble.probabilities(self.encode(pixels))
        return Prediction(probabilities, probabilities)
