"""A comparison is only fair with one model on both sides."""

from collections.abc import Sequence

import click
import numpy as np
import torch

import cfx_runtime as cfx
from cfx_runtime.inputs.images import Pixels
from cfx_training.pixels import to_unit
from cfx_training.user_model.classifier import Normalised


@torch.no_grad()
def check_same_model(
    explainer: cfx.Explainer, network: Normalised, pictures: Sequence[Pixels]
) -> None:
    theirs = network(to_unit(torch.tensor(np.array(pictures)))).softmax(1).numpy()
    if not np.allclose(explainer.predict(pictures), theirs, atol=1e-3):
        raise click.ClickException("the bundle is not of this model; build or export it again")
