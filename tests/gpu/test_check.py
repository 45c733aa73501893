"""`make gpu-check` itself, on the CPU provider."""

import json
from unittest import mock

import pytest
import torch

from cfx_runtime.drivers.buffers import Block
from cfx_runtime.drivers.sessions import Provider
from tests.gpu import agreement, check, torch_search
from tests.tiny_runs import shape_cases


def test_the_whole_check_runs_and_writes_its_report(tiny, tmp_path):
    plan = check.Plan(
        bundles=("concepts", "onnx_model"),
        cases=6,
        compared_batches=(3,),
        shipped_batches=(1, 5),
        timed_batches=(1, 4),
        seconds=0,
        digits=200,
        epochs=1,
        backbone=("test_resnet", 32),
    )
    out = tmp_path / "report.json"
    assert check.check(Provider(), plan, tiny, out, capture=lambda function: function)
    report = json.loads(out.read_text())
    assert {"cpu", "onnxruntime", "torch"} <= report["machine"].keys()
    assert {row["cuda_graphs"] for row in report["agreement"]} == {True, False}
    assert len(report["timings"]) == (5 + 1) * 2


def test_it_notices_a_stale_buffer(tiny, monkeypatch):
    upload, filled = Block.upload, set()

    def only_once(block, names, tensors):
        if block not in filled:
            upload(block, names, tensors)
        filled.update([block] if tensors else [])

    monkeypatch.setattr(Block, "upload", only_once)
    _, *searches = agreement.compare(tiny.clarity, Provider(), *shape_cases(6), sizes=(1,))
    assert [row["passed"] for row in searches] == [False] * 3


def test_pytorchs_search_is_the_same_as_ours(tiny, shapes_model):
    images, targets = shape_cases(8)
    results = agreement.on_provider(tiny.clarity, Provider()).explain_batch(images, targets)
    pictures, said = torch_search.TorchSearch(shapes_model, 8)(images, targets)
    assert said.tolist() == targets
    for picture, result in zip(pictures, results, strict=True):
        assert abs(picture.astype(int) - result.image).max() <= 1


def test_the_capture_fits_pytorchs_signatures(monkeypatch):
    for name in ("Stream", "CUDAGraph", "graph", "stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, mock.create_autospec(getattr(torch.cuda, name)))
    torch.cuda.current_stream.return_value = torch.cuda.Stream()
    torch_search.captured(function := mock.Mock())()
    assert function.call_count == 4
    torch.cuda.CUDAGraph.return_value.replay.assert_called_once()


def test_without_a_gpu_it_fails_with_one_line(monkeypatch):
    monkeypatch.setattr(
        "cfx_runtime.drivers.devices.why_no_cuda", lambda: "no NVIDIA driver was found"
    )
    with pytest.raises(SystemExit, match=r"^gpu-check needs a GPU: .*no NVIDIA driver was found$"):
        check.main()
