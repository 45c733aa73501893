"""The tests' tiny runs, with a made-up CLIP that needs nothing but torch."""

import os
import zlib
from contextlib import contextmanager
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.countex import clip, clip_space
from cfx_training.user_model.classifier import Classifier, Normalised
from tests.tiny_runs import TinyRuns

_SIDE = 16


class _PlainRuns(TinyRuns):
    clip = "made up"


@contextmanager
def plain_runs(folder, clip_width):
    with (
        mock.patch.object(clip_space, "load_clip", return_value=_made_up_clip(clip_width)),
        mock.patch.dict(os.environ, CFX_CACHE=str(folder / "cache")),
    ):
        yield _PlainRuns(folder)


def _made_up_clip(width):
    """A random network for pictures, and a random direction for each prompt."""
    torch.manual_seed(0)
    tower = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.GELU(), nn.Flatten(), nn.Linear(128, width))
    network = Normalised(clip._UnitEmbedding(tower.eval()), (0.5,) * 3, (0.25,) * 3)

    def encode_text(prompts):
        seeds = (torch.Generator().manual_seed(zlib.crc32(text.encode())) for text in prompts)
        return functional.normalize(torch.stack([torch.randn(width, generator=s) for s in seeds]))

    encoder = Classifier(network, Preprocessing(_SIDE, _SIDE, 3), None)
    return clip.Clip(tower, encoder, encode_text, lambda prompt: len(prompt.split()), 77)
