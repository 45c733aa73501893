"""Learn a graph's shapes by running it, which works wherever shape inference gives up."""

import numpy as np
import onnx

from cfx_training.user_model.onnx_graphs.editing import carrying_a_gradient, dependents
from cfx_training.user_model.onnx_graphs.executing import EveryTensor

Shape = tuple[int, ...]

# Stands in a shape for a size that grows with the batch. `Reshape` infers such a size.
VARIES = -1


class Probe:
    """Every tensor of a model, for a batch of 2 unless the model fixes its size.

    `shapes` also tell what changes with the batch. `active` tensors carry a gradient. Those
    `on_values` depend on the inputs' values, and the `unsettled` on those or on the batch size.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        every_tensor, self.on_values = EveryTensor(model), dependents(model.graph)
        larger = every_tensor.of_noise(3)
        shapes = {name: np.shape(array) for name, array in larger.items()}
        larger = {name: larger[name] for name in larger.keys() - self.on_values}
        self.arrays = every_tensor.of_noise(2)
        self.shapes = {
            name: tuple(
                a if a == b else VARIES for a, b in zip(np.shape(x), shapes[name], strict=True)
            )
            for name, x in self.arrays.items()
        }
        self.unsettled = self.on_values | {
            name for name, x in larger.items() if not np.array_equal(x, self.arrays[name])
        }
        self.active = carrying_a_gradient(model.graph, self.arrays)
