"""Training on a device, through the public calls and under PyTorch's default settings."""

import os
from unittest import mock

import numpy as np
import torch
from torch import nn

import cfx_runtime as cfx
import cfx_training
from cfx_training.countex.stored import CountexRun
from cfx_training.runs import read_run
from tests.flawed_parts import as_input
from tests.shapes import shapes
from tests.tiny_runs import CLARITY_ALONE

# TF32 keeps 10 bits, and would be off by about ten times this.
_TOLERANCE = 1e-4


class Shifted(nn.Module):
    """Its offset is a plain attribute, which `Module.to` leaves behind."""

    def __init__(self, model):
        super().__init__()
        self.model, self.offset = model, torch.full((3, 1, 1), 0.01)

    def forward(self, images):
        return self.model(images - self.offset)


def clarity(tiny, device):
    run, model = tiny.folder / "clarity-on-device", Shifted(tiny.cnn).eval()
    described = tiny.described(factory=model, split=None)
    quality = cfx_training.train_clarity(
        shapes(600), run, classifier=described, epochs=12, device=device
    )
    images = shapes(20, seed=9)[0]
    with torch.no_grad():
        expected = model(as_input(images)).softmax(1).numpy()
    explainer = cfx.load(tiny.export(run, **CLARITY_ALONE), device="cpu")
    error = float(np.abs(explainer.predict(images) - expected).max())
    passed = quality["ensemble_agreement"] > 0.9 and error <= _TOLERANCE
    yield {"device": device, "error": error, "passed": passed} | quality


def countex(tiny, device):
    """The features that the device gave, against the CPU's. Neither may come from a cache."""
    described = tiny.described(factory=Shifted(tiny.cnn).eval(), split=None)
    features = []
    for number, place in enumerate((device, "cpu")):
        with mock.patch.dict(os.environ, CFX_CACHE=str(tiny.folder / f"cache-{number}")):
            run = tiny.countex(f"on-device-{number}", described, device=place, projector="mlp")
        features.append(CountexRun.read(read_run(run)).held_out)
    error = float((features[0] - features[1]).abs().max() / features[1].abs().max())
    yield {"device": device, "error": error, "passed": error <= _TOLERANCE}
