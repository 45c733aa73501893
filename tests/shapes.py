"""A made-up data set that tiny models learn in a second."""

from collections import OrderedDict

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn

CLASSES = ("bar", "box", "post")
LABELS = ("wide", "tall")


def shapes(count, height=14, width=18, colour=True, seed=0):
    random = np.random.default_rng(seed)
    images, labels = [], []
    for index in range(count):
        label = CLASSES[index % len(CLASSES)]
        reach_x, reach_y = {"bar": (0.35, 0.08), "box": (0.3, 0.3), "post": (0.08, 0.35)}[label]
        x, y = random.uniform(0.42, 0.58, 2)
        box = np.array([x - reach_x, y - reach_y, x + reach_x, y + reach_y]) * ([width, height] * 2)
        image = Image.new("RGB", (width, height))
        ImageDraw.Draw(image).rectangle(box.tolist(), tuple(random.integers(120, 256, 3).tolist()))
        images.append(np.asarray(image if colour else image.convert("L")))
        labels.append(label)
    return np.array(images), np.array(labels)


def distinct_shapes(count, seed):
    """Without a grain of its own, a rectangle is a duplicate of every other in the same place."""
    images, labels = shapes(count, seed=seed)
    random, grey = np.random.default_rng(0), (*images.shape[:3], 1)
    images = np.maximum(images * random.uniform(0.6, 1, grey), random.uniform(0, 20, grey))
    return images.astype(np.uint8), labels


def write_class_folders(folder, images, labels):
    files = [folder / label / f"{index:03}.png" for index, label in enumerate(labels)]
    for file, image in zip(files, images, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    return files


def shapes_cnn(classes=3):
    return nn.Sequential(
        OrderedDict(
            stem=nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            body=nn.Sequential(nn.Conv2d(8, 12, 3, padding=1), nn.GELU()),
            pool=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            head=nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, classes)),
        )
    )


def trained_shapes_cnn(seed=0):
    torch.manual_seed(seed)
    model, (images, _) = shapes_cnn(), shapes(300)
    inputs, labels = torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.arange(300) % 3
    optimiser = torch.optim.Adam(model.parameters(), 0.02)
    with torch.enable_grad():
        for rows in torch.randint(300, (120, 32)):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
            optimiser.step()
    return model.eval().requires_grad_(False)


def trained_label_cnn(cnn):
    """A new head for the labels, which a box has both of."""
    inputs = torch.tensor(shapes(300)[0]).permute(0, 3, 1, 2) / 255
    features, on = cnn[:3](inputs), torch.tensor([[1.0, 0], [1, 1], [0, 1]]).repeat(100, 1)
    torch.manual_seed(0)
    optimiser = torch.optim.Adam((head := nn.Linear(12, 2)).parameters(), 0.05)
    with torch.enable_grad():
        for _ in range(200):
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(head(features), on).backward()
            optimiser.step()
    return nn.Sequential(*cnn[:3], head).eval().requires_grad_(False)
