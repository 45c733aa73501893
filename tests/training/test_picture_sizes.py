"""Clarity on photographs, on large pictures, and under a classifier that crops."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
from cfx_training import train_clarity
from cfx_training.clarity.networks import Architecture, ClarityModel, are_photographs
from cfx_training.clarity.stored import ClarityRun
from cfx_training.clarity.vae_training import fit_vae
from cfx_training.fitting import Checkpoint
from cfx_training.pixels import to_unit
from cfx_training.runs import read_run
from tests.export.layer_zoo import Apply
from tests.shapes import shapes


def grainy(pixels):
    grain = np.random.default_rng(0).normal(30, 4, pixels.shape)
    return (0.75 * pixels + grain).clip(0, 255).astype(np.uint8)


def test_grain_tells_photographs_from_drawings(digits):
    drawings = shapes(20)[0]
    assert are_photographs(torch.tensor(grainy(drawings)))
    assert not are_photographs(torch.tensor(drawings))
    assert not are_photographs(torch.tensor(digits[..., None]))


def test_the_vae_for_photographs_learns_them(tmp_path):
    pixels = torch.tensor(grainy(shapes(360)[0]))
    torch.manual_seed(0)
    model = ClarityModel(Architecture.for_images((14, 18, 3), 3, photographs=True))
    fit_vae(model, pixels[:300], torch.arange(300) % 3, 12, 0, Checkpoint(tmp_path / "state", ""))
    held_out = to_unit(pixels[300:])
    error = (model.decoder(model.encoder(held_out)) - held_out).square().mean()
    assert error < 0.7 * held_out.var(0).mean()


def test_a_vae_that_works_smaller_learns_the_full_picture(tmp_path):
    pixels = torch.tensor(grainy(shapes(360, 15, 19)[0]))
    size = Architecture.for_images((15, 19, 3), 3, photographs=True)
    torch.manual_seed(0)
    model = ClarityModel(replace(size, shrink=2))
    fit_vae(model, pixels[:300], torch.arange(300) % 3, 24, 0, Checkpoint(tmp_path / "state", ""))
    held_out = to_unit(pixels[300:])
    error = (model.decoder(model.encoder(held_out)) - held_out).square().mean()
    assert error < 0.8 * held_out.var(0).mean()


def test_a_large_cropped_photograph_comes_back_padded_to_its_size(tmp_path):
    """130 by 37 is shrunk by 2, and neither side is divided by the halvings."""
    levels = np.linspace(0, 255, 60)[np.random.default_rng(0).permutation(60)]
    images = grainy(np.broadcast_to(levels[:, None, None], (60, 135, 44)))
    brightness = Apply(lambda x: 20 * (x.mean((2, 3)) - 0.5))
    model = {"factory": nn.Sequential(brightness), "classes": ["dark", "light"], "output": "logit"}
    model |= {"height": 130, "width": 37, "resize": (135, 44), "channel_order": "grey"}
    train_clarity((images, None), tmp_path / "run", classifier=model, epochs=3)
    size = ClarityRun.read(read_run(tmp_path / "run")).model.size
    assert (size.shrink, size.dense, size.padding) == (2, None, (30, 27))

    cfx_export.export(
        tmp_path / "run", tmp_path / "bundle", methods=["clarity"], gradient="analytic"
    )
    explainer = cfx.load(tmp_path / "bundle")
    assert explainer.reconstruct(images[:2]).shape == (2, 135, 44)
    results = explainer.explain_batch(images[:10])
    answers = np.array([result.image for result in results])
    assert answers.shape == (10, 135, 44)
    light = brightness(torch.tensor(answers[:, None, 2:132, 4:41]) / 255).sigmoid()[:, 0].numpy()
    targets = np.array([result.target_index for result in results])
    assert [r.probability for r in results] == pytest.approx(abs(1 - targets - light), abs=1e-4)
    assert explainer.predict(answers)[:, 1] == pytest.approx(light, abs=1e-4)
    assert [r.status == "found" for r in results] == ((light > 0.5) == targets).tolist()
    assert any(result.status == "found" for result in results)
