"""Clarity's networks, sized from the images."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cfx_training.data.sizing import LARGEST_SIDE


@dataclass(frozen=True)
class Architecture:
    """`channels` has one entry for each halving of the picture.

    A classifier may take larger pictures than a small VAE can learn. The VAE then works at
    1/`shrink` of their size. `dense` is the layer between the convolutions and z. Photographs have
    none, and a wider z, since a narrow layer would lose their detail.
    """

    image_shape: tuple[int, int, int]
    classes: int
    latent: int
    channels: tuple[int, ...]
    dense: int | None
    members: int
    hidden: tuple[int, ...]
    shrink: int = 1

    @classmethod
    def for_images(
        cls, shape: tuple[int, int, int], classes: int, photographs: bool = False
    ) -> "Architecture":
        shrink = math.ceil(max(shape[:2]) / LARGEST_SIDE)
        halvings = max(2, math.ceil(math.log2(max(shape[:2]) / shrink / 8)))
        latent = max(16, 8 * round(math.sqrt(math.prod(shape)) / shrink / 14))
        width = max(48, latent, min(2 * classes, 256))
        channels = tuple(min(16 << level, 64) for level in range(halvings))
        dense = None if photographs else min(8 * latent, 512)
        if photographs:
            latent = min(512, max(latent, 16 * round(shape[0] * shape[1] / shrink**2 / 256)))
            channels = (24, *channels[1:])
        return cls(shape, classes, latent, channels, dense, 10, (width, width), shrink)

    @property
    def for_photographs(self) -> bool:
        return self.dense is None

    @property
    def learning_rate(self) -> float:
        """Wide layers diverge at the rate that suits small pictures."""
        return 3e-3 * math.sqrt(128 / (self.dense or 512))

    @property
    def grid(self) -> tuple[int, int]:
        """Height and width after the last halving."""
        height, width, _ = self.image_shape
        return math.ceil(height / self._scale), math.ceil(width / self._scale)

    @property
    def padding(self) -> tuple[int, int]:
        """Rows and columns that make the picture divisible by every halving."""
        return -self.image_shape[0] % self._scale, -self.image_shape[1] % self._scale

    @property
    def _scale(self) -> int:
        return self.shrink << len(self.channels)


def enlargement(length: int, shrink: int) -> Tensor:
    """The decoder's last layer along one axis, as a matrix [length / shrink, length]."""
    basis = torch.eye(length // shrink)[None]
    return nn.functional.interpolate(basis, scale_factor=shrink, mode="linear")[0]


def are_photographs(pixels: Tensor) -> bool:
    """In drawings and writing, most pixels equal their neighbours."""
    sample = pixels[:: max(1, len(pixels) // 200)].int()
    return bool((sample.diff(dim=2).abs() > 1).float().mean() > 0.5)


class Encoder(nn.Module):
    """q(z | x). Calling it gives the posterior mean: [N, C, H, W] to [N, latent]."""

    def __init__(self, size: Architecture) -> None:
        super().__init__()
        rows, columns = size.padding
        layers: list[nn.Module] = [
            nn.ZeroPad2d((0, columns, 0, rows)) if rows or columns else nn.Identity()
        ]
        if size.shrink > 1:
            layers.append(nn.AvgPool2d(size.shrink))
        self._shrinking_layers = len(layers)
        for before, after in itertools.pairwise((size.image_shape[2], *size.channels)):
            layers += [nn.Conv2d(before, after, 4, stride=2, padding=1), nn.ReLU()]
        flat = size.channels[-1] * math.prod(size.grid)
        self.trunk = nn.Sequential(*layers, nn.Flatten(), *_dense(flat, size))
        self.mean = nn.Linear(size.dense or flat, size.latent)
        self.log_variance = nn.Linear(size.dense or flat, size.latent)

    def forward(self, images: Tensor) -> Tensor:
        mean: Tensor = self.mean(self.trunk(images))
        return mean

    def shrunk(self, images: Tensor) -> Tensor:
        """The pictures as the convolutions take them: padded, and at the VAE's own size."""
        small: Tensor = self.trunk[: self._shrinking_layers](images)
        return small

    def posterior(self, shrunk: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.trunk[self._shrinking_layers :](shrunk)
        return self.mean(hidden), self.log_variance(hidden).clamp(-12, 4)


class Decoder(nn.Module):
    """G(z): [N, latent] to [N, C, H, W] in 0..1."""

    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.height, self.width, colours = size.image_shape
        first = size.channels[-1] // 2 if size.dense else size.channels[-1]
        widths = [first, *reversed(size.channels[:-1]), colours]
        layers = [
            *_dense(size.latent, size),
            nn.Linear(size.dense or size.latent, widths[0] * math.prod(size.grid)),
            nn.Unflatten(1, (widths[0], *size.grid)),
        ]
        for before, after in itertools.pairwise(widths):
            layers += [nn.ReLU(), nn.ConvTranspose2d(before, after, 4, stride=2, padding=1)]
        if size.shrink > 1:
            layers.append(nn.Upsample(scale_factor=size.shrink, mode="bilinear"))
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


def _dense(inputs: int, size: Architecture) -> list[nn.Module]:
    return [nn.Linear(inputs, size.dense), nn.ReLU()] if size.dense else []
