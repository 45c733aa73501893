"""What the GPU check explains: real images where `CFX_DATA` has them, and else made-up ones."""

import os
from collections import namedtuple
from pathlib import Path

import numpy as np

import cfx_runtime as cfx
from cfx_runtime.commands.demo import mnist_bundle
from cfx_runtime.datasets.walking import find_images
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.data.sources import read_data
from tests.shapes import shapes

Pictures = namedtuple("Pictures", "source images labels")


def digits(count):
    if folder := _real("mnist"):
        split = read_data(folder).held_out
        images, labels = np.array(split.images[:count]), np.array(split.labels[:count], int)
        return Pictures("MNIST's test set", images.reshape(-1, 28, 28), labels)
    random, labels = np.random.default_rng(0), np.arange(count) % 10
    drawn = np.load(mnist_bundle() / "reference-pixels.npy")[random.integers(10, size=count)]
    results = cfx.load(mnist_bundle(), device="cpu").explain_batch(drawn, labels)
    moved = [np.roll(result.image, random.integers(-1, 2, 2), (0, 1)) for result in results]
    return Pictures("drawn by the shipped bundle", np.array(moved), labels)


def photographs(count, side):
    if folder := _real("animals"):
        files, crop = find_images(folder), Preprocessing(side, side, 3, side).apply
        chosen = np.random.default_rng(0).choice(len(files), count, replace=False)
        return Pictures("photographs of animals", np.array([crop(files[n]) for n in chosen]), None)
    return Pictures("made-up shapes", shapes(count, side, side)[0], None)


def _real(name):
    folder = os.environ.get("CFX_DATA") and Path(os.environ["CFX_DATA"]) / name
    return folder if folder and folder.is_dir() else None
