"""CNNs for digits that owe nothing to cfx's own training code."""

import numpy as np
import torch
from torch import nn


def small_cnn(classes=10):
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, classes)),
    )


def as_input(images):
    return torch.tensor(np.array(images))[:, None] / 255


def train_cnn(model, images, labels, epochs=2):
    inputs, labels = as_input(images), torch.tensor(np.array(labels, int))
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(inputs)).split(128)]
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=len(batches))
    model.to(memory_format=torch.channels_last)
    for rows in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.to(memory_format=torch.contiguous_format).eval().requires_grad_(False)
