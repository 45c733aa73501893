"""Generated photographs of parts, half of them with one small flaw, and a CNN that finds it."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import nn
from torch.nn import functional

from tests.shapes import write_class_folders

CLASSES = ["pass", "fail"]


@dataclass(frozen=True)
class Parts:
    """`clean` are the same parts without their flaws, and `flaws` are True on those."""

    images: np.ndarray
    labels: np.ndarray
    clean: np.ndarray
    flaws: np.ndarray


def _smooth(random, size, rows, columns):
    coarse = Image.fromarray(random.standard_normal((rows, columns)).astype(np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))[..., None]


def _metal(random, size):
    """A brushed disc with a bore, on a dark belt. Its flaw is a bright scratch or a dark spot."""
    y, x = np.mgrid[:size, :size] / size
    centre, radius = random.uniform(0.46, 0.54, 2), random.uniform(0.39, 0.43)
    distance = np.hypot(x - centre[0], y - centre[1])[..., None]
    on_part = np.clip(np.minimum(radius - distance, distance - 0.08) * size, 0, 1)
    light = random.uniform(135, 170) + 30 * (x - y)[..., None] * random.uniform(-1, 1)
    steel = (light + 5 * _smooth(random, size, size, size // 12)) * [0.97, 1, 1.04]
    part = on_part * steel + (1 - on_part) * (38 + 3 * _smooth(random, size, size // 4, size // 4))
    angle = random.uniform(0, 2 * np.pi)
    place = (centre + random.uniform(0.18, 0.29) * np.array([np.cos(angle), np.sin(angle)])) * size
    draw = ImageDraw.Draw(flaw := Image.new("L", (size, size)))
    if random.random() < 0.5:
        half = random.standard_normal(2)
        half *= random.uniform(0.04, 0.07) * size / np.linalg.norm(half)
        draw.line([*(place - half), *(place + half)], 255, 2)
        return part, flaw, [240, 240, 245]
    draw.circle(tuple(place), random.uniform(0.015, 0.03) * size, 255)
    return part, flaw, [70, 55, 45]


def _wood(random, size):
    """A board that fills the picture. Its flaw is a crack or a drop of paint."""
    y = np.mgrid[:size, :size][0, ..., None] / size
    rings = np.sin(random.uniform(25, 45) * y + 1.5 * _smooth(random, size, 4, 3))
    shade = 1 + 0.07 * rings + 0.035 * _smooth(random, size, size // 2, size // 20)
    board = shade * random.uniform(0.85, 1.1) * [186, 140, 92]
    place = random.uniform(0.15, 0.85, 2) * size
    draw = ImageDraw.Draw(flaw := Image.new("L", (size, size)))
    if random.random() < 0.5:
        turns = random.uniform(0, 2 * np.pi) + 0.5 * random.standard_normal(4)
        steps = 0.03 * size * np.stack([np.cos(turns), np.sin(turns)], 1)
        draw.line((place + steps.cumsum(0)).ravel().tolist(), 255, 2)
        return board, flaw, [45, 30, 20]
    reach = random.uniform(0.015, 0.035, 2) * size
    draw.ellipse([*(place - reach), *(place + reach)], 255)
    return board, flaw, [90, 130, 170]


KINDS = {"metal": _metal, "wood": _wood}


def parts(kind, count, seed=0, size=224):
    random, rows = np.random.default_rng(seed), []
    for index in range(count):
        part, flaw, colour = KINDS[kind](random, size)
        cover = np.asarray(flaw.filter(ImageFilter.GaussianBlur(0.6)))[..., None] / 255
        cover = cover * (index % 2)
        noise = 2 * random.standard_normal(part.shape)
        flawed, clean = (
            (each + noise).round().clip(0, 255).astype(np.uint8)
            for each in (part + cover * (colour - part), part)
        )
        rows.append((flawed, index % 2, clean, cover[..., 0] > 0.2))
    return Parts(*map(np.array, zip(*rows, strict=True)))


def as_input(images):
    return torch.tensor(np.array(images)).permute(0, 3, 1, 2) / 255


def inspector(given, widths=(8, 16, 32), kernel=3, seed=0, steps=600):
    """Other widths, kernels and seeds give an independent judge. It learns from crops, quickly."""
    torch.manual_seed(seed)
    layers = []
    for before, after in zip((3, *widths), widths, strict=False):
        layers += [
            nn.Conv2d(before, after, kernel, 2, kernel // 2),
            nn.BatchNorm2d(after),
            nn.ReLU(),
        ]
    model = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 2))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    random, size = np.random.default_rng(seed), given.images.shape[1]
    centres = [np.argwhere(flaw).mean(0) if flaw.any() else None for flaw in given.flaws]

    def crop(row):
        centre = random.uniform(0, size, 2) if centres[row] is None else centres[row]
        top, left = (centre - 24 + random.uniform(-12, 12, 2)).clip(0, size - 48).astype(int)
        return given.images[row, top : top + 48, left : left + 48]

    for rows in random.integers(len(centres), size=(steps, 32)):
        logits = model(as_input([*map(crop, rows)]))
        optimiser.zero_grad()
        functional.cross_entropy(logits, torch.tensor(given.labels[rows])).backward()
        optimiser.step()
        schedule.step()
    return model.eval().requires_grad_(False)


SPOTS = ["pass", "bright", "dark"]


def source_of(pixels):
    """What an answer calls a training picture."""
    return hashlib.sha256(np.asarray(pixels).tobytes()).hexdigest()[:12]


def spotted(count, seed=0):
    """Small grainy plates, of which two in three have a spot of 3 by 3 pixels."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    images = random.normal(random.uniform(120, 135, (count, 1, 1, 1)), 4, (count, 24, 30, 3))
    for image, label, (y, x) in zip(
        images, labels, random.integers(2, 19, (count, 2)), strict=True
    ):
        image[y : y + 3, x : x + 3] += (0, 100, -100)[label]
    return images.clip(0, 255).astype(np.uint8), labels


