"""The user's whole classifier, as a Clarity run keeps it."""

from dataclasses import asdict, dataclass
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from cfx_runtime.bundle import records
from cfx_training.runs import Run
from cfx_training.user_model.classifier import Classifier
from cfx_training.user_model.decisions import Decision
from cfx_training.user_model.loading.sigmoids import before_sigmoid
from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.onnx_graphs.standard import standardised
from cfx_training.user_model.storing.stored_networks import StoredNetwork, only_program

_NAME = "classifier"


@dataclass(frozen=True)
class StoredClassifier:
    """`network` takes floats in 0..1, [N, C, H, W], and gives the model's own output."""

    network: StoredNetwork
    decision: Decision

    @classmethod
    def of(cls, classifier: Classifier) -> "StoredClassifier":
        network = StoredNetwork.of(classifier.network, classifier.input_shape)
        return cls(*before_sigmoid(network, classifier.decision))

    @classmethod
    def read(cls, run: Run) -> "StoredClassifier | None":
        if "decision" not in run.index.model:
            return None
        height, width, channels = run.index.preprocessing.shape
        row = channels, height, width
        if run.index.format_version == 1 and f"{_NAME}.onnx" in run.files:
            network = _file_of_format_1(run, row)
        else:
            network = StoredNetwork.read(run, _NAME, row)
        return cls(network, records.parse(Decision, run.index.model["decision"], "decision"))

    def description(self) -> dict[str, Any]:
        return {"decision": asdict(self.decision)}

    def files(self) -> dict[str, bytes]:
        return self.network.files(_NAME)

    def logits(self, images: Tensor) -> Tensor:
        return self.decision.logits(self.network(images))


def _file_of_format_1(run: Run, row: tuple[int, ...]) -> StoredNetwork:
    """Format 1 keeps the user's ONNX file as it came, and its input transform as a program."""
    transform = only_program(run, _NAME)
    original = onnx.load_from_string(run.files[f"{_NAME}.onnx"])
    model = standardised(original, transform(torch.zeros(2, *row)).shape[1:])
    return StoredNetwork.of(nn.Sequential(transform, OnnxModule(model)), row)
