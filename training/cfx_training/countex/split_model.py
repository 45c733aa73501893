"""The classifier that a CounTEX run explains, split and frozen."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import ImageSource
from cfx_training.classifiers.classifier import Classifier
from cfx_training.classifiers.decisions import Decision
from cfx_training.classifiers.onnx_models import OnnxModel
from cfx_training.classifiers.programs import freeze, module_digest, thaw
from cfx_training.classifiers.splitting import Top, position_axes, split
from cfx_training.countex.embeddings import ImageEmbedder
from cfx_training.countex.heads import Pool, fit_linear_head
from cfx_training.data.splits import fingerprint

_SAMPLE_VALUES = 2_000_000
_MOST_SAMPLES = 500


@dataclass(frozen=True)
class SplitModel:
    """`top` is `None` until a head is fitted. `spatial_axes` are the features' axes to pool."""

    classifier: Classifier
    classes: tuple[str, ...]
    bottom: nn.Module
    frozen_bottom: bytes
    top: nn.Module | None
    feature_shape: tuple[int, ...]
    spatial_axes: tuple[int, ...] = ()

    @classmethod
    def of_classifier(
        cls, classifier: Classifier, labels: Sequence[str], refit: bool
    ) -> "SplitModel":
        if isinstance(classifier.network.model, OnnxModel):
            raise InputError("CounTEX splits a PyTorch model; give its factory and weights")
        if refit:  # Its own head goes, so neither its training nor its names matter.
            classifier = replace(classifier, headless=False)
        classes = classifier.class_names(labels)
        cut, top, shape = split(classifier)
        bottom: nn.Module = cut
        spatial_axes = position_axes(cut, classifier.input_shape)
        if refit:
            classifier, classes = replace(classifier, decision=Decision()), tuple(labels)
            if spatial_axes:
                bottom = nn.Sequential(bottom, Pool(spatial_axes)).eval()
                shape, spatial_axes = (
                    tuple(Pool(spatial_axes)(torch.zeros(1, *shape)).shape[1:]),
                    (),
                )
        frozen = freeze(bottom, classifier.input_shape, prune=True)
        return cls(classifier, classes, bottom, frozen, None if refit else top, shape, spatial_axes)

    @classmethod
    @torch.no_grad()
    def of_clip(cls, encoder: Classifier, labels: Sequence[str]) -> "SplitModel":
        shape = tuple(encoder.network(torch.rand(1, *encoder.input_shape)).shape[1:])
        frozen = freeze(encoder.network, encoder.input_shape)
        return cls(encoder, tuple(labels), encoder.network, frozen, None, shape)

    def with_fitted_head(self, features: Tensor, labels: Tensor) -> "SplitModel":
        return replace(self, top=fit_linear_head(features, labels, len(self.classes)))

    def pooled_embedder(self) -> ImageEmbedder:
        preprocessing = self.classifier.preprocessing
        digest = fingerprint(module_digest(thaw(self.frozen_bottom)), preprocessing)
        network = nn.Sequential(self.bottom, Pool(self.spatial_axes))
        return ImageEmbedder("classifier", network, preprocessing, digest)

    def samples(self, images: Sequence[ImageSource], pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Whole features of as many images as a run can afford to keep, and their rows."""
        count = min(_MOST_SAMPLES, max(8, _SAMPLE_VALUES // math.prod(self.feature_shape)))
        rows = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:count]
        if len(self.feature_shape) == 1:
            return pooled[rows], rows
        embed = ImageEmbedder("", self.bottom, self.classifier.preprocessing, "")
        features = torch.cat([embed([images[row] for row in piece]) for piece in rows.split(32)])
        self.bottom.cpu()
        return features, rows

    def frozen_top(self) -> bytes:
        assert self.top is not None
        return freeze(self.top, self.feature_shape, prune=isinstance(self.top, Top))
