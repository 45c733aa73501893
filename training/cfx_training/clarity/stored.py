"""What a Clarity run holds, and how it is read back."""

from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from cfx_runtime.bundle import records
from cfx_runtime.errors import InputError
from cfx_runtime.warning_codes import Warnings, ensemble_warnings
from cfx_training.clarity.baselines import Baselines
from cfx_training.clarity.networks import Architecture, ClarityModel
from cfx_training.runs import Run, tensor_file
from cfx_training.user_model.storing.stored_classifier import StoredClassifier

Networks = TypeVar("Networks", ClarityModel, Baselines)


@dataclass(frozen=True)
class ClarityRun:
    """`class_latents` are the classes' mean z. `held_out` are pixels for the export to measure."""

    model: ClarityModel
    class_latents: Tensor
    held_out: Tensor
    classifier: StoredClassifier | None = None
    baselines: Baselines | None = None
    warnings: Warnings = ()

    @property
    def multi_label(self) -> bool:
        return self.classifier is not None and self.classifier.decision.multi_label

    def description(self) -> dict[str, Any]:
        size = {"architecture": asdict(self.model.size)}
        return size | (self.classifier.description() if self.classifier else {})

    def files(self) -> dict[str, bytes]:
        samples = {"class_latents": self.class_latents, "held_out": self.held_out}
        files = {
            "model.pt": tensor_file(self.model.state_dict()),
            "samples.pt": tensor_file(samples),
        }
        if self.baselines:
            files["baselines.pt"] = tensor_file(self.baselines.state_dict())
        return files | (self.classifier.files() if self.classifier else {})

    @classmethod
    def read(cls, run: Run) -> "ClarityRun":
        model, samples = read_model(run), run.tensors("samples.pt")
        return cls(
            model,
            samples["class_latents"],
            samples["held_out"],
            StoredClassifier.read(run),
            _loaded(Baselines, run, "baselines.pt") if "baselines.pt" in run.files else None,
            ensemble_warnings(run.index.quality, len(run.index.classes)),
        )


def read_model(run: Run) -> ClarityModel:
    """The VAE and the ensemble, which open even where the user's classifier does not."""
    if run.index.kind != "clarity":
        raise InputError(f"this needs a clarity run, and was given a {run.index.kind} run")
    return _loaded(ClarityModel, run, "model.pt")


def _loaded(kind: type[Networks], run: Run, file: str) -> Networks:
    with torch.random.fork_rng([]):
        networks = kind(
            records.parse(Architecture, run.index.model["architecture"], "architecture")
        )
    networks.load_state_dict(run.tensors(file))
    return networks.eval().requires_grad_(False)
