"""Clarity in eager PyTorch, as the paper writes it: the baseline for speed and for correctness."""

import torch
from torch.nn import functional

from cfx_training.pixels import to_pixels, to_unit


def algorithm_1(model, pixels, target, rate=0.05, weight=0.01, confidence=0.99, max_steps=1000):
    """Yield z′ after each step, starting with z, for one image of shape [1, H, W, C]."""
    with torch.no_grad():
        z = model.encoder(to_unit(pixels))
    z_prime = z.clone().requires_grad_()
    optimiser = torch.optim.Adam([z_prime], lr=rate)
    labels = torch.full((model.size.members,), target)
    for step in range(max_steps + 1):
        yield z_prime
        logits = model.ensemble(z_prime)[:, 0]
        if logits.softmax(-1)[:, target].mean() > confidence or step == max_steps:
            return
        loss = functional.cross_entropy(logits, labels) + weight * (z_prime - z).abs().sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def explain(model, image, target):
    *_, z_prime = algorithm_1(model, torch.tensor(image)[None, :, :, None], target)
    return decode_and_confirm(model, z_prime.detach())


@torch.inference_mode()
def decode_and_confirm(model, latents):
    pictures = to_pixels(model.decoder(latents))
    return pictures.numpy(), model.ensemble.probabilities(model.encoder(to_unit(pictures))).argmax(
        1
    )


@torch.inference_mode()
def floor(model, images):
    """Encode, decode and confirm a batch, with no search at all."""
    return decode_and_confirm(model, model.encoder(to_unit(torch.tensor(images)[..., None])))
