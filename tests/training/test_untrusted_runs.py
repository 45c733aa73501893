"""A run from someone else cannot make the export run code. Each trap only makes an empty folder."""

import hashlib
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
from cfx_training.user_model.storing.programs import freeze, thaw, traced

FIXTURES = Path(__file__).parents[1] / "fixtures"
GRAPH, WEIGHTS = "archive/models/model.json", "archive/data/weights/model_weights_config.json"
CONSTANTS = "archive/data/constants/model_constants_config.json"
CALL = "__import__('os').mkdir('ran')"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def pickled():
    torch.save(Trap(), file := io.BytesIO())
    return file.getvalue()


def pickled_weight(parts):
    listed = json.loads(parts[WEIGHTS])
    first = next(iter(listed["config"].values()))
    first["use_pickle"] = True
    return {WEIGHTS: json.dumps(listed), f"archive/data/weights/{first['path_name']}": pickled()}


def opaque_constant(_):
    entry = {"path_name": "opaque_obj_0", "is_param": False, "use_pickle": True}
    return {CONSTANTS: json.dumps({"config": {"x": entry | {"tensor_meta": None}}})}


def in_the_graph(old, new):
    def change(parts):
        text = parts[GRAPH].decode()
        assert old in text
        return {GRAPH: text.replace(old, new)}

    return change


TRAPS = {
    "weight": pickled_weight,
    "constant": opaque_constant,
    "older weights": lambda _: {"archive/data/weights/model.pt": pickled()},
    "compiled library": lambda _: {"archive/data/aotinductor/model/model.so": b""},
    "size": in_the_graph("Symbol(", f"{CALL} or Symbol("),
    "size in a text": in_the_graph("Symbol(", f'Max(\\"{CALL}\\", '),
    "function": in_the_graph("torch.ops.aten.linear.default", "torch.os.mkdir"),
    "file operator": in_the_graph("aten.linear.default", "aten.from_file.default"),
    "argument's name": in_the_graph('["images"]', f'["images={CALL}"]'),
    "weight's name": in_the_graph("stem.0.bias", f'stem.0\\"+str({CALL})+\\".bias'),
    "tree": in_the_graph("builtins.dict", "collections.defaultdict"),
}


def with_trap(archive, trap):
    with zipfile.ZipFile(archive) as given:
        parts = {name: given.read(name) for name in given.namelist()}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as changed:
        for name, content in (parts | trap(parts)).items():
            changed.writestr(name, content)
    return file.getvalue()


def run_with(source, name, content):
    run = Path(shutil.copytree(FIXTURES / source, "run"))
    (run / name).write_bytes(content)
    index = json.loads((run / "run.json").read_text())
    index["files"][name] = hashlib.sha256(content).hexdigest()
    (run / "run.json").write_text(json.dumps(index))
    return run


@pytest.fixture(autouse=True)
def nothing_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", TRAPS)
def test_a_program_that_could_run_code_is_refused(kind):
    archive = with_trap(FIXTURES / "v3/patches-run/bottom.pt2", TRAPS[kind])
    with pytest.raises(cfx.Error, match="could run code"):
        thaw(archive)


def test_sample_inputs_and_guards_are_dropped_unread():
    def trap(parts):
        graph = json.loads(parts[GRAPH]) | {"guards_code": [CALL]}
        return {GRAPH: json.dumps(graph), "archive/data/sample_inputs/model.pt": pickled()}

    module = thaw(with_trap(FIXTURES / "v3/patches-run/bottom.pt2", trap))
    assert module(torch.zeros(2, 3, 14, 18)).shape == (2, 3)


def test_the_export_goes_on_from_the_onnx_copy_and_says_so(caplog):
    archive = with_trap(FIXTURES / "v3/patches-run/bottom.pt2", pickled_weight)
    cfx_export.export(run_with("v3/patches-run", "bottom.pt2", archive), "bundle")
    assert "could run code; its ONNX copy takes its place" in caplog.text
    pixels, recorded = (
        np.load(FIXTURES / f"v3/patches-bundle/reference-{x}.npy")
        for x in ("pixels", "probabilities")
    )
    assert cfx.load("bundle").predict(pixels) == pytest.approx(recorded, abs=1e-4)


def test_a_pickle_among_the_tensors_is_refused():
    with pytest.raises(cfx.Error, match="not plain tensors"):
        cfx_export.export(run_with("v3/patches-run", "distribution.pt", pickled()), "bundle")


class Varied(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict(
            {"self-attention": nn.MultiheadAttention(4, 2, batch_first=True)}
        )
        self.plain = torch.arange(4.0)

    def forward(self, x):
        with torch.no_grad():
            x = x.reshape(x.shape[0] * 2, -1, 4).clamp(min=-torch.inf) + self.plain
        x = self.layers["self-attention"](x, x, x)[0]
        return torch.einsum("...ij,...ik->...jk", x, x).reshape(x.shape[0] // 2, -1)


def test_an_honest_program_passes_unchanged():
    model, batch = Varied().eval(), torch.rand(5, 24)
    assert torch.allclose(thaw(freeze(traced(model, (24,))))(batch), model(batch), atol=1e-5)
