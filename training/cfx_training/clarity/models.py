"""Clarity's networks, sized from the images."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Architecture:
    """`channels` has one entry for each halving of the picture."""

    image_shape: tuple[int, int, int]
    classes: int
    latent: int
    channels: tuple[int, ...]
    dense: int
    members: int
    hidden: tuple[int, ...]

    @classmethod
    def for_images(cls, shape: tuple[int, int, int], classes: int) -> "Architecture":
        halvings = max(2, math.ceil(math.log2(max(shape[:2]) / 8)))
        latent = max(16, 8 * round(math.sqrt(math.prod(shape)) / 14))
        width = max(48, latent, min(2 * classes, 256))
        channels = tuple(min(16 << level, 64) for level in range(halvings))
        return cls(shape, classes, latent, channels, min(8 * latent, 512), 10, (width, width))

    @property
    def grid(self) -> tuple[int, int]:
        """Height and width after the last halving."""
        height, width, _ = self.image_shape
        return math.ceil(height / 2 ** len(self.channels)), math.ceil(
            width / 2 ** len(self.channels)
        )

    @property
    def padding(self) -> tuple[int, int]:
        """Rows and columns that make the picture divisible by every halving."""
        scale = 2 ** len(self.channels)
        return -self.image_shape[0] % scale, -self.image_shape[1] % scale


def to_unit(pixels: Tensor) -> Tensor:
    """uint8 [N, H, W, C] to floats in 0..1, [N, C, H, W]."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def to_pixels(images: Tensor) -> Tensor:
    return (images * 255).round().to(torch.uint8).permute(0, 2, 3, 1)


class Encoder(nn.Module):
    """q(z | x). Calling it gives the posterior mean: [N, C, H, W] to [N, latent]."""

    def __init__(self, size: Architecture) -> None:
        super().__init__()
        rows, columns = size.padding
        layers: list[nn.Module] = [
            nn.ZeroPad2d((0, columns, 0, rows)) if rows or columns else nn.Identity()
        ]
        for before, after in itertools.pairwise((size.image_shape[2], *size.channels)):
            layers += [nn.Conv2d(before, after, 4, stride=2, padding=1), nn.ReLU()]
        flat = size.channels[-1] * math.prod(size.grid)
        self.trunk = nn.Sequential(*layers, nn.Flatten(), nn.Linear(flat, size.dense), nn.ReLU())
        self.mean = nn.Linear(size.dense, size.latent)
        self.log_variance = nn.Linear(size.dense, size.latent)

    def forward(self, images: Tensor) -> Tensor:
        mean: Tensor = self.mean(self.trunk(images))
        return mean

    def posterior(self, images: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.trunk(images)
        return self.mean(hidden), self.log_variance(hidden).clamp(-12, 4)


class Decoder(nn.Module):
    """G(z): [N, latent] to [N, C, H, W] in 0..1."""

    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.height, self.width, colours = size.image_shape
        widths = [max(16, size.channels[-1] // 2), *reversed(size.channels[:-1]), colours]
        layers: list[nn.Module] = [
            nn.Linear(size.latent, size.dense),
            nn.ReLU(),
            nn.Linear(size.dense, widths[0] * math.prod(size.grid)),
            nn.Unflatten(1, (widths[0], *size.grid)),
        ]
        for before, after in itertools.pairwise(widths):
            layers += [nn.ReLU(), nn.ConvTranspose2d(before, after, 4, stride=2, padding=1)]
        self.layers = nn.Sequential(*layers)

    def forward(self, latents: Tensor) -> Tensor:
        return self.logits(latents).sigmoid()

    def logits(self, latents: Tensor) -> Tensor:
        padded: Tensor = self.layers(latents)
        return padded[:, :, : self.height, : self.width]


class Ensemble(nn.Module):
    """M ReLU networks, stacked into batched matrix products."""

    def __init__(self, size: Architecture) -> None:
        super().__init__()
        pairs = list(itertools.pairwise((size.latent, *size.hidden, size.classes)))
        self.weights = nn.ParameterList(
            torch.randn(size.members, before, after) / math.sqrt(before) for before, after in pairs
        )
        self.biases = nn.ParameterList(torch.zeros(size.members, 1, after) for _, after in pairs)

    def forward(self, latents: Tensor) -> Tensor:
        """[N, latent] or [M, N, latent] to each member's logits, [M, N, classes]."""
        values = latents
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = (values.relu() if layer else values) @ weight + bias
        return values

    def probabilities(self, latents: Tensor) -> Tensor:
        return self.forward(latents).softmax(-1).mean(0)


class ClarityModel(nn.Module):
    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.size = size
        self.encoder = Encoder(size)
        self.decoder = Decoder(size)
        self.ensemble = Ensemble(size)
