"""All of `make gpu-check`, on the CPU provider."""

import json
import subprocess
import sys
from collections import Counter

from tests.conftest import ROOT

_KINDS_OF_ROW = ("cuda_graphs", "command", "contender", "method")


def test_the_whole_check_runs_with_only_torch_onnx_and_the_runtimes_packages(tmp_path):
    out = tmp_path / "report.json"
    subprocess.run([sys.executable, "-m", "tests.gpu.bare_machine", out], check=True, cwd=ROOT)
    report = json.loads(out.read_text())
    assert [row for row in report["rows"] if not row.get("passed", True)] == []
    assert report["passed"]
    assert {"cpu", "onnxruntime", "torch"} <= report["machine"].keys()
    kinds = [*dict.fromkeys(row["part"].partition("-")[0] for row in report["rows"])]
    assert kinds == ["agreement", "training", "commands", "timing"]
    seen = {key: Counter(row.get(key) for row in report["rows"]) for key in _KINDS_OF_ROW}
    assert seen["cuda_graphs"][True] == seen["cuda_graphs"][False] > 0
    assert seen["command"]["cfx explain"] == 3 <= seen["command"]["cfx bench"]
    assert (seen["contender"]["cfx"], seen["contender"]["PyTorch with CUDA graphs"]) == (2 * 2, 2)
    # Each agrees with and without CUDA graphs, and `cfx bench` times patch.
    assert (seen["method"]["patch"], seen["method"]["evidence"]) == (2 + 1, 2)
    assert seen["contender"]["cfx on the CPU, up to 4 steps"] == 1
