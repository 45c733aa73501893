"""What a run keeps of its training images, so that an answer can rest on evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from cfx_training.countex.embeddings import ImageEmbedder, KeyedImage
from cfx_training.countex.projectors import Projector, ridge_projector
from cfx_training.countex.split_model import SplitModel
from cfx_training.data.data_sets import fingerprint
from cfx_training.runs import Run, tensor_file
from cfx_training.user_model.distribution import Distribution
from cfx_training.user_model.heads import Pool
from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.onnx_graphs.positions import only_positions, with_positions

GROUNDING_FILE = "grounding.pt"

_MOST_IMAGES_FOR_MAPS = 1000


@dataclass(frozen=True)
class Grounding:
    """It holds no concept, so concepts can be added later.

    `embeddings` are CLIP's of the training images, and `predictions` are the classifier's.
    `at_positions` is g_proj for one position of the last feature map, if the model has one.
    """

    embeddings: Tensor
    predictions: Tensor
    distribution: Distribution
    at_positions: Projector | None

    @classmethod
    def read(cls, run: Run, embeddings: Mapping[str, Tensor]) -> "Grounding | None":
        if GROUNDING_FILE not in run.files:
            return None
        stored = run.tensors(GROUNDING_FILE)
        return cls(
            torch.stack([embeddings[bytes(row).hex()] for row in stored["digests"].numpy()]),
            stored["said"],
            Distribution(*(stored[field.name] for field in fields(Distribution))),
            Projector.from_state(stored, "") if "weights.0" in stored else None,
        )

    def file(self, digests: list[str]) -> bytes:
        """The embeddings are in the run already, under these digests."""
        tensors = {
            "digests": torch.tensor([[*bytes.fromhex(key)] for key in digests], dtype=torch.uint8),
            "said": self.predictions,
            **vars(self.distribution),
        }
        return tensor_file(tensors | (self.at_positions.state_dict() if self.at_positions else {}))


def fit_at_positions(
    model: SplitModel, images: list[KeyedImage], pooled: Tensor, g_proj: Projector | None
) -> Projector | None:
    """A linear map from the mean of the last feature map to what g_proj makes of the features.

    Most CNNs' features are that mean. Any other model is run again, on some of the images.
    """
    preprocessing, bottom = model.classifier.preprocessing, model.stored_bottom
    graph = with_positions(bottom.onnx.model, preprocessing.height, preprocessing.width)
    if graph is None:
        return None
    network = nn.Sequential(OnnxModule(only_positions(graph)), Pool((2, 3)))
    digest = fingerprint("positions", bottom.digest(), preprocessing)
    embed = ImageEmbedder("positions", network, preprocessing, digest)
    projected = g_proj(pooled) if g_proj else pooled
    first = embed([images[0][1]])[0]
    if first.shape == pooled[0].shape and (first - pooled[0]).norm() <= 0.02 * first.norm():
        return g_proj if g_proj and len(g_proj.layers) == 1 else ridge_projector(pooled, projected)
    rows = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    chosen = [images[row] for row in rows[:_MOST_IMAGES_FOR_MAPS]]
    return ridge_projector(embed.rows(chosen), projected[rows[: len(chosen)]])
