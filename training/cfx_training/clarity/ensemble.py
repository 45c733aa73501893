"""Fit the latent ensemble, and choose how much noise it trains under."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cfx_runtime.warning_codes import is_near_chance
from cfx_training.clarity.adversarial import adversarial_loss
from cfx_training.clarity.label_arrays import chance, label_loss
from cfx_training.clarity.networks import Architecture, Ensemble
from cfx_training.fitting import Checkpoint, Schedule, fit

log = logging.getLogger(__name__)

_NOISE_LEVELS = (0.4, 0.5, 0.65, 0.8)
_EPSILONS = (0.05, 0.1, 0.2)
_ACCURACY_TO_SPARE = 0.002
_BATCH_SIZE = 256
_STEPS_PER_EPOCH_OF_VAE = 90
# Their members are wide, and have long since learnt a small set by then.
_MOST_EPOCHS_OF_PHOTOGRAPHS = 120

Labelled = tuple[Tensor, Tensor]


def choose_ensemble(
    size: Architecture,
    train: Labelled,
    tuning: Labelled,
    vae_epochs: int,
    adversarial: bool,
    seed: int,
    checkpoint: Checkpoint,
) -> tuple[Ensemble, dict[str, float]]:
    """The ensemble under the most noise that costs next to no accuracy, and its settings.

    Noise makes the ensemble unsure between classes, so that a search does not stop there.
    """
    steps = min(2000, vae_epochs * _STEPS_PER_EPOCH_OF_VAE)
    schedule = Schedule.of_steps(steps, len(train[0]), _BATCH_SIZE, 1 / size.hidden[0])
    if not size.dense:
        schedule = replace(schedule, epochs=min(schedule.epochs, _MOST_EPOCHS_OF_PHOTOGRAPHS))

    def fitted(noise: float, epsilon: float = 0) -> Ensemble:
        return _fit_ensemble(size, train, noise, epsilon, schedule, seed, checkpoint)

    ensemble, noise = _strongest("noise", _NOISE_LEVELS, fitted, tuning)
    epsilon = 0.0
    if adversarial:
        ensemble, epsilon = _strongest("FGSM", _EPSILONS, lambda e: fitted(noise, e), tuning)
    return ensemble, {"noise": noise, "epsilon": epsilon}


@torch.no_grad()
def accuracy(ensemble: Ensemble, labelled: Labelled) -> float:
    latents, labels = labelled
    if labels.ndim == 2:
        return float(((ensemble(latents).sigmoid().mean(0) > 0.5) == labels).float().mean())
    return (ensemble.probabilities(latents).argmax(1) == labels).float().mean().item()


def _strongest(
    name: str, levels: Sequence[float], fitted: Callable[[float], Ensemble], tuning: Labelled
) -> tuple[Ensemble, float]:
    ensembles, accuracies = {}, {}
    for number, level in enumerate(levels, 1):
        log.info(f"choosing the ensemble's {name}: try {number} of at most {len(levels)}")
        ensembles[level] = fitted(level)
        accuracies[level] = accuracy(ensembles[level], tuning)
        log.info(f"ensemble under {name} {level}: accuracy {accuracies[level]:.2%}")
        if accuracies[level] < max(accuracies.values()) - _ACCURACY_TO_SPARE:
            break
        if is_near_chance(max(accuracies.values()), chance(tuning[1])):
            log.info(f"that is near chance, which more {name} cannot mend")
            break
    floor = max(accuracies.values()) - _ACCURACY_TO_SPARE
    level = max(level for level in accuracies if accuracies[level] >= floor)
    return ensembles[level], level


def _fit_ensemble(
    size: Architecture,
    train: Labelled,
    noise: float,
    epsilon: float,
    schedule: Schedule,
    seed: int,
    checkpoint: Checkpoint,
) -> Ensemble:
    latents, labels = train
    torch.manual_seed(seed)
    ensemble = Ensemble(size).to(latents.device)

    def loss_of(rows: Tensor) -> Tensor:
        batch, wanted = (
            latents[rows].expand(size.members, -1, -1),
            torch.cat([labels[rows]] * size.members),
        )
        return adversarial_loss(
            lambda z: label_loss(ensemble(z).flatten(0, 1), wanted),
            batch + noise * torch.randn_like(batch),
            epsilon,
        )

    attack = f", FGSM {epsilon}" if epsilon else ""
    name = f"ensemble (noise {noise}{attack})"
    fit(name, ensemble, loss_of, len(latents), schedule, seed, checkpoint)
    return ensemble
