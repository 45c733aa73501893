"""What a Clarity run holds, and how it is read back."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from cfx_runtime import records
from cfx_training.clarity.models import Architecture, ClarityModel
from cfx_training.runs import Run, tensor_file


@dataclass(frozen=True)
class ClarityRun:
    """`class_latents` are the classes' mean z. `held_out` are pixels for the export to measure."""

    model: ClarityModel
    class_latents: Tensor
    held_out: Tensor

    def description(self) -> dict[str, Any]:
        return {"architecture": asdict(self.model.size)}

    def files(self) -> dict[str, bytes]:
        samples = {"class_latents": self.class_latents, "held_out": self.held_out}
        return {
            "model.pt": tensor_file(self.model.state_dict()),
            "samples.pt": tensor_file(samples),
        }

    @classmethod
    def read(cls, run: Run) -> "ClarityRun":
        size = records.parse(Architecture, run.index.model["architecture"], "architecture")
        with torch.random.fork_rng([]):
            model = ClarityModel(size)
        model.load_state_dict(run.tensors("model.pt"))
        return cls(model.eval().requires_grad_(False), **run.tensors("samples.pt"))
