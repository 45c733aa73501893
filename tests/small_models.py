"""Untrained models whose classes still depend on the picture, for tests of what reaches them."""

import numpy as np
import torch
from PIL import Image
from torch import nn

CLASSES = ["a", "b", "c"]


def blotches(count, height=24, width=24, seed=0):
    """Smooth grey pictures in 0..1, [N, H, W]."""
    coarse = torch.rand(count, 1, 4, 4, generator=torch.Generator().manual_seed(seed))
    return nn.functional.interpolate(coarse, (height, width), mode="bilinear")[:, 0].numpy()


@torch.no_grad()
def balanced_model(inputs, before=(), classes=3):
    """Its head is scaled so that `inputs`, [N, C, H, W], fall into every class."""
    torch.manual_seed(0)
    body = nn.Conv2d(inputs.shape[1], 8, 3, 2, 1), nn.Tanh(), nn.Conv2d(8, 8, 3, 2, 1), nn.Tanh()
    head = nn.Linear(8, classes)
    model = nn.Sequential(*before, *body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head).eval()
    logits = model(inputs)
    gain = 2 / logits.std(0)
    head.weight *= gain[:, None]
    head.bias.copy_((head.bias - logits.mean(0)) * gain)
    return model.requires_grad_(False)


def described(model, **keys):
    return {"factory": model, "height": 24, "width": 24, "classes": CLASSES} | keys


def saved(folder, pictures, labels=None, **options):
    """As PNG files, in class folders if there are labels. Returns them in order."""
    files = []
    for row, picture in enumerate(pictures):
        place = folder if labels is None else folder / CLASSES[labels[row]]
        place.mkdir(parents=True, exist_ok=True)
        files.append(place / f"{row:03}.png")
        Image.fromarray(np.asarray(picture)).save(files[-1], **options)
    return files
