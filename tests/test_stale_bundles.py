"""`cfx inspect` tells whether a bundle still is the model that is in production."""

import hashlib
import subprocess
import sys

import numpy as np
import pytest
import torch

import cfx_export
from cfx_training.user_model.loading.weight_digests import tensor_digest
from tests.commands import cfx_command, succeeded
from tests.small_models import balanced_model, blotches, described, saved

PICTURES = (blotches(16) * 255).astype(np.uint8)
INPUTS = torch.tensor(PICTURES)[:, None] / 255
MODEL = balanced_model(INPUTS, classes=2)
CHANCES = MODEL(INPUTS).softmax(1)[:, 1].numpy()
THRESHOLD = 0.9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stale")
    saved(folder / "data", PICTURES)
    torch.save(MODEL.state_dict(), folder / "weights.pt")
    keys = {"classes": ["a", "b"], "threshold": THRESHOLD, "weights": str(folder / "weights.pt")}
    cfx_export.build(folder / "data", folder / "b", described(MODEL, channel_order="grey", **keys))
    return folder


def table(folder, chances, threshold=THRESHOLD):
    rows = [f"data/{n:03}.png,{x:.5f},{'ab'[int(x > threshold)]}" for n, x in enumerate(chances)]
    (folder / "production.csv").write_text("\n".join(["file,b,decision", *rows]))
    return folder / "production.csv"


def test_a_bundle_is_checked_without_torch(folder):
    program = "import sys; sys.modules['torch'] = sys.modules['onnx'] = None; "
    program += "from cfx_runtime.commands.main import main; main()"
    arguments = "inspect", folder / "b", "--expect", table(folder, CHANCES)
    run = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert "all 16 files match production" in run.stdout


@pytest.mark.parametrize(
    ("chances", "threshold", "words"),
    [(CHANCES**1.2, THRESHOLD, "files differ from production"), (CHANCES, 0.1, "decision differs")],
)
def test_other_weights_or_another_threshold_fail(folder, chances, threshold, words):
    run = cfx_command("inspect", folder / "b", "--expect", table(folder, chances, threshold))
    assert run.exit_code == 1
    assert words in run.stderr


def test_the_weights_digest_is_that_of_their_file(folder):
    digest = hashlib.sha256((folder / "weights.pt").read_bytes()).hexdigest()
    assert f"weights.pt, SHA-256 {digest}" in succeeded(cfx_command("inspect", folder / "b")).stdout


def test_a_module_has_the_digest_of_its_tensors():
    same, other = balanced_model(INPUTS, classes=2), balanced_model(INPUTS[:8], classes=2)
    assert tensor_digest(MODEL) == tensor_digest(same) != tensor_digest(other)
