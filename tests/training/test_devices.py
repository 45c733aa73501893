"""The device that training takes, and the settings of PyTorch that it does not inherit."""

import contextlib

import numpy as np
import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_training.torch_devices import CPU, moved, plain_torch, training_device
from tests.commands import cfx_train, refusal
from tests.flawed_parts import SPOTS, spot_cnn, spotted
from tests.onnx_files import as_input
from tests.shapes import shapes


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_a_gpu_is_taken_by_its_name_or_by_auto(two_gpus):
    chosen = [str(training_device(name)) for name in ("cpu", "auto", "cuda", "cuda:1")]
    assert chosen == ["cpu", "cuda:0", "cuda:0", "cuda:1"]
    with pytest.raises(cfx.Error, match="cannot train on cuda:2"):
        training_device("cuda:2")


def test_no_gpu_is_taken_unasked(two_gpus, monkeypatch, tmp_path):
    def stop(model, *_):
        raise InterruptedError(next(model.parameters()).device)

    monkeypatch.setattr("cfx_training.clarity.training.fit_vae", stop)
    with pytest.raises(InterruptedError, match="cpu"):
        cfx_training.train_clarity(shapes(60), tmp_path / "run")


@pytest.mark.parametrize("command", [["clarity"], ["countex", "--classifier", "linear"]])
def test_a_device_that_is_not_there_is_refused_before_any_work(command, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert training_device("auto") == CPU
    for name, cause in (("cuda", "cannot train on cuda"), ("gpu", "unknown device 'gpu'")):
        result = cfx_train(*command, tmp_path, "--out", tmp_path / "run", "--device", name)
        assert cause in refusal(result)


def test_plain_tensors_move_with_their_module():
    model = nn.Sequential(inner := nn.Linear(2, 2))
    inner.mean, inner.tables = torch.zeros(2), {"scales": [torch.ones(2), 3]}
    moved(model, torch.device("meta"))
    assert all(x.is_meta for x in (inner.weight, inner.mean, inner.tables["scales"][0]))
    assert inner.tables["scales"][1] == 3


def test_tf32_is_off_inside_and_as_it_was_afterwards():
    def settings():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    before = settings()
    with plain_torch():
        assert settings() == ("ieee", "ieee")
    assert settings() == before
    assert torch.backends.cudnn.allow_tf32


def test_a_build_inherits_none_of_the_callers_modes(tmp_path):
    images, _ = spotted(24)
    with contextlib.ExitStack() as modes:
        modes.enter_context(torch.inference_mode())
        model = nn.Sequential(nn.BatchNorm2d(3), spot_cnn()).eval()
        expected = model(as_input(images)).softmax(1).numpy()
        modes.enter_context(torch.autocast("cpu", torch.bfloat16))
        modes.callback(torch.set_default_dtype, torch.float32)
        torch.set_default_dtype(torch.float64)
        modes.callback(torch.set_float32_matmul_precision, "highest")
        torch.set_float32_matmul_precision("medium")
        keys = {"factory": model, "height": 24, "width": 30, "classes": SPOTS}
        cfx_export.build((images, None), tmp_path / "bundle", keys)
        assert torch.is_inference_mode_enabled()
        assert torch.get_default_dtype() == torch.float64
    assert np.allclose(cfx.load(tmp_path / "bundle").predict(images), expected, atol=1e-4)