def mislabelled_plates(folder, count=60, wrong=10):
    """Class folders in which some bright spots are labelled `pass`, and those files."""
    images, labels = spotted(count, seed=5)
    labels[1 : 3 * wrong : 3] = 0
    files = write_class_folders(folder, images, np.array(SPOTS)[labels])
    return folder, {*map(str, files[1 : 3 * wrong : 3])}


class GlobalMaxPool(nn.Module):
    """`make gpu-check` admits torch 2.11, which cannot export adaptive max pooling to ONNX."""

    def forward(self, maps):
        return functional.max_pool2d(maps, [int(side) for side in maps.shape[2:]])


class SpotFinder(nn.Module):
    def forward(self, images):
        grey = functional.avg_pool2d(images.mean(1, keepdim=True) - 0.5, 3, 1)
        peaks = GlobalMaxPool().forward(torch.cat([grey * 0 + 0.2, grey, -grey], 1))
        return 50 * peaks.flatten(1)


def spot_cnn(as_labels=False):
    """`SpotFinder` as layers with weights. Its labels are the two kinds of spot."""
    conv, head = nn.Conv2d(3, 2, 3), nn.Linear(2, 3 - as_labels)
    conv.weight.data = torch.tensor([1.0, -1]).view(2, 1, 1, 1).repeat(1, 3, 3, 3) / 27
    conv.bias.data = torch.tensor([-0.5, 0.5])
    head.weight.data = 50 * torch.eye(3)[as_labels:, 1:].contiguous()
    head.bias.data = torch.tensor([-10.0, -10] if as_labels else [10.0, 0, 0])
    layers = conv, nn.ReLU(), GlobalMaxPool(), nn.Flatten(), head
    return nn.Sequential(*layers).eval().requires_grad_(False)
