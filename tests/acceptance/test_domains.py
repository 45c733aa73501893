"""The warning that words cannot be trusted, with the SigLIP behind the published figures."""

import random

import numpy as np
import pytest
import torch
from torch.nn import functional

from cfx_runtime.inputs.images import Reading
from cfx_training.countex.clip import MEASURED_CLIP
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.library import LEAST_FIT, domain_fit
from tests.fruit import drawn

COUNT = 32
# Ranges of ImageNet's class numbers.
KINDS = {"creatures": range(398), "artefacts": range(398, 920), "food": range(924, 970)}


@pytest.fixture(scope="module")
def space():
    return ClipSpace(MEASURED_CLIP)


def fits(space, name, embeddings):
    print(f"{name}: {len(embeddings)} images, fit {(fit := domain_fit(space, embeddings)):.2f}")
    return fit >= LEAST_FIT


def embedded(space, name, images):
    keyed = {f"{name}-{n}": x for n, x in enumerate(images)}
    return torch.stack([*space.of_images(keyed, (), Reading()).values()])


@pytest.mark.parametrize("name", ["tiles", "solar", "ultrasound", "birds"])
def test_of_these_only_birds_fit(space, data_folder, name):
    files = sorted((data_folder / name / "train").glob("*/*"))
    random.Random(0).shuffle(files)
    assert fits(space, name, embedded(space, name, files[:COUNT])) == (name == "birds")


def test_animals_and_each_kind_of_imagenet_fit(space, data_folder):
    def stored(name):
        archive = np.load(data_folder / "features" / f"{name}.npz")
        return archive["files"], functional.normalize(torch.tensor(archive["siglip"]).float())

    assert fits(space, "animals", stored("animals_train")[1])
    table = (data_folder / "imagenet" / "val.csv").read_text().split()
    labels, (files, embeddings) = dict(line.split(",") for line in table), stored("imagenet_val")
    for kind, classes in KINDS.items():
        assert fits(space, kind, embeddings[[int(labels[file]) in classes for file in files]])


def test_drawn_fruit_fits_and_digits_do_not(space, test_digits):
    numbers, names = np.random.default_rng(0), ["apple", "lemon", "orange", "plum"] * (COUNT // 4)
    fruit = [drawn(name, name == "apple", numbers) for name in names]
    of_fruit = fits(space, "fruit", embedded(space, "fruit", fruit))
    of_digits = fits(space, "digits", embedded(space, "digits", test_digits[0][:COUNT]))
    assert (of_fruit, of_digits) == (True, False)
