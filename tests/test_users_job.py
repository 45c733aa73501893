"""A checkpoint with 6 classes, its own normalisation and 320x240 input, through the commands."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import cfx_runtime as cfx
from tests.commands import cfx_export_command, cfx_train, refusal, succeeded
from tests.shapes import shapes, shapes_cnn, write_class_folders
from tests.tiny_clip import CONCEPTS, tiny_clip

CLASSES = ["ok", "dent", "scratch", "rust", "crack", "stain"]
MEAN, STD = [0.1, 0.2, 0.3], [0.3, 0.2, 0.25]


def describe(folder, mean):
    (folder / "model.toml").write_text(f"""
        factory = "tests.shapes:shapes_cnn"
        arguments = {{ classes = 6 }}
        weights = "checkpoint.pt"
        height = 240
        width = 320
        mean = {mean}
        std = {STD}
        classes = {CLASSES}
    """)


def deploy(folder, files, seed):
    """New weights, and the probabilities that production gives with them."""
    torch.manual_seed(seed)
    model = shapes_cnn(6).eval().requires_grad_(False)
    model.head[-1].weight *= 20
    torch.save({"state_dict": model.state_dict(), "epoch": 3}, folder / "checkpoint.pt")
    steps = transforms.Resize((240, 320)), transforms.ToTensor(), transforms.Normalize(MEAN, STD)
    batch = torch.stack([transforms.Compose(steps)(Image.open(file)) for file in files])
    rows = np.column_stack([files, probabilities := model(batch).softmax(1).numpy()])
    np.savetxt(
        folder / "expect.csv", rows, "%s", ",", header=",".join(["file", *CLASSES]), comments=""
    )
    return probabilities


def test_the_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = write_class_folders(tmp_path / "photos", shapes(40, 300, 500)[0], [""] * 40)[:5]
    (tmp_path / "concepts.txt").write_text("\n".join(CONCEPTS))
    train = ("countex", "photos", "--classifier", "model.toml")
    expect = ("bundle", "--expect", "expect.csv")

    describe(tmp_path, MEAN)
    old = deploy(tmp_path, files, seed=0)
    clip = ("--clip", tiny_clip(tmp_path / "clip"), "--concepts", "concepts.txt")
    succeeded(cfx_train(*train, *clip, "--out", "first"))
    succeeded(cfx_export_command("first", *expect))
    assert cfx.load("bundle").classes == CLASSES

    shutil.rmtree("clip")
    monkeypatch.setenv("CFX_CACHE", "another-machine")
    describe(tmp_path, [0.485, 0.456, 0.406])
    succeeded(cfx_train(*train, "--reuse", "first", "--out", "wrong"))
    assert "files differ from production" in refusal(cfx_export_command("wrong", *expect))
    assert cfx.load("bundle").predict(files) == pytest.approx(old, abs=1e-4)

    describe(tmp_path, MEAN)
    new = deploy(tmp_path, files, seed=1)
    succeeded(cfx_train(*train, "--reuse", "first", "--out", "second"))
    succeeded(cfx_export_command("second", *expect))
    assert cfx.load("bundle").predict(files) == pytest.approx(new, abs=1e-4)
    assert np.abs(new - old).max() > 0.05
