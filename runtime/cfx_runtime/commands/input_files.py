"""The value of a flag that names an input's file, or a folder with one for each image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cfx_runtime.errors import InputError, MissingFileError
from cfx_runtime.inputs.formats import IMAGE_SUFFIXES
from cfx_runtime.inputs.images import USUAL_READING, rereadable
from cfx_runtime.inputs.regions import read_region


class ArrayFiles:
    help = "A .npy file"
    suffixes = frozenset({".npy"})

    def __init__(self, path: str) -> None:
        self.path = Path(path)

    def read(self, file: Path) -> Any:
        try:
            with file.open("rb") as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)
        except ValueError as error:
            raise InputError(f"cannot read {file} as an array from numpy.save: {error}") from error

    def whole(self, name: str) -> Any:
        """The one value for all images."""
        if self.path.is_dir():
            raise InputError(f"this command takes one file as {name}, and {self.path} is a folder")
        return self.read(self.path)

    def each(self, images: Sequence[Path], inputs: Sequence[Path]) -> list[Path]:
        """Each image's file: it lies in the folder as the image does in its own, with its stem."""
        by_stem: dict[Path, list[Path]] = {}
        for file in sorted(self.path.rglob("*")):
            if file.suffix.lower() in self.suffixes:
                by_stem.setdefault(file.with_suffix(""), []).append(file)
        owners: dict[Path, Path] = {}
        files, roots = [], set(inputs)
        for image in images:
            root = next((item for item in reversed(image.parents) if item in roots), image.parent)
            namesake = self.path / image.relative_to(root)
            stem = namesake.with_suffix("")
            found = by_stem.get(stem, [])
            if not found:
                kinds = ".npy" if len(self.suffixes) == 1 else ".png, or another picture or .npy"
                raise MissingFileError(f"there is no file {stem}{kinds}, for {image}")
            if len(found) > 1 and namesake not in found:
                raise InputError(f"{found[0]} or {found[1]} may belong to {image}; remove one")
            file = namesake if namesake in found else found[0]
            files.append(file)
            if owners.setdefault(file, image) != image:
                raise InputError(f"{file} may belong to {owners[file]} or to {image}; rename one")
        return files


class MaskFiles(ArrayFiles):
    help = "A picture of the image's size, white where it may change; or a .npy file"
    suffixes = IMAGE_SUFFIXES | ArrayFiles.suffixes

    def read(self, file: Path) -> Any:
        """The library reads a picture, so that a bad one fails its own image alone."""
        return super().read(file) if file.suffix.lower() == ".npy" else file

    def whole(self, name: str) -> Any:
        """A picture stays encoded, since the bundle says how its tags are read."""
        value = super().whole(name)
        if isinstance(value, Path):
            value = rereadable(value)
        read_region(name, value, USUAL_READING)  # Its error can name the file.
        return value.read_bytes() if isinstance(value, Path) else value
