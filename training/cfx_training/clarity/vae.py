"""Fit the VAE."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from cfx_training.clarity.labels import label_loss
from cfx_training.clarity.models import ClarityModel, Encoder
from cfx_training.fitting import Checkpoint, Schedule, fit, in_batches
from cfx_training.pixels import to_unit

# The weight of the label loss for each value in a picture: 15 for MNIST.
_LABEL_WEIGHT_PER_VALUE = 0.019
# Cross-entropy barely notices an error in a mid-tone, and so blurs a photograph.
_PHOTOGRAPH_WEIGHT = 6
_PHOTOGRAPH_BATCH = 32
# More would buy accuracy with the detail that keeps a face the same face.
_PHOTOGRAPH_LABEL_WEIGHT_PER_VALUE = 0.004


def default_epochs(count: int) -> int:
    """Small data sets need more passes to take enough steps."""
    return max(18, min(80, 400_000 // count))


def fit_vae(
    model: ClarityModel,
    pixels: Tensor,
    labels: Tensor,
    epochs: int,
    seed: int,
    checkpoint: Checkpoint,
) -> None:
    """Minimise the negative ELBO, plus the cross-entropy of a small classifier on z.

    That classifier is thrown away. It makes the encoder keep classes apart, which a plain VAE does
    too loosely for an accurate ensemble.
    """
    size, device = model.size, labels.device
    guide = nn.Sequential(nn.Linear(size.latent, 64), nn.ReLU(), nn.Linear(64, size.classes))
    networks = nn.ModuleList([model.encoder, model.decoder, guide])
    networks.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    per_value = _LABEL_WEIGHT_PER_VALUE if size.dense else _PHOTOGRAPH_LABEL_WEIGHT_PER_VALUE
    label_weight = per_value * math.prod(size.image_shape) / size.shrink**2
    pixel_weight = (1 if size.dense else _PHOTOGRAPH_WEIGHT) / size.shrink**2

    def loss_of(rows: Tensor) -> Tensor:
        images = to_unit(pixels[rows].to(device))
        mean, log_variance = model.encoder.posterior(images)
        latents = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        reconstruction = functional.binary_cross_entropy_with_logits(
            model.decoder.logits(latents), images, reduction="sum"
        )
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        guidance = label_loss(guide(latents), labels[rows])
        return (pixel_weight * reconstruction + divergence) / len(rows) + label_weight * guidance

    batch_size = max(16, min(128 if size.dense else _PHOTOGRAPH_BATCH, len(pixels) // 100))
    schedule = Schedule(epochs, batch_size, size.learning_rate)
    fit("VAE", networks, loss_of, len(pixels), schedule, seed, checkpoint)
    if size.dense:
        _cut_off_dead_units(model.encoder, pixels, device)


@torch.no_grad()
def _cut_off_dead_units(encoder: Encoder, pixels: Tensor, device: torch.device) -> None:
    """Nearly half of the dense layer may end up never firing. The export leaves out those units."""
    fires = in_batches(lambda batch: encoder.trunk(to_unit(batch.to(device))) > 0, pixels).any(0)
    if fires.any():
        for head in (encoder.mean, encoder.log_variance):
            head.weight[:, ~fires] = 0
