"""A bundle under evaluation, and the questions that it is asked."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.devices import open_driver
from cfx_runtime.errors import InputError, check_known
from cfx_runtime.explainer import Explainer
from cfx_runtime.inputs.images import Pixels
from cfx_training.torch_devices import training_device


@dataclass(frozen=True)
class Variant:
    method: str
    step_rule: str

    def __str__(self) -> str:
        return f"{self.method}, {self.step_rule}"


class Subject:
    def __init__(self, path: str | os.PathLike[str], device: str) -> None:
        self.bundle = read_bundle(path)
        self.manifest = self.bundle.manifest
        self._driver = open_driver(self.bundle, device, None)
        # A PyTorch without CUDA can still judge a bundle that runs on it.
        self.torch_device = training_device(
            self._driver.device if torch.cuda.is_available() else "cpu"
        )
        self.explainer = Explainer(self.bundle, self._driver)

    def variants(self, methods: Sequence[str] = (), rules: Sequence[str] = ()) -> list[Variant]:
        """The methods and rules named or, without names, all of them."""
        offered = self.manifest.methods
        check_known("method", methods, offered)
        every = [Variant(name, rule) for name in methods or offered for rule in offered[name].rules]
        check_known("step rule", rules, dict.fromkeys(variant.step_rule for variant in every))
        return [variant for variant in every if not rules or variant.step_rule in rules]

    def answers_in_words(self, variant: Variant) -> bool:
        return self.manifest.methods[variant.method].answer == "concepts"

    @property
    def has_a_vae(self) -> bool:
        """Only then are there latents and an ensemble, which the Clarity paper's metrics need."""
        return "latents" in self.manifest.probes

    def inside(self, name: str, pixels: Pixels) -> NDArray[Any]:
        """`features`, `latents` or the ensemble's `members`, for pixels of the input size."""
        graph = self.manifest.predict[0] if name == "features" else self.manifest.probes[name]
        parts = (self._driver.forward([graph], {"pixels": p}, name) for p in self._chunks(pixels))
        return np.concatenate([*parts])

    def _chunks(self, pixels: Pixels) -> Iterator[Pixels]:
        for start in range(0, len(pixels), self._driver.max_rows):
            yield np.ascontiguousarray(pixels[start : start + self._driver.max_rows])


def other_targets(sources: Sequence[int], among: Sequence[int], seed: int) -> list[int]:
    """For each source, a random one of the other classes."""
    classes = np.unique(among)
    if len(classes) < 2:
        raise InputError("the data needs images of two of the bundle's classes, or more")
    random = np.random.default_rng(seed)
    return [int(random.choice(classes[classes != source])) for source in sources]
