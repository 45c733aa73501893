"""A Clarity run's VAE and classifier, each as a graph and again in PyTorch."""

from collections.abc import Callable
from functools import cached_property

from torch import Tensor

from cfx_export.graphs.values import Port, Value, op
from cfx_export.methods.margins import verdict_tensor, verdict_value
from cfx_export.methods.pictures import pixel_port, pixel_value, unit_value
from cfx_export.networks.imported import Network
from cfx_export.networks.mlp import Mlp
from cfx_export.networks.onnx_files import onnx_function
from cfx_export.networks.tracing import Function, trace, trace_forward
from cfx_export.search.parts import Verdict
from cfx_training.clarity.stored import ClarityRun
from cfx_training.pixels import to_pixels, to_unit


class LatentGraphs:
    """`start` stands for z₀, the posterior mean of the input, and `encoded` computes it."""

    def __init__(self, run: ClarityRun, half: bool) -> None:
        self._run, self._half = run, half
        self.size = size = run.model.size
        height, width, channels = size.image_shape
        self.image_row = channels, height, width
        self._encoder = trace_forward(run.model.encoder, self.image_row, half)
        self._decoder = trace_forward(run.model.decoder, (size.latent,), half)
        self.ensemble = Mlp(zip(run.model.ensemble.weights, run.model.ensemble.biases, strict=True))
        self.pixels = pixel_port("pixels", size.image_shape)
        self.start = Port("start", (size.latent,))
        self.encoded = self._encoder(picture := unit_value(self.pixels))
        error = (self._decoder(self.encoded) - picture).reshape_rows(height * width * channels)
        self.misfit = (error * error).reduce("Mean", 1)

    def decode(self, latents: Value) -> Value:
        return pixel_value(self._decoder(latents))

    def verdict(self, pixels: Value) -> Verdict[Value]:
        """What the bundle's classifier says: the user's model if there is one, or the ensemble."""
        if classifier := self._run.classifier:
            logit_offsets = classifier.decision.logit_offsets(self.size.classes)
            return verdict_value(self._user_logits(unit_value(pixels)), logit_offsets)
        latents = self.encoded if pixels is self.pixels else self._encoder(unit_value(pixels))
        members = op("Softmax", self.ensemble(latents), axis=-1)
        probabilities = members.sum(0, keep=False) / self.size.members
        return Verdict(probabilities, probabilities)

    @cached_property
    def decoder(self) -> Network:
        """In float32, for gradients."""
        if isinstance(self._decoder, Network):
            return self._decoder
        return trace(self._run.model.decoder, (self.size.latent,))

    @cached_property
    def user_model(self) -> Network:
        """The logits of the user's PyTorch model, in float32."""
        classifier = self._run.classifier
        assert classifier
        return trace(Function(classifier.logits, network=classifier.module), self.image_row)

    @cached_property
    def _user_logits(self) -> Callable[[Value], Value]:
        classifier = self._run.classifier
        assert classifier
        if not (classifier.onnx or self._half):
            return self.user_model
        columns = classifier.raw_output(to_unit(self._run.held_out[:2]))[0].numel()
        stages = [trace_forward(classifier.module, self.image_row, half=not classifier.onnx)]
        if classifier.onnx:
            stages.append(onnx_function(classifier.onnx.content, classifier.onnx.fixed_batch))
        decide = trace(Function(classifier.decision.logits), (columns,))

        def logits(values: Value) -> Value:
            for stage in stages:
                values = stage(values)
            return decide(values.reshape_rows(columns))

        return logits


class LatentsInTorch:
    def __init__(self, run: ClarityRun) -> None:
        self._model, self._classifier = run.model, run.classifier

    def encode(self, pixels: Tensor) -> Tensor:
        latents: Tensor = self._model.encoder(to_unit(pixels))
        return latents

    def decode(self, latents: Tensor) -> Tensor:
        return to_pixels(self._model.decoder(latents))

    def verdict(self, pixels: Tensor) -> Verdict[Tensor]:
        if classifier := self._classifier:
            logit_offsets = classifier.decision.logit_offsets(self._model.size.classes)
            return verdict_tensor(classifier.logits(to_unit(pixels)), logit_offsets)
        probabilities = self._model.ensemble.probabilities(self.encode(pixels))
        return Verdict(probabilities, probabilities)
