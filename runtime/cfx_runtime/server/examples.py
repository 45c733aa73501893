"""The pictures that the page offers to someone who has none at hand."""

import hashlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from cfx_runtime.answers.pngs import as_base64, as_png
from cfx_runtime.datasets.walking import find_images
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Pixels, open_image, without_grey_axis
from cfx_runtime.patches.bank import Bank
from cfx_runtime.server.served_models import Model

_MOST = 10
_THUMBNAIL = (112, 112)

log = logging.getLogger(__name__)


class Example(NamedTuple):
    """`thumbnail` is a PNG in base64. `id` names the file's content, and so outlasts a restart."""

    name: str
    file: bytes
    thumbnail: str
    id: str


def read_examples(models: Mapping[str, Model], folder: Path | None) -> dict[str, list[Example]]:
    """A subfolder that is named after a model serves that model.

    A folder with no such subfolder serves the only model or, of several, those with no pictures.
    """
    examples = {name: _from_bundle(model) for name, model in models.items()}
    if folder is None:
        return examples
    folders = {name: folder / name for name in models if (folder / name).is_dir()} or {
        name: folder for name in models if len(models) == 1 or not examples[name]
    }
    if not folders:
        log.warning(
            f"warning: {folder} is not used, since every model has examples of its own; to replace "
            "a model's, put them in a subfolder under its name"
        )
    return examples | {name: _from_folder(models[name], path) for name, path in folders.items()}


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
    manifest, pictures = model.manifest, []
    if file := next((x.patches for x in manifest.methods.values() if x.patches), None):
        # Unless the server shares training pixels, its copy of the bundle has none.
        pictures = _of_each_outcome(Bank.read(model.bundle.files[file]))
    elif manifest.reconstruct and manifest.reference:
        pictures = list(model.bundle.array(manifest.reference["pixels"])[:_MOST])
    framed = (without_grey_axis(manifest.preprocessing.framed(x[None])[0]) for x in pictures)
    return [_example(model, f"example-{n}.png", as_png(x)) for n, x in enumerate(framed)]


def _of_each_outcome(bank: Bank) -> list[Pixels]:
    """The first picture of every outcome, then the second, and so on."""
    if not bank.has_pictures:
        return []
    outcomes, pictures = bank.uses.T
    counters: defaultdict[int, Iterator[int]] = defaultdict(itertools.count)
    turns = [next(counters[outcome]) for outcome in outcomes.tolist()]
    chosen = [*dict.fromkeys(pictures[np.argsort(turns, kind="stable")].tolist())][:_MOST]
    return [bank.picture(index) for index in chosen]


def _example(model: Model, name: str, file: bytes) -> Example:
    picture = open_image(file, model.manifest.preprocessing.reading)
    thumbnail = as_base64(np.asarray(ImageOps.fit(picture, _THUMBNAIL)))
    return Example(name, file, thumbnail, hashlib.sha256(file).hexdigest()[:16])
