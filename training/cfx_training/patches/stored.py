"""What a run holds for the method `patch`, and how it is read back."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import Tensor

from cfx_runtime.adjustments.class_measures import MEASURES_FILE, ClassMeasures
from cfx_runtime.adjustments.controls import measure
from cfx_runtime.bundle import records
from cfx_runtime.patches.bank import Bank
from cfx_runtime.similarity.index import INDEX_FILE, Projection, digests_in, index_file
from cfx_training.runs import Run, tensor_file
from cfx_training.user_model.decisions import Decision
from cfx_training.user_model.distribution import Distribution
from cfx_training.user_model.onnx_graphs.editing import row_shape
from cfx_training.user_model.onnx_graphs.positions import FeatureMap
from cfx_training.user_model.storing.stored_networks import StoredNetwork

_KEY, _SAMPLE_FILE, _DISTRIBUTION_FILE = "patches", "sample.npz", "distribution.pt"


@dataclass(frozen=True)
class Model:
    """The classifier: `bottom` takes floats in 0..1, and any `top` takes what that gives."""

    bottom: StoredNetwork
    top: StoredNetwork | None
    decision: Decision

    @classmethod
    def read(cls, run: Run) -> "Model":
        height, width, channels = run.index.preprocessing.shape
        bottom, top = StoredNetwork.read(run, "bottom", (channels, height, width)), None
        if "top.onnx" in run.files:
            top = StoredNetwork.read(run, "top", row_shape(bottom.onnx.model.graph.output[0]))
        return cls(bottom, top, records.parse(Decision, run.index.model["decision"], "decision"))

    def files(self) -> dict[str, bytes]:
        return self.bottom.files("bottom") | (self.top.files("top") if self.top else {})

    @property
    def is_rounded(self) -> bool:
        return (self.top or self.bottom).is_rounded

    def logits(self, of_bottom: Tensor) -> Tensor:
        return self.decision.logits(self.top(of_bottom) if self.top else of_bottom)

    def predicted(self, of_bottom: Tensor) -> Tensor:
        return self.decision.said(self.logits(of_bottom))


@dataclass(frozen=True)
class Patches:
    """`sample` holds random pictures of each outcome, with no evidence yet.

    `distribution` takes a picture's summary: the means of the feature maps `summarised`.
    """

    sample: Bank
    summarised: tuple[FeatureMap, ...]
    distribution: Distribution
    index_file: bytes
    measures: ClassMeasures

    @classmethod
    def read(cls, run: Run) -> "Patches | None":
        if _KEY not in run.index.model:
            return None
        maps = (records.parse(FeatureMap, x, _KEY) for x in run.index.model[_KEY]["summarised"])
        distribution = Distribution(**run.tensors(_DISTRIBUTION_FILE))
        sample = Bank.read(run.files[_SAMPLE_FILE])
        # Written anew, since format 3 also has every image's name and thumbnail there.
        index = index_file(
            Projection.read(run.files[INDEX_FILE]), digests_in(run.files[INDEX_FILE])
        )
        if MEASURES_FILE in run.files:
            measures = ClassMeasures.read(run.files[MEASURES_FILE])
        else:
            measures = _measures_of_sample(sample, run)
        return cls(sample, tuple(maps), distribution, index, measures)

    def description(self) -> dict[str, Any]:
        return {_KEY: {"summarised": [*map(asdict, self.summarised)]}}

    def files(self) -> dict[str, bytes]:
        distribution = tensor_file(vars(self.distribution))
        return {
            _SAMPLE_FILE: self.sample.file(),
            _DISTRIBUTION_FILE: distribution,
            INDEX_FILE: self.index_file,
            MEASURES_FILE: self.measures.file(),
        }


def _measures_of_sample(sample: Bank, run: Run) -> ClassMeasures:
    """A run of format 3 has no measures, but its pictures are a fair sample of each outcome."""
    multi_label = records.parse(Decision, run.index.model["decision"], "decision").multi_label
    outcomes = len(run.index.classes) * (2 if multi_label else 1)
    measures = [measure(sample.picture(index)) for index in range(len(sample.ends))]
    rows_of = [sample.uses[sample.uses[:, 0] == x, 1].astype(np.intp) for x in range(outcomes)]
    return ClassMeasures.of(measures, rows_of, by_label=False, multi_label=multi_label)
