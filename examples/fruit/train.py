"""A small CNN and its training, which stand for your own. Nothing here uses cfx."""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

_CLASSES = ("bruised", "fresh")
_STEPS, _BATCH = 120, 32


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise((3, 8, 16, 32)):
        layers += nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(32, 2))


def train(folder: Path) -> nn.Module:
    files = sorted(folder.glob("*/*.png"))
    pixels = torch.tensor(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2) / 255
    labels = torch.tensor([_CLASSES.index(file.parent.name) for file in files])
    torch.manual_seed(0)
    model = network()
    optimiser = torch.optim.Adam(model.parameters(), 0.003)
    for rows in torch.randint(len(files), (_STEPS, _BATCH)):
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(pixels[rows]), labels[rows]))
        optimiser.step()
    return model


if __name__ == "__main__":
    torch.save(train(Path(sys.argv[1])).state_dict(), "weights.pt")
