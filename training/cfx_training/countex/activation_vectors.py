"""The concept directions of CCE: a linear SVM for each concept, on example images."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from cfx_runtime.datasets.walking import find_images
from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.inputs.images import ImageSource, Reading
from cfx_training.countex.embeddings import readable
from cfx_training.data.data_sets import Split

_NEGATIVE_FOLDERS = ("negative", "negatives")
_PENALTY = 0.1


@dataclass(frozen=True)
class ConceptImages:
    """For each concept, the digests of the images that show it and of those that do not."""

    images: dict[str, ImageSource]
    examples: dict[str, tuple[set[str], set[str]]]

    @classmethod
    def read(cls, folder: Path, reading: Reading) -> "ConceptImages":
        """A folder for each concept. Without a `negative` folder inside, the other images serve."""
        if not folder.is_dir():
            raise MissingFileError(f"there is no folder {folder}")
        files = [file for file in find_images(folder) if file.parent != folder]
        split, digests = readable(Split(files, None), reading)
        examples: dict[str, tuple[set[str], set[str]]] = {}
        for file, digest in zip(split.images, digests, strict=True):
            concept, below, *_ = Path(str(file)).relative_to(folder).parts
            sides = examples.setdefault(concept, (set(), set()))
            sides[below.lower() in _NEGATIVE_FOLDERS].add(digest)
        for concept, (showing, lacking) in examples.items():
            lacking |= set() if lacking else set(digests) - showing
            if not showing or not lacking - showing:
                raise InputError(f"{folder / concept} needs images with the concept, and without")
        if not examples:
            raise InputError(f"{folder} needs a folder of example images for each concept")
        return cls(dict(zip(digests, split.images, strict=True)), examples)

    def directions(self, features: Mapping[str, Tensor]) -> Tensor:
        sides = [
            [(key in yes) - (key in no) for key in self.images]
            for yes, no in self.examples.values()
        ]
        return svm_directions(
            torch.stack([features[key] for key in self.images]), torch.tensor(sides)
        )


@torch.enable_grad()
def svm_directions(features: Tensor, sides: Tensor) -> Tensor:
    """Unit normals, [concepts, features]. `sides` is [concepts, images] of 1, −1, or 0 if unused.

    Each minimises the squared hinge loss, with its two sides weighted equally, plus an L2 penalty.
    """
    centred = features - features.mean(0)
    standard = centred / centred.square().mean().sqrt().clamp(min=1e-12)
    share = sum((sides == side) / (sides == side).sum(1, keepdim=True) for side in (1, -1))
    normals = torch.zeros(len(sides), features.shape[1], requires_grad=True)
    offsets = torch.zeros(len(sides), 1, requires_grad=True)
    optimiser = torch.optim.LBFGS([normals, offsets], max_iter=100, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        hinge = (1 - sides * (normals @ standard.T + offsets)).relu()
        loss: Tensor = (share * hinge.square()).sum() + _PENALTY * normals.square().sum()
        loss.backward()
        return loss

    optimiser.step(closure)
    return functional.normalize(normals.detach(), dim=1)
