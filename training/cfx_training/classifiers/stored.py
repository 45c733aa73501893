"""The user's whole classifier, as a Clarity run keeps it."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from cfx_runtime.bundle import records
from cfx_training.classifiers.classifier import Classifier, Normalised
from cfx_training.classifiers.decisions import Decision
from cfx_training.classifiers.onnx_models import OnnxModel
from cfx_training.classifiers.programs import freeze, thaw
from cfx_training.runs import Run

_PROGRAM_FILE, _ONNX_FILE = "classifier.pt2", "classifier.onnx"


class _InputTransform(nn.Module):
    def __init__(self, network: Normalised) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network.prepared(images)


@dataclass(frozen=True)
class StoredClassifier:
    """`program` is the frozen model, or, where `onnx` holds the model, its input transform."""

    program: bytes
    onnx: OnnxModel | None
    decision: Decision

    @classmethod
    def of(cls, classifier: Classifier) -> "StoredClassifier":
        network = classifier.network
        onnx = network.model if isinstance(network.model, OnnxModel) else None
        frozen = freeze(_InputTransform(network) if onnx else network, classifier.input_shape)
        return cls(frozen, onnx, classifier.decision)

    @classmethod
    def read(cls, run: Run) -> "StoredClassifier | None":
        if _PROGRAM_FILE not in run.files:
            return None
        return cls(
            run.files[_PROGRAM_FILE],
            OnnxModel(run.files[_ONNX_FILE]) if _ONNX_FILE in run.files else None,
            records.parse(Decision, run.index.model["decision"], "decision"),
        )

    def description(self) -> dict[str, Any]:
        return {"decision": asdict(self.decision)}

    def files(self) -> dict[str, bytes]:
        return {_PROGRAM_FILE: self.program} | (
            {_ONNX_FILE: self.onnx.content} if self.onnx else {}
        )

    @cached_property
    def module(self) -> nn.Module:
        return thaw(self.program)

    def raw_output(self, images: Tensor) -> Tensor:
        """From floats in 0..1, [N, C, H, W]."""
        output: Tensor = self.onnx(self.module(images)) if self.onnx else self.module(images)
        return output

    def logits(self, images: Tensor) -> Tensor:
        return self.decision.logits(self.raw_output(images))
