"""`make gpu-check` itself, on the CPU provider."""

import json
from unittest import mock

import numpy as np
import pytest
import torch

import cfx_runtime as cfx
from cfx_runtime.drivers.buffers import Block
from cfx_runtime.drivers.sessions import Provider
from cfx_runtime.patches.model_calls import ATTRIBUTIONS
from tests.gpu import agreement, check, pictures, torch_search
from tests.tiny_runs import shape_cases


def test_without_real_data_it_makes_up_its_pictures(monkeypatch, tmp_path, mnist_bundle):
    monkeypatch.setenv("CFX_DATA", str(tmp_path))
    source, images, labels = pictures.digits(20)
    assert source == "drawn by the shipped bundle"
    assert np.mean(cfx.load(mnist_bundle).predict(images).argmax(1) == labels) >= 0.8
    assert pictures.photographs(3, 32).images.shape == (3, 32, 32, 3)


def test_a_part_that_fails_loses_no_row_and_stops_no_other_part(tmp_path):
    def failing():
        yield {"p50_ms": 1}
        assert json.loads(out.read_text())["rows"] == [{"part": "first", "p50_ms": 1}]
        raise MemoryError("no room")

    out = tmp_path / "report.json"
    assert not check.run_parts({"first": failing(), "second": [{"passed": True}]}, {}, out)
    _, failure, last = json.loads(out.read_text())["rows"]
    assert failure["error"].endswith("MemoryError: no room\n")
    assert last == {"part": "second", "passed": True}


def test_parts_are_chosen_by_name_or_kind_and_keep_their_order():
    parts = dict.fromkeys(["agreement-a", "agreement-b", "commands", "timing-a"])
    assert [*check.chosen_parts(parts, ["timing-a", "agreement"])] == [
        "agreement-a",
        "agreement-b",
        "timing-a",
    ]
    assert check.chosen_parts(parts, check.Plan.parts) == parts
    with pytest.raises(SystemExit, match="no part 'agree'; choose PARTS among agreement-a, "):
        check.chosen_parts(parts, ["commands", "agree"])


def test_it_notices_a_stale_buffer(shapes_bundle, monkeypatch):
    upload, filled = Block.upload, set()

    def only_once(block, names, tensors):
        if block not in filled:
            upload(block, names, tensors)
        filled.update([block] if tensors else [])

    monkeypatch.setattr(Block, "upload", only_once)
    _, *searches = agreement.compare(shapes_bundle, Provider(), *shape_cases(6), sizes=(1,))
    assert [row["passed"] for row in searches] == [False] * 3


def test_it_notices_a_wrong_attribution_beside_right_probabilities(tiny, monkeypatch):
    download = Block.download

    def mirrored(block, names, rows):
        tensors = download(block, names, rows)
        return tensors | {name: tensors[name][..., ::-1] for name in {*ATTRIBUTIONS} & {*names}}

    monkeypatch.setattr(Block, "download", mirrored)
    rows = agreement.compare(tiny.patches, Provider(), *check._cases("patches", 6), sizes=(1,))
    passed = {row["method"]: row["passed"] for row in rows}
    assert passed == {"predict": True, "evidence": False, "patch": False, "adjust": True}


def test_pytorchs_search_is_the_same_as_ours(tiny, shapes_model):
    images, targets = shape_cases(8)
    results = agreement.on_provider(tiny.clarity, Provider()).explain_batch(images, targets)
    pictures, predictions = torch_search.TorchSearch(shapes_model, 8)(images, targets)
    assert predictions.tolist() == targets
    for picture, result in zip(pictures, results, strict=True):
        assert abs(picture.astype(int) - result.image).max() <= 1


def test_the_capture_fits_pytorchs_signatures(monkeypatch):
    for name in ("Stream", "CUDAGraph", "graph", "stream", "current_stream", "is_available"):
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
