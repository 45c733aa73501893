"""A Clarity run of ResNet18 on real magnetic tiles, trained as briefly as will do."""

import numpy as np
import timm
import torch
from PIL import Image

import cfx_training
from cfx_training.pixels import to_unit

CLASSES = ["flawed", "sound"]


def resnet_run(data_folder, run, size, each, epochs):
    """The pretrained network gets a head by ridge regression on `each` images of each class."""
    folders = (sorted((data_folder / "tiles" / "train" / name).iterdir()) for name in CLASSES)
    files = [file for found in folders for file in found[:: len(found) // each][:each]]
    images = np.stack([Image.open(file).convert("RGB").resize((size, size)) for file in files])
    labels = np.arange(len(files)) // each
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    with torch.no_grad():
        features = torch.cat([*map(network, to_unit(torch.tensor(images)).split(8))])
        centred, logits = features - features.mean(0), torch.eye(2)[labels] * 4 - 2
        weight = torch.linalg.solve(centred.T @ centred + torch.eye(512), centred.T @ logits)
        network.fc = torch.nn.Linear(512, 2)
        network.fc.weight[:], network.fc.bias[:] = weight.T, -features.mean(0) @ weight
    model = {"factory": network, "height": size, "width": size, "classes": CLASSES}
    cfx_training.train_clarity((images, labels), run, classifier=model, epochs=epochs)
    return run
