"""Textured pictures whose class is their colour cast, and models that look at nothing else."""

import numpy as np
import torch
from torch import nn

CASTS = ["green", "pink", "bright"]
# For each class, the usual gain on red, green and blue.
_GAINS = np.array([[0.95, 1.1, 0.95], [1.05, 0.9, 1.05], [1.4, 1.4, 1.4]])


def cast_pictures(count, seed=0, size=(24, 30)):
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    coarse = random.normal(110, 14, (count, size[0] // 3, size[1] // 3, 1))
    texture = coarse.repeat(3, 1).repeat(3, 2) + random.normal(0, 4, (count, *size, 3))
    gains = _GAINS[labels] * random.normal(1, 0.01, (count, 3))
    return (texture * gains[:, None, None]).round().clip(0, 255).astype(np.uint8), labels


def cast_cnn():
    """Its features are the greenness, and the brightness above 0.5."""
    conv, head = nn.Conv2d(3, 3, 3), nn.Linear(3, 3)
    rows = torch.tensor([[-0.5, 1, -0.5], [0.5, -1, 0.5], [1 / 3, 1 / 3, 1 / 3]])
    conv.weight.data = rows[:, :, None, None].repeat(1, 1, 3, 3) / 9
    conv.bias.data = torch.tensor([0.2, 0.2, -0.3])
    head.weight.data = torch.diag(torch.tensor([30.0, 30, 30]))
    head.bias.data = torch.tensor([-6.0, -6, -6])
    layers = conv, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head
    return nn.Sequential(*layers).eval().requires_grad_(False)


def described(**keys):
    return {"factory": cast_cnn(), "height": 24, "width": 30, "classes": CASTS} | keys
