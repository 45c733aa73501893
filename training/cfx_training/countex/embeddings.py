"""Embed images, taking from precomputed files and from the cache whatever they hold."""

import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from PIL.ExifTags import Base as Tag
from torch import Tensor, nn
from torch.nn import functional

from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.inputs.blanks import blank_warnings
from cfx_runtime.inputs.depths import eight_bits
from cfx_runtime.inputs.formats import opened
from cfx_runtime.inputs.images import ImageSource, Reading, read_image, read_levels
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.profiles import is_not_srgb
from cfx_runtime.warning_codes import Warnings
from cfx_training.countex.cache import cached_embeddings
from cfx_training.data.arrays import read_npz
from cfx_training.data.data_sets import Split, fingerprint
from cfx_training.pixels import to_unit
from cfx_training.torch_devices import CPU, moved

log = logging.getLogger(__name__)

Images = Mapping[str, ImageSource]
KeyedImage = tuple[str, ImageSource]

_SPOT_CHECKS = 3
_SPOT_CHECK_TOLERANCE = 0.02


def readable(split: Split, reading: Reading) -> tuple[Split, list[str]]:
    """The split without the images that cannot be read, and a digest of each picture left.

    The digest keys every embedding, so each network must read the images in this same way.
    """
    digests = []

    def read(source: ImageSource) -> Warnings:
        if reading.white_level:
            levels, warnings = read_levels(source, reading)
            digests.append(fingerprint(levels, reading.white_level))
            return warnings + blank_warnings(eight_bits(levels, reading.white_level))
        image, warnings = read_image(source, reading)
        pixels = np.asarray(image)
        digests.append(fingerprint(pixels))
        return warnings + blank_warnings(np.atleast_3d(pixels))

    return split.kept_by(read), digests


@dataclass(frozen=True)
class ImageEmbedder:
    """`network` maps floats in 0..1 to one vector for each image."""

    title: str
    network: nn.Module
    preprocessing: Preprocessing
    digest: str
    device: torch.device = CPU

    @torch.no_grad()
    def __call__(self, images: Sequence[ImageSource]) -> Tensor:
        pixels = torch.from_numpy(np.array([self.preprocessing.apply(image) for image in images]))
        vectors: Tensor = moved(self.network, self.device)(to_unit(pixels.to(self.device)))
        return vectors.cpu()

    def all(self, images: Images, archives: Sequence[Path], unit: bool) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        for archive, alike in itertools.product(archives, _by_tags(images) if archives else ()):
            found |= self._precomputed(archive, alike, unit)
        rest = {digest: image for digest, image in images.items() if digest not in found}
        model = f"{self.digest} {self.preprocessing.arithmetic}"
        found |= cached_embeddings(self.title, model, rest, self)
        moved(self.network, CPU)
        return found

    def rows(self, images: Sequence[KeyedImage]) -> Tensor:
        found = self.all(dict(images), (), unit=False)
        return torch.stack([found[key] for key, _ in images])

    def _precomputed(self, archive: Path, images: Images, unit: bool) -> dict[str, Tensor]:
        """The archive's array that this model reproduces on a few images, whatever its name."""
        arrays = read_npz(archive, ("files",))
        files = arrays.pop("files").astype(str)
        rows = _rows_of(images, files)
        if not rows:
            return {}
        checked = list(rows)[:: max(1, (len(rows) - 1) // (_SPOT_CHECKS - 1))]
        expected = self([images[digest] for digest in checked])
        for name, array in arrays.items():
            if array.shape == (len(files), expected.shape[1]) and array.dtype.kind == "f":
                vectors = torch.from_numpy(array).float()
                vectors = functional.normalize(vectors, dim=1) if unit else vectors
                errors = (vectors[[rows[digest] for digest in checked]] - expected).norm(dim=1)
                if (errors <= _SPOT_CHECK_TOLERANCE * expected.norm(dim=1)).all():
                    if not vectors.isfinite().all():
                        raise InputError(f"{archive}: {name!r} holds NaN or infinity")
                    log.info(f"{self.title}: {len(rows)} from {name!r} in {archive}")
                    return {digest: vectors[row] for digest, row in rows.items()}
        log.info(f"{self.title}: no array in {archive} matches this model on {len(rows)} images")
        return {}


def archives_in(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    archives = []
    for path in map(Path, paths):
        found = sorted(path.glob("*.npz")) if path.is_dir() else [path]
        if not found or not found[0].exists():
            raise MissingFileError(f"there are no precomputed embeddings at {path}")
        archives += found
    return archives


def _by_tags(images: Images) -> list[Images]:
    """An archive's maker may have read profiles or EXIF otherwise, so each kind is checked."""
    groups: dict[tuple[bool, bool], dict[str, ImageSource]] = defaultdict(dict)
    for digest, path in images.items():
        if isinstance(path, Path):
            with opened(path) as image:
                turned = image.getexif().get(Tag.Orientation, 1) != 1
                groups[turned, is_not_srgb(image.info.get("icc_profile"))][digest] = path
    return [*groups.values()]


def _rows_of(images: Images, files: Iterable[str]) -> dict[str, int]:
    """Match each image to the row whose file is the longest ending of its path."""
    row_of = {PurePosixPath(file.replace("\\", "/")).parts: row for row, file in enumerate(files)}
    rows = {}
    for digest, image in images.items():
        parts = image.absolute().parts if isinstance(image, Path) else ()
        for start in reversed(range(len(parts))):
            if parts[start:] in row_of:
                rows[digest] = row_of[parts[start:]]
    return rows
