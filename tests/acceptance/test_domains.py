"""Which sets of images get words, under each measured CLIP. It prints their fits."""

import random

import numpy as np
import pytest
import torch

from cfx_runtime.inputs.images import Reading
from cfx_training.countex.clip import OPENAI_CLIP, SIGLIP
from cfx_training.countex.clip_space import ClipSpace
from cfx_training.countex.domain_fit import domain_fit, least_fit
from tests.fruit import drawn

COUNT = 32
FAMILIAR = ("animals", "birds", "leaves")
FOREIGN = ("tiles", "solar", "ultrasound", "skin")
# Ranges of ImageNet's class numbers.
KINDS = {"creatures": range(398), "artefacts": range(398, 920), "food": range(924, 970)}


@pytest.fixture(scope="module", params=[SIGLIP, OPENAI_CLIP])
def space(request):
    return ClipSpace(request.param)


def fits(space, name, images):
    keyed = {f"{name}-{n}": x for n, x in enumerate(images)}
    fit = domain_fit(space, torch.stack([*space.of_images(keyed, (), Reading()).values()]))
    print(f"{space.spec}, {name}: {len(keyed)} images, fit {fit:.2f}")
    return fit >= least_fit(space.spec)


def some(files):
    random.Random(0).shuffle(files)
    return files[:COUNT]


@pytest.mark.parametrize("name", FAMILIAR + FOREIGN)
def test_only_everyday_subjects_fit(space, data_folder, name):
    files = sorted((data_folder / name / "train").glob("*/*"))
    assert fits(space, name, some(files)) == (name in FAMILIAR)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_imagenet_fits(space, data_folder, kind):
    folder = data_folder / "imagenet"
    rows = [line.split(",") for line in (folder / "val.csv").read_text().split()[1:]]
    files = [folder / file for file, label in rows if int(label) in KINDS[kind]]
    assert fits(space, f"in-{kind}", some(files))


def test_drawn_fruit_fits_and_digits_do_not(space, test_digits):
    numbers, names = np.random.default_rng(0), ["apple", "lemon", "orange", "plum"] * (COUNT // 4)
    assert fits(space, "fruit", [drawn(name, name == "apple", numbers) for name in names])
    assert not fits(space, "digits", test_digits[0][:COUNT])
