"""Clarity's default search for a whole batch in PyTorch, eager or as CUDA graphs."""

import math

import torch
from torch.nn import functional

from cfx_training.pixels import to_pixels, to_unit

_THRESHOLD, _AIM, _RADIUS, _MAX_STEPS = math.log(99), 0.3, 2.0, 200


def captured(function):
    """`function` must read and write only tensors that exist already."""
    if not torch.cuda.is_available():
        raise RuntimeError("this PyTorch cannot use the GPU; install a CUDA build of torch")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        function()
    return graph.replay


class TorchSearch:
    """With `capture`, it reads the flags once for each 3 steps, as cfx does at first."""

    def __init__(self, model, rows, capture=None):
        self._model, size = model, model.size
        with torch.device(next(model.parameters()).device):
            self._pixels = torch.zeros(rows, *size.image_shape, dtype=torch.uint8)
            self._goal, self._z = torch.zeros(rows, size.classes), torch.zeros(rows, size.latent)
            self._running, self._said = torch.zeros(1), torch.zeros(rows, dtype=torch.long)
        self._steps_per_call = 3 if capture else 1
        stages = self._encode, self._advance, self._decode
        self._stages = [*map(capture, stages)] if capture else stages

    def __call__(self, pixels, targets):
        encode, advance, decode = self._stages
        self._pixels.copy_(torch.from_numpy(pixels))
        self._goal.copy_(functional.one_hot(torch.tensor(targets), self._model.size.classes))
        encode()
        for _ in range(_MAX_STEPS // self._steps_per_call):
            advance()
            if not self._running.item():
                break
        decode()
        return self._pixels.cpu().numpy(), self._said.cpu().numpy()

    def _encode(self):
        self._z.copy_(self._model.encoder(to_unit(self._pixels)))

    def _advance(self):
        for _ in range(self._steps_per_call):
            z = self._z.clone().requires_grad_()
            log_totals = self._model.ensemble(z).log_softmax(-1).logsumexp(0)
            others = (log_totals - 1e30 * self._goal).logsumexp(1, keepdim=True)
            score = (log_totals * self._goal).sum(1, keepdim=True) - others - _THRESHOLD
            (g,), score = torch.autograd.grad(score.sum(), z), score.detach()
            d = g * g.abs()
            linear = (_AIM - score) / (g * d).sum(1, keepdim=True)
            move = d * linear.minimum(_RADIUS / d.norm(dim=1, keepdim=True))
            self._z.add_(move.nan_to_num() * (score <= 0))
            self._running.copy_((score <= 0).any())

    def _decode(self):
        self._pixels.copy_(to_pixels(self._model.decoder(self._z)))
        latents = self._model.encoder(to_unit(self._pixels))
        self._said.copy_(self._model.ensemble.probabilities(latents).argmax(1))
