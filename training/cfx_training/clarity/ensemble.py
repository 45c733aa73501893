"""Fit the latent ensemble, and choose how much noise it trains under."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cfx_runtime.commands.reporting import note
from cfx_training.clarity.models import Architecture, Ensemble
from cfx_training.fitting import Schedule, fit

NOISE_LEVELS = (0.4, 0.5, 0.65, 0.8)
_ACCURACY_TO_SPARE = 0.002
_BATCH_SIZE = 256
_STEPS_PER_EPOCH_OF_VAE = 90

Labelled = tuple[Tensor, Tensor]


def choose_ensemble(
    size: Architecture, train: Labelled, tuning: Labelled, vae_epochs: int, seed: int
) -> tuple[Ensemble, float]:
    """The ensemble under the most noise that costs next to no accuracy, and that noise.

    Noise makes the ensemble unsure between classes, so that a search does not stop there.
    """
    steps = min(2000, vae_epochs * _STEPS_PER_EPOCH_OF_VAE)
    epochs = math.ceil(steps / math.ceil(len(train[0]) / _BATCH_SIZE))
    ensembles, accuracies = {}, {}
    for noise in NOISE_LEVELS:
        ensembles[noise] = _fit_ensemble(size, train, noise, epochs, seed)
        accuracies[noise] = accuracy(ensembles[noise], tuning)
        note(f"ensemble under noise {noise}: accuracy {accuracies[noise]:.2%}")
        if accuracies[noise] < max(accuracies.values()) - _ACCURACY_TO_SPARE:
            break
    floor = max(accuracies.values()) - _ACCURACY_TO_SPARE
    noise = max(noise for noise in accuracies if accuracies[noise] >= floor)
    return ensembles[noise], noise


@torch.no_grad()
def accuracy(ensemble: Ensemble, labelled: Labelled) -> float:
    latents, labels = labelled
    return (ensemble.probabilities(latents).argmax(1) == labels).float().mean().item()


def _fit_ensemble(
    size: Architecture, train: Labelled, noise: float, epochs: int, seed: int
) -> Ensemble:
    latents, labels = train
    torch.manual_seed(seed)
    ensemble = Ensemble(size).to(latents.device)

    def loss_of(rows: Tensor) -> Tensor:
        batch = latents[rows].expand(size.members, -1, -1)
        logits = ensemble(batch + noise * torch.randn_like(batch))
        return functional.cross_entropy(logits.flatten(0, 1), labels[rows].repeat(size.members))

    rate = 1 / size.hidden[0]
    fit("ensemble", ensemble, loss_of, len(latents), Schedule(epochs, _BATCH_SIZE, rate), seed)
    return ensemble
