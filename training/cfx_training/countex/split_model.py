"""The classifier that a CounTEX run explains, split and ready to store."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import ImageSource
from cfx_training.countex.embeddings import ImageEmbedder, KeyedImage
from cfx_training.data.data_sets import fingerprint
from cfx_training.torch_devices import CPU, moved
from cfx_training.user_model.classifier import Classifier
from cfx_training.user_model.heads import (
    Pool,
    fit_linear_head,
    in_halves,
    stored_bottom,
    with_own_head,
    without_head,
)
from cfx_training.user_model.onnx_graphs.editing import location
from cfx_training.user_model.onnx_graphs.in_torch import without_a_gradient
from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.splitting import Top
from cfx_training.user_model.storing.stored_networks import StoredNetwork

log = logging.getLogger(__name__)

_SAMPLE_VALUES = 2_000_000
_MOST_SAMPLES = 500
_ROWS_AT_ONCE = 1024
_IMAGES_COMPARED = 32
# Of the range of the outputs: several levels of 8 bits.
_MOST_GAP = 0.03


@dataclass(frozen=True)
class SplitModel:
    """`top` is `None` where a head is to be fitted. `spatial_axes` are the axes to pool."""

    classifier: Classifier
    classes: tuple[str, ...]
    bottom: nn.Module
    stored_bottom: StoredNetwork
    top: StoredNetwork | None
    feature_shape: tuple[int, ...]
    spatial_axes: tuple[int, ...] = ()
    device: torch.device = CPU

    @classmethod
    def of_classifier(
        cls, classifier: Classifier, labels: Sequence[str], refit: bool
    ) -> "SplitModel":
        if refit:
            classifier, bottom, shape = without_head(classifier, labels)
            stored = stored_bottom(classifier, bottom)
            return cls(classifier, tuple(labels), bottom, stored, None, shape)
        classes = classifier.class_names(labels)
        bottom, top, shape, spatial_axes = in_halves(classifier)
        stored_top, stored = _differentiable(top, shape), stored_bottom(classifier, bottom)
        return cls(classifier, classes, bottom, stored, stored_top, shape, spatial_axes)

    @classmethod
    @torch.no_grad()
    def of_clip(cls, encoder: Classifier, labels: Sequence[str]) -> "SplitModel":
        shape = tuple(encoder.network(torch.rand(1, *encoder.input_shape)).shape[1:])
        stored = StoredNetwork.of(encoder.network, encoder.input_shape)
        return cls(with_own_head(encoder), tuple(labels), encoder.network, stored, None, shape)

    def fitted_top(self, features: Tensor, labels: Tensor) -> StoredNetwork:
        head = fit_linear_head(features, labels, len(self.classes))
        return StoredNetwork.of(head, self.feature_shape)

    def pooled_embedder(self) -> ImageEmbedder:
        preprocessing = self.classifier.preprocessing
        digest = fingerprint(self.stored_bottom.digest(), preprocessing)
        network = nn.Sequential(self.bottom, Pool(self.spatial_axes))
        return ImageEmbedder("classifier", network, preprocessing, digest, self.device)

    def outputs(self, top: StoredNetwork, images: Sequence[KeyedImage], pooled: Tensor) -> Tensor:
        """f_top's output for each image. Where the features are a map, their mean does not tell."""
        if not self.spatial_axes:
            return torch.cat([top.onnx(rows) for rows in pooled.split(_ROWS_AT_ONCE)])
        preprocessing, network = self.classifier.preprocessing, nn.Sequential(self.bottom, top.onnx)
        digest = fingerprint(self.stored_bottom.digest(), top.digest(), preprocessing)
        return ImageEmbedder("decisions", network, preprocessing, digest, self.device).rows(images)

    def compare_with_the_file(self, images: Sequence[ImageSource]) -> None:
        """Uncut, an 8-bit head runs in integers, and on some CPUs those overflow."""
        network, preprocessing = self.classifier.network, self.classifier.preprocessing
        if self.top is None or not isinstance(network.model, OnnxModule):
            return
        some = [images[row] for row in range(0, len(images), -(-len(images) // _IMAGES_COMPARED))]
        whole, parts = (
            ImageEmbedder("", each, preprocessing, "")(some).flatten()
            for each in (network, nn.Sequential(self.bottom, self.top.onnx))
        )
        gap = (whole - parts).abs().max()
        if gap > _MOST_GAP * (whole.max() - whole.min()):
            log.warning(
                f"warning: the bundle's outputs will differ from the ONNX file's by up to "
                f"{gap:.2g}. On an x86 CPU without VNNI, ONNX Runtime's 8-bit products can "
                "overflow, and CounTEX's head does not; quantise again with reduce_range=True"
            )

    def samples(self, images: Sequence[ImageSource], pooled: Tensor) -> tuple[Tensor, Tensor]:
        """Whole features of as many images as a run can afford to keep, and their rows."""
        count = min(_MOST_SAMPLES, max(8, _SAMPLE_VALUES // math.prod(self.feature_shape)))
        rows = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:count]
        if len(self.feature_shape) == 1:
            return pooled[rows], rows
        embed = ImageEmbedder("", self.bottom, self.classifier.preprocessing, "", self.device)
        features = torch.cat([embed([images[row] for row in chunk]) for chunk in rows.split(32)])
        moved(self.bottom, CPU)
        return features, rows


def _differentiable(top: nn.Module, row: tuple[int, ...]) -> StoredNetwork:
    stored = StoredNetwork.of(top, row, prune=isinstance(top, Top))
    if node := without_a_gradient(stored.onnx.dequantised):
        raise InputError(
            f"CounTEX needs the gradient of f_top, and cfx has none for {node.op_type} in "
            f"{location(node)}; set split to a later place, or use Clarity"
        )
    return stored
