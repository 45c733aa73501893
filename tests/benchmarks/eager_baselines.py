"""The Clarity paper's baselines in eager PyTorch, each written from its definition.

Each takes one image, [1, C, H, W] in 0..1, and yields its variable after every step.
"""

import torch
from torch.nn import functional

from cfx_training.pixels import to_pixels, to_unit


def _loss_unless_reached(members, image, target):
    logits = torch.cat([member(image) for member in members])
    if logits.softmax(-1)[:, target].mean() > 0.99:
        return None
    return functional.cross_entropy(logits, torch.full((len(logits),), target))


def wachter(members, x, target, max_steps=1000):
    x_prime = x.clone().requires_grad_()
    optimiser = torch.optim.Adam([x_prime], lr=0.01)
    for step in range(max_steps + 1):
        yield x_prime
        if (loss := _loss_unless_reached(members, x_prime, target)) is None or step == max_steps:
            return
        optimiser.zero_grad()
        (loss + 0.01 * (x_prime - x).abs().sum()).backward()
        optimiser.step()
        x_prime.data.clamp_(0, 1)


def schut(members, x, target, max_steps=5000):
    x_prime, changes = x.contiguous().clone().requires_grad_(), torch.zeros(x.numel())
    pixels = x_prime.data.view(-1)
    for step in range(max_steps + 1):
        yield x_prime
        if (loss := _loss_unless_reached(members, x_prime, target)) is None or step == max_steps:
            return
        gradient = torch.autograd.grad(loss, x_prime)[0].flatten()
        blocked = (changes >= 5) | torch.where(gradient > 0, pixels < 1e-6, pixels > 1 - 1e-6)
        pixel = gradient.abs().masked_fill(blocked, 0).argmax()
        pixels[pixel] = (pixels[pixel] - 0.2 * gradient[pixel].sign()).clamp(0, 1)
        changes[pixel] += 1


def revise(model, members, x, target, max_steps=1000):
    z_prime = model.encoder(x).clone().requires_grad_()
    optimiser = torch.optim.Adam([z_prime], lr=0.1)
    for step in range(max_steps + 1):
        yield z_prime
        x_prime = model.decoder(z_prime)
        if (loss := _loss_unless_reached(members, x_prime, target)) is None or step == max_steps:
            return
        optimiser.zero_grad()
        (loss + 0.01 * (x_prime - x).abs().sum()).backward()
        optimiser.step()


def path(run, method, image, target, **limit):
    """`image` is uint8, [H, W, C]."""
    x = to_unit(torch.tensor(image)[None])
    members = run.baselines.single if method in ("wachter", "revise") else run.baselines.ensemble
    if method.startswith("revise"):
        return revise(run.model, members, x, target, **limit)
    return {"wachter": wachter, "schut": schut}[method](members, x, target, **limit)


def explain(run, method, image, target):
    *_, last = path(run, method, image, target)
    with torch.inference_mode():
        picture = to_pixels(run.model.decoder(last) if method.startswith("revise") else last)
        return picture, run.model.ensemble.probabilities(run.model.encoder(to_unit(picture)))
