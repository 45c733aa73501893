"""The image classifiers that the Clarity paper's baselines descend through."""

import itertools

import torch
from torch import Tensor, nn

from cfx_training.clarity.adversarial import adversarial_loss
from cfx_training.clarity.label_arrays import label_loss
from cfx_training.clarity.networks import Architecture, Encoder
from cfx_training.fitting import Schedule, fit
from cfx_training.pixels import to_unit

_MEMBERS = 5
_EPSILON = 0.15
_BATCH_SIZE = 128
_STEPS_PER_EPOCH_OF_VAE = 80


def image_classifier(size: Architecture) -> nn.Sequential:
    """Clarity's encoder and one of its latent classifiers, trained as one network."""
    encoder = Encoder(size)
    layers: list[nn.Module] = [encoder.trunk, encoder.mean]
    for before, after in itertools.pairwise((size.latent, *size.hidden, size.classes)):
        layers += [nn.Linear(before, after), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class ImageEnsemble(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        """Each member's logits, [M, N, classes]."""
        return torch.stack([member(images) for member in self])


class Baselines(nn.Module):
    """`single` serves wachter and revise, and `ensemble` serves schut and revise-ensemble."""

    def __init__(self, size: Architecture) -> None:
        super().__init__()
        self.single = ImageEnsemble([image_classifier(size)])
        self.ensemble = ImageEnsemble(image_classifier(size) for _ in range(_MEMBERS))


def fit_baselines(
    size: Architecture,
    pixels: Tensor,
    labels: Tensor,
    vae_epochs: int,
    adversarial: bool,
    seed: int,
) -> Baselines:
    """The ensemble is always trained adversarially, since Schut's method is defined on that."""
    torch.manual_seed(seed)
    baselines = Baselines(size)
    steps = min(1500, vae_epochs * _STEPS_PER_EPOCH_OF_VAE)
    schedule = Schedule.of_steps(steps, len(pixels), _BATCH_SIZE, size.learning_rate)
    for index, member in enumerate([*baselines.single, *baselines.ensemble]):
        epsilon = _EPSILON if index or adversarial else 0
        name = f"image classifier {index + 1}/{1 + _MEMBERS}"
        fit_image_classifier(name, member, pixels, labels, schedule, epsilon, seed + index)
    return baselines.eval()


def fit_image_classifier(
    name: str,
    model: nn.Module,
    pixels: Tensor,
    labels: Tensor,
    schedule: Schedule,
    epsilon: float,
    seed: int,
) -> None:
    model.to(labels.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def loss_of(rows: Tensor) -> Tensor:
        return adversarial_loss(
            lambda images: label_loss(model(images), labels[rows]),
            to_unit(pixels[rows].to(labels.device)),
            epsilon,
            in_unit_range=True,
        )

    fit(name, model, loss_of, len(pixels), schedule, seed)
