"""Fit the VAE."""

import math
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from cfx_training.clarity.label_arrays import label_loss
from cfx_training.clarity.networks import Architecture, ClarityModel, Encoder, enlargement
from cfx_training.fitting import Checkpoint, Schedule, fit, in_batches
from cfx_training.pixels import to_unit

# The weight of the label loss for each value in a picture: 15 for MNIST.
_LABEL_WEIGHT_PER_VALUE = 0.019
# Cross-entropy barely notices an error in a mid-tone, and so blurs a photograph.
_PHOTOGRAPH_WEIGHT = 6
_PHOTOGRAPH_BATCH = 32
# More would buy accuracy with the detail that keeps a face the same face.
_PHOTOGRAPH_LABEL_WEIGHT_PER_VALUE = 0.004
_FIRST_LOG_VARIANCE = -4


def default_epochs(count: int, size: Architecture) -> int:
    """Small data sets need more passes to take enough steps. Large pictures get a head start."""
    return max(18, min(80 if size.shrink == 1 else 45, 400_000 // count))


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
    pixel_weight = 1 if size.dense else _PHOTOGRAPH_WEIGHT
    # A VAE that works smaller also learns smaller, which takes half the time.
    draw = model.decoder.logits if size.shrink == 1 else model.decoder.layers[:-1]
    small = (
        None if size.shrink == 1 else in_batches(partial(_shrunk, model), pixels, 32, "shrinking")
    )

    if small is not None:
        _give_a_head_start(model, small[:, 1])

    def loss_of(rows: Tensor) -> Tensor:
        if small is None:
            images = to_unit(pixels[rows].to(device))
            given = model.encoder.shrunk(images)
        else:
            given, images = small[rows].to(device).float().permute(1, 0, 4, 2, 3)
        mean, log_variance = model.encoder.posterior(given)
        latents = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        reconstruction = functional.binary_cross_entropy_with_logits(
            draw(latents), images, reduction="sum"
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
def _give_a_head_start(model: ClarityModel, pictures: Tensor) -> None:
    """Start at the mean colour, with little noise on z, which the first epochs otherwise go on."""
    colour = pictures[:256].float().mean((0, 1, 2))
    model.decoder.layers[-2].get_parameter("bias").copy_(colour.logit(0.01))
    model.encoder.log_variance.bias.fill_(_FIRST_LOG_VARIANCE)


def _shrunk(model: ClarityModel, pixels: Tensor) -> Tensor:
    """What the encoder takes, and what the decoder should draw: [N, 2, H, W, C], in float16.

    The latter is the small picture whose enlargement is nearest to the image. It is sharper than
    the mean of each block.
    """
    images, (rows, columns) = to_unit(pixels), model.size.padding
    padded = functional.pad(images, (0, columns, 0, rows), "replicate")
    down, across = (_unenlarging(length, model.size.shrink) for length in padded.shape[2:])
    both = model.encoder.shrunk(images), (down @ padded @ across.T).clamp(0, 1)
    return torch.stack(both, 1).permute(0, 1, 3, 4, 2).half()


@cache
def _unenlarging(length: int, shrink: int) -> Tensor:
    """The pseudo-inverse of the decoder's enlargement, along one axis."""
    return enlargement(length, shrink).T.pinverse()


@torch.no_grad()
def _cut_off_dead_units(encoder: Encoder, pixels: Tensor, device: torch.device) -> None:
    """Nearly half of the dense layer may end up never firing. The export leaves out those units."""
    fires = in_batches(
        lambda batch: encoder.trunk(to_unit(batch.to(device))) > 0, pixels, title="pruning"
    ).any(0)
    if fires.any():
        for head in (encoder.mean, encoder.log_variance):
            head.weight[:, ~fires] = 0
