"""CLIP embeddings of a run's images and prompts. CLIP is loaded only for what is missing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Reading
from cfx_training.countex.cache import cached_embeddings
from cfx_training.countex.clip import Clip, load_clip
from cfx_training.countex.embeddings import ImageEmbedder, Images
from cfx_training.data.data_sets import fingerprint
from cfx_training.torch_devices import CPU, moved


@dataclass
class ClipSpace:
    """`known` holds embeddings by the digest of their image or prompt. `digest` is the CLIP's."""

    spec: str
    digest: str | None = None
    known: dict[str, Tensor] = field(default_factory=dict)
    device: torch.device = CPU

    @cached_property
    def clip(self) -> Clip:
        clip = load_clip(self.spec)
        if self.digest not in (None, clip.digest):
            raise InputError(f"{self.spec} is not the CLIP model that made the earlier run")
        self.digest = clip.digest
        return clip

    def knows(self, prompts: Iterable[str]) -> bool:
        return all(fingerprint(prompt) in self.known for prompt in prompts)

    def check_lengths(self, prompts: Sequence[str]) -> None:
        for prompt in prompts:
            if fingerprint(prompt) not in self.known:
                self.clip.check_length(prompt)

    def of_prompts(self, prompts: Sequence[str]) -> Tensor:
        self.check_lengths(prompts)
        keys = [fingerprint(prompt) for prompt in prompts]
        if new := {k: text for k, text in zip(keys, prompts, strict=True) if k not in self.known}:
            moved(self.clip.model, self.device)
            self.known |= cached_embeddings("prompts", self.clip.digest, new, self.clip.encode_text)
            moved(self.clip.model, CPU)
        return torch.stack([self.known[key] for key in keys])

    def of_images(
        self, images: Images, archives: Sequence[Path], reading: Reading
    ) -> dict[str, Tensor]:
        if new := {digest: image for digest, image in images.items() if digest not in self.known}:
            encoder = self.clip.image_encoder
            preprocessing = replace(encoder.preprocessing, **reading._asdict())
            embed = ImageEmbedder(
                "CLIP", encoder.network, preprocessing, self.clip.digest, self.device
            )
            self.known |= embed.all(new, archives, unit=True)
        return {digest: self.known[digest] for digest in images}
