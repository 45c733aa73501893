"""Clarity on real digits, through the commands and with no tuning."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import cfx_runtime as cfx
from tests.cnn import as_input, small_cnn, train_cnn
from tests.commands import cfx_command, cfx_export_command, cfx_train, succeeded
from tests.explainers import other_classes, share_found
from tests.shapes import write_class_folders

FACTORY = """
import torch
from tests.cnn import small_cnn

def production_model():
    model = small_cnn()
    model.load_state_dict(torch.load("weights.pt"))
    return model
"""
BINARY_MODEL = """
onnx = "model.onnx"
height = 28
width = 28
channel_order = "grey"
layout = "nhwc"
output = "logit"
threshold = 0.2
classes = ["even", "odd"]
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(data, *options):
    succeeded(cfx_train("clarity", data, "--out", "run", *options))
    succeeded(cfx_export_command("run", "bundle"))
    return cfx.load("bundle", device="cpu")


def coloured(digits, random):
    inks = random.uniform(0.3, 1, (len(digits), 3))
    tinted = (np.array(digits)[..., None] * inks[:, None, None]).astype(np.uint8)
    return [np.asarray(Image.fromarray(digit).resize((32, 32))) for digit in tinted]


def test_coloured_digits_in_class_folders(mnist, test_digits, tmp_path):
    random, train = np.random.default_rng(0), mnist.train.subset(range(10_000))
    write_class_folders(tmp_path / "data", coloured(train.images, random), train.labels)
    images, labels = coloured(test_digits[0], random), test_digits[1]
    explainer = trained("data")
    said = explainer.predict(images).argmax(1)
    found = share_found(explainer.explain_batch(images, other_classes(said, 10)))
    print("accuracy", accuracy := (said == labels).mean(), "found", found)
    assert min(accuracy, found) >= 0.95
    Image.fromarray(images[0]).save("seven.png")
    run = succeeded(cfx_command("explain", "bundle", "seven.png", "--target", 3))
    assert run.stdout.startswith("seven.png: Called 7 (")
    assert ". It would be 3 (" in run.stdout


def test_a_cnn_from_elsewhere(mnist, mnist_run, data_folder, test_digits, tmp_path):
    torch.manual_seed(1)
    model = train_cnn(small_cnn(), mnist.train.images, mnist.train.labels)
    wide = nn.Conv2d(1, 24, 5, 2), nn.ReLU(), nn.Conv2d(24, 48, 5, 2), nn.ReLU(), nn.Flatten()
    second = nn.Sequential(*wide, nn.Linear(768, 96), nn.ReLU(), nn.Linear(96, 10))
    second = train_cnn(second, mnist.train.images, mnist.train.labels)
    torch.save(model.state_dict(), "weights.pt")
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "models.py").write_text(FACTORY)
    spec = "shop.models:production_model"
    explainer = trained(data_folder / "mnist", "--classifier", spec, "--reuse", mnist_run)

    images = test_digits[0]
    sources = model(as_input(images)).argmax(1).tolist()
    results = explainer.explain_batch(images, other_classes(sources, 10))
    found = [result for result in results if result.status == "found"]
    pictures, targets = as_input([r.image for r in found]), [r.target_index for r in found]
    agreement = (second(pictures).argmax(1).numpy() == targets).mean()
    print("found", share_found(results), "a second CNN agrees", agreement)
    assert [result.source_index for result in results] == sources
    assert model(pictures).argmax(1).tolist() == targets
    assert share_found(results) >= 0.99
    assert agreement >= 0.97


class OneLogitChannelsLast(nn.Module):
    def __init__(self, two_classes):
        super().__init__()
        self.inner = two_classes

    def forward(self, images):
        return self.inner(images.permute(0, 3, 1, 2)).diff()


def test_a_binary_classifier_that_exists_only_as_onnx(mnist, test_digits, tmp_path):
    torch.manual_seed(0)
    train = mnist.train.subset(range(10_000))
    odd = np.array(train.labels, int) % 2
    model = OneLogitChannelsLast(train_cnn(small_cnn(2), train.images, odd)).eval()
    torch.onnx.export(model, (torch.rand(1, 28, 28, 1),), "model.onnx", verbose=False)
    (tmp_path / "model.toml").write_text(BINARY_MODEL)
    np.savez("unlabelled.npz", images=train.images)
    explainer = trained("unlabelled.npz", "--classifier", "model.toml")

    def probability_of_odd(images):
        return model(as_input(images).permute(0, 2, 3, 1)).sigmoid()[:, 0].numpy()

    before = probability_of_odd(test_digits[0])
    results = explainer.explain_batch(test_digits[0])
    found = [result for result in results if result.status == "found"]
    print("found", share_found(results))
    assert ((before > 0.2) & (before < 0.5)).any()
    assert [result.source == "odd" for result in results] == (before > 0.2).tolist()
    after = probability_of_odd([result.image for result in found])
    assert [result.target == "odd" for result in found] == (after > 0.2).tolist()
    assert share_found(results) >= 0.95
