"""A made-up data set that tiny models learn in a second."""

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("bar", "box", "post")


def shapes(count, height=14, width=18, colour=True, seed=0):
    random = np.random.default_rng(seed)
    images, labels = [], []
    for index in range(count):
        label = CLASSES[index % len(CLASSES)]
        reach_x, reach_y = {"bar": (0.35, 0.08), "box": (0.3, 0.3), "post": (0.08, 0.35)}[label]
        x, y = random.uniform(0.42, 0.58, 2)
        box = np.array([x - reach_x, y - reach_y, x + reach_x, y + reach_y]) * ([width, height] * 2)
        image = Image.new("RGB", (width, height))
        ImageDraw.Draw(image).rectangle(box.tolist(), tuple(random.integers(120, 256, 3).tolist()))
        images.append(np.asarray(image if colour else image.convert("L")))
        labels.append(label)
    return np.array(images), np.array(labels)


def write_class_folders(folder, images, labels):
    files = [folder / label / f"{index:03}.png" for index, label in enumerate(labels)]
    for file, image in zip(files, images, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    return files
