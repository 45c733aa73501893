"""Runs whose PyTorch programs a later torch refuses to read."""

from dataclasses import replace
from pathlib import Path

import onnxruntime as ort
import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_training.countex.stored import CountexRun
from cfx_training.runs import read_run
from cfx_training.user_model.storing.stored_classifier import StoredClassifier
from tests.explainers import same_answers
from tests.export.layer_zoo import Apply
from tests.onnx_files import as_input
from tests.shapes import shapes
from tests.tiny_runs import shape_cases

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def later_torch(monkeypatch):
    def refuse(file):
        raise RuntimeError("Serialized schema version 8 does not match our current version")

    return lambda: monkeypatch.setattr(torch.export, "load", refuse)


@pytest.mark.parametrize("kind", ["clarity", "countex"])
def test_a_run_exports_from_its_onnx_alone(kind, later_torch, tmp_path, caplog):
    run, cases = FIXTURES / "v2" / f"{kind}-run", shape_cases(12)
    cfx_export.export(run, tmp_path / "today", methods=[kind])
    assert "ONNX copy" not in caplog.text
    later_torch()
    cfx_export.export(run, tmp_path / "later", methods=[kind])
    assert "schema version 8" in caplog.text
    today, later = (cfx.load(tmp_path / name).explain_batch(*cases) for name in ("today", "later"))
    assert same_answers(today, later).all()


@pytest.mark.parametrize("kind", ["clarity", "countex"])
def test_a_run_of_format_1_says_what_to_do(kind, later_torch, tmp_path):
    later_torch()
    with pytest.raises(cfx.Error, match=r"schema version 8.*torch that trained it.*--reuse"):
        cfx_export.export(FIXTURES / "v1" / f"{kind}-run", tmp_path / "bundle")


def test_an_onnx_file_in_a_run_of_format_1_is_still_its_model():
    """The files are those of the fixture's model, given as NHWC in 0..255 for one image."""
    run = read_run(FIXTURES / "v1" / "clarity-run")
    files = {file.name: file.read_bytes() for file in (FIXTURES / "v1/onnx-classifier").iterdir()}
    module, graph = map(StoredClassifier.read, (run, replace(run, files=run.files | files)))
    batch = as_input(shapes(5, 8, 8)[0])
    assert graph.network.program is None
    torch.testing.assert_close(graph.logits(batch), module.logits(batch), atol=1e-4, rtol=0)


def test_a_run_that_torch_refuses_can_be_reused(tiny, later_torch, tmp_path):
    later_torch()
    run, model = tmp_path / "run", tiny.described()
    cfx_training.train_countex(
        shapes(60), run, model, clip=tiny.clip, reuse=FIXTURES / "v1" / "countex-run"
    )
    top = CountexRun.read(read_run(run)).top
    torch.testing.assert_close(top(features := torch.rand(5, 12)), tiny.cnn.head(features))


def test_a_runs_graph_is_ordinary_onnx_and_names_no_path(tiny):
    file, batch = tiny.countex_run / "bottom.onnx", as_input(shapes(5)[0])
    session = ort.InferenceSession(file, providers=["CPUExecutionProvider"])
    (features,) = session.run(None, {session.get_inputs()[0].name: batch.numpy()})
    assert features == pytest.approx(tiny.cnn[:3](batch).numpy(), abs=1e-5)
    assert b".py" not in file.read_bytes()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (torch.digamma, r"cannot export the model to ONNX.*digamma.* module '1'"),
        (lambda logits: logits + torch.randn_like(logits), "answers random"),
    ],
)
def test_a_module_that_cannot_last_is_refused_before_training(
    tiny, tmp_path, caplog, function, message
):
    model = tiny.described(factory=nn.Sequential(tiny.cnn, Apply(function)))
    with pytest.raises(cfx.Error, match=message):
        cfx_training.train_clarity(shapes(60), tmp_path / "run", classifier=model)
    assert "asking the classifier" not in caplog.text
