"""Where in an image the evidence for each concept lies."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cfx_export.graphs.values import Port, Value, op
from cfx_export.search.plans import Stage
from cfx_runtime.bundle.declarations import MAPS
from cfx_training.countex.evidence import Evidence
from cfx_training.countex.projectors import Projector
from cfx_training.onnx_graphs.modules import OnnxModule
from cfx_training.pixels import to_unit

# The strength at which a map reads one half. An object fills few positions, so they are strong.
_HALF_STRENGTH = 4.0


@dataclass(frozen=True)
class ConceptMaps:
    """With z a concept's strength at a position, its map is z₊/(z₊ + 4), in 0..1."""

    evidence: Evidence
    at_positions: Projector
    positions: OnnxModule

    @property
    def port(self) -> Port:
        return Port("positions", self.positions.output_row)

    def stage(self) -> Stage:
        (weight, bias), ((first, offset),) = self.evidence.of_projected, self.at_positions.layers
        kernel = (first @ weight).T[:, :, None, None].contiguous()
        z: Value = op("Relu", op("Conv", self.port, kernel, offset @ weight + bias))
        result = Port(MAPS, (len(bias), *self.positions.output_row[1:]))
        return Stage(result, z / (z + _HALF_STRENGTH), self._in_torch)

    def _in_torch(self, pixels: Tensor) -> Tensor:
        weight, bias = self.evidence.of_projected
        vectors = torch.movedim(self.positions(to_unit(pixels)), 1, -1)
        z = torch.movedim(self.at_positions(vectors) @ weight + bias, -1, 1).relu()
        return z / (z + _HALF_STRENGTH)
