"""The pictures that the page offers to someone who has none at hand."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from cfx_runtime.answers.pngs import as_base64, as_png
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import open_image, without_grey_axis
from cfx_runtime.inputs.walking import find_images
from cfx_runtime.server.models import Model

_MOST = 10
_THUMBNAIL = (112, 112)

log = logging.getLogger(__name__)


class Example(NamedTuple):
    """`thumbnail` is a PNG in base64."""

    name: str
    file: bytes
    thumbnail: str


def read_examples(models: Mapping[str, Model], folder: Path | None) -> dict[str, list[Example]]:
    """A folder serves every model, unless it has subfolders that are named after models."""
    own = {name: folder / name for name in models if folder and (folder / name).is_dir()}
    folders = own or dict.fromkeys(models, folder)
    return {
        name: _from_folder(model, path) if (path := folders.get(name)) else _from_bundle(model)
        for name, model in models.items()
    }


def _from_folder(model: Model, folder: Path) -> list[Example]:
    files, examples = find_images(folder), []
    # Spread over the listing, which goes class by class where the folder does.
    for file in files[:: max(1, len(files) // _MOST)][:_MOST]:
        try:
            examples.append(_example(model, file.name, file.read_bytes()))
        except (InputError, OSError) as error:
            log.warning(f"warning: {file} is no example: {error}")
    if not examples:
        raise InputError(f"there are no images for examples in {folder}")
    return examples


def _from_bundle(model: Model) -> list[Example]:
    """Only a decoder draws reference pictures that look like the data. The others are noise."""
    manifest = model.manifest
    if not (manifest.reconstruct and manifest.reference):
        return []
    pictures = manifest.preprocessing.framed(model.bundle.array(manifest.reference["pixels"]))
    return [
        _example(model, f"example-{number}.png", as_png(without_grey_axis(picture)))
        for number, picture in enumerate(pictures[:_MOST])
    ]


def _example(model: Model, name: str, file: bytes) -> Example:
    picture = open_image(file, model.manifest.preprocessing.reading)
    return Example(name, file, as_base64(np.asarray(ImageOps.fit(picture, _THUMBNAIL))))
