"""Networks that judge counterfactual pictures, trained apart from the bundle that drew them.

The judge has a design of its own. The autoencoders of IM1 and IM2 have Clarity's architecture.
"""

import math
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from cfx_training.clarity.baselines import fit_image_classifier
from cfx_training.clarity.networks import Architecture, Decoder, Encoder, are_photographs
from cfx_training.fitting import Schedule, fit, in_batches
from cfx_training.pixels import to_unit
from cfx_training.torch_devices import CPU

_JUDGE_BATCH, _AUTOENCODER_BATCH = 128, 32
# The judge has then learnt its training images, which a small set teaches in a few dozen steps.
_NEGLIGIBLE_LOSS = 0.01
# The judge averages a larger picture down to this, which keeps its training to minutes on a CPU.
_JUDGES_LARGEST_SIDE = 128


class MetricNetworks:
    """Each network is trained on first use, for about `steps` steps at most."""

    def __init__(
        self,
        pixels: Tensor,
        labels: Tensor,
        classes: int,
        steps: int,
        seed: int,
        device: torch.device = CPU,
    ) -> None:
        self._pixels, self._labels, self._classes = pixels, labels, classes
        self._steps, self._seed, self._device = steps, seed, device
        self._autoencoders: dict[int | None, nn.Module] = {}

    def sees(self, pictures: Tensor) -> Tensor:
        """The class that the judge gives each uint8 picture, [N]."""
        return self._run(self._judge, pictures).argmax(1)

    def im1(self, pictures: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        """MSE(x′, AE_target(x′)) / MSE(x′, AE_source(x′)). Lower is more like the target."""
        redrawn = (self._by_class(pictures, classes) for classes in (targets, sources))
        as_target, as_source = (_mse(to_unit(pictures), each) for each in redrawn)
        return as_target / (as_source + 1e-12)

    def im2(self, pictures: Tensor, targets: Tensor) -> Tensor:
        """MSE(AE_target(x′), AE_all(x′)) / mean |x′|. Lower is more like the data."""
        by_all = self._run(self._autoencoder(None), pictures)
        brightness = to_unit(pictures).mean((1, 2, 3))
        return _mse(self._by_class(pictures, targets), by_all) / (brightness + 1e-12)

    @cached_property
    def _judge(self) -> nn.Module:
        torch.manual_seed(self._seed)
        judge = pooling_cnn(tuple(self._pixels.shape[1:]), self._classes)
        schedule = Schedule.of_steps(self._steps, len(self._pixels), _JUDGE_BATCH, 4e-3)
        schedule = replace(schedule, negligible_loss=_NEGLIGIBLE_LOSS)
        labels = self._labels.to(self._device)
        fit_image_classifier("judge", judge, self._pixels, labels, schedule, 0, self._seed)
        return judge

    def _by_class(self, pictures: Tensor, classes: Tensor) -> Tensor:
        redrawn = to_unit(pictures)
        for label in classes.unique().tolist():
            rows = classes == label
            redrawn[rows] = self._run(self._autoencoder(label), pictures[rows])
        return redrawn

    def _autoencoder(self, label: int | None) -> nn.Module:
        if label not in self._autoencoders:
            pixels = self._pixels if label is None else self._pixels[self._labels == label]
            self._autoencoders[label] = self._fit_autoencoder(
                pixels[: self._steps * _AUTOENCODER_BATCH]
            )
        return self._autoencoders[label]

    def _fit_autoencoder(self, pixels: Tensor) -> nn.Module:
        torch.manual_seed(self._seed)
        _, height, width, channels = pixels.shape
        photographs = are_photographs(self._pixels)
        size = Architecture.for_images((height, width, channels), self._classes, photographs)
        encoder, decoder = Encoder(size), Decoder(size)
        network = nn.Sequential(encoder, decoder).to(self._device)

        def loss_of(rows: Tensor) -> Tensor:
            images = to_unit(pixels[rows].to(self._device))
            logits = decoder.logits(encoder(images))
            return functional.binary_cross_entropy_with_logits(logits, images)

        schedule = Schedule.of_steps(
            self._steps, len(pixels), _AUTOENCODER_BATCH, size.learning_rate
        )
        fit("autoencoder", network, loss_of, len(pixels), schedule, self._seed)
        return network

    def _run(self, network: nn.Module, pictures: Tensor) -> Tensor:
        return in_batches(lambda batch: network(to_unit(batch.to(self._device))).cpu(), pictures)


def pooling_cnn(shape: tuple[int, ...], classes: int) -> nn.Module:
    """Unlike any network in a bundle, it has 3x3 kernels, batch norm and max pooling."""
    *sides, before = shape
    layers: list[nn.Module] = []
    shrink = math.ceil(max(sides) / _JUDGES_LARGEST_SIDE)
    if shrink > 1:
        layers.append(nn.AvgPool2d(shrink, ceil_mode=True))
        sides = [math.ceil(side / shrink) for side in sides]
    for level in range(max(2, math.ceil(math.log2(max(sides) / 4)))):
        after = min(16 << level, 64)
        layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2, ceil_mode=True)]
        layers += [nn.BatchNorm2d(after), nn.ReLU()]
        before, sides = after, [math.ceil(side / 2) for side in sides]
    head = nn.Linear(before * math.prod(sides), 128), nn.ReLU(), nn.Linear(128, classes)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def _mse(one: Tensor, other: Tensor) -> Tensor:
    return (one - other).square().mean((1, 2, 3))
