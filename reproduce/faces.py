"""CelebA's aligned faces at 64 pixels, labelled by hair colour."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.datasets.csv_files import read_text
from cfx_runtime.datasets.walking import find_images
from cfx_runtime.errors import InputError
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.progress import progress

_COLOURS = {
    "Black_Hair": "black",
    "Blond_Hair": "blond",
    "Brown_Hair": "brown",
    "Gray_Hair": "grey",
}
# The central 156 of the 178 by 218 pixels hold the face and most of the hair.
_FACE = Preprocessing(64, 64, 3, resize=73)
# CelebA's own partition, which keeps each person on one side.
_LAST_TRAINING_FILE = 182_637

TRAITS = {"young": "Young", "pale": "Pale_Skin", "male": "Male"}


class Faces(NamedTuple):
    """`traits` has a column for each of `TRAITS`."""

    pixels: Pixels
    colours: NDArray[np.str_]
    traits: NDArray[np.bool_]


def read_faces(folder: Path, attributes: Path) -> tuple[Faces, Faces]:
    """Training and test faces that have exactly one hair colour."""
    described = _colours_and_traits(attributes)
    numbered = ((re.search(r"\d{6}$", file.stem), file) for file in find_images(folder))
    files = {int(number[0]): file for number, file in numbered if number}
    numbers = np.array(sorted(files.keys() & described.keys()))
    training = numbers <= _LAST_TRAINING_FILE
    if training.all() or not training.any():
        raise InputError(f"{folder} needs CelebA's training and test faces, such as 000001.jpg")
    pixels = np.array([_FACE.apply(files[n]) for n in progress(numbers, "faces")])
    colours, traits = map(np.array, zip(*(described[n] for n in numbers), strict=True))
    train, test = (Faces(pixels[x], colours[x], traits[x]) for x in (training, ~training))
    return train, test


def _colours_and_traits(path: Path) -> dict[int, tuple[str, list[bool]]]:
    """From `list_attr_celeba.txt` or its CSV. Only the CSV's header names the files' column."""
    rows = (line.replace(",", " ").split() for line in read_text(path).splitlines())
    header = next((row for row in rows if {*_COLOURS, *TRAITS.values()} <= set(row)), None)
    if header is None:
        raise InputError(f"{path} is not CelebA's attribute table: it lacks hair colours or age")
    from_the_end = {colour: header.index(name) - len(header) for name, colour in _COLOURS.items()}
    traits = [header.index(name) - len(header) for name in TRAITS.values()]
    described = {}
    for row in filter(None, rows):
        marked = [colour for colour, column in from_the_end.items() if row[column] == "1"]
        if len(marked) == 1:
            described[int(Path(row[0]).stem)] = marked[0], [row[at] == "1" for at in traits]
    return described
