"""Where in an image the evidence for each concept lies."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.values import Port, op
from cfx_export.search.plans import Stage
from cfx_runtime.bundle.declarations import MAPS
from cfx_training.countex.concept_scores import Evidence
from cfx_training.countex.projectors import Projector
from cfx_training.pixels import to_unit
from cfx_training.user_model.onnx_graphs.modules import OnnxModule


@dataclass(frozen=True)
class ConceptMaps:
    """With z a concept's strength at a position, its map is z₊/(z₊ + r + 1), smoothed by 1-2-1.

    r is the root mean square of all strengths there. Without it, any object that excites the
    features would light up for every concept.
    """

    evidence: Evidence
    at_positions: Projector
    positions: OnnxModule

    @property
    def port(self) -> Port:
        return Port("positions", self.positions.output_row)

    def stage(self) -> Stage:
        (weight, bias), ((first, offset),) = self.evidence.of_projected, self.at_positions.layers
        kernel = (first @ weight).T[:, :, None, None].contiguous()
        z = op("Conv", self.port, kernel, offset @ weight + bias)
        spread, present = z.reduce("L2", 1) / len(bias) ** 0.5, op("Relu", z)
        maps = present / (present + (spread + 1))
        for pad in (1, 0):
            maps = op("AveragePool", maps, kernel_shape=[2, 2], pads=[pad] * 4)
        result = Port(MAPS, (len(bias), *self.positions.output_row[1:]))
        return Stage(result, maps, self._in_torch)

    def _in_torch(self, pixels: Tensor) -> Tensor:
        weight, bias = self.evidence.of_projected
        vectors = torch.movedim(self.positions(to_unit(pixels)), 1, -1)
        z = torch.movedim(self.at_positions(vectors) @ weight + bias, -1, 1)
        maps = z.relu() / (z.relu() + z.square().mean(1, keepdim=True).sqrt() + 1)
        padded = functional.pad(maps, (1, 1, 1, 1), mode="replicate")
        return functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1)
