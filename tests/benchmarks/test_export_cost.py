"""What `cfx-export` costs for ResNet18, in predictions. `CFX_RUN` may name a run to export."""

import os
import subprocess
import sys
import time

import numpy as np

import cfx_runtime as cfx
from tests.tiles import resnet_run

# On one core, so that no thread's waiting counts.
EXPORT = """
import os
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
from cfx_export.cli import main
main()
"""


def test_an_export_in_predictions(benchmark, report, data_folder, tmp_path):
    run = os.environ.get("CFX_RUN") or resnet_run(data_folder, tmp_path / "run", 224, 280, 10)
    command = [sys.executable, "-c", EXPORT, run, bundle := tmp_path / "bundle"]
    before = sum(os.times()[2:4])
    benchmark.pedantic(subprocess.check_call, (command,))
    seconds = {"export's CPU time": sum(os.times()[2:4]) - before}
    explainer, times = cfx.load(bundle, "cpu", threads=1), []
    for image in np.load(bundle / "reference-pixels.npy").repeat(25, 0):
        started = time.process_time()
        explainer.predict([image])
        times.append(time.process_time() - started)
    seconds["one prediction's"] = np.median(times)
    report(seconds, *seconds, "(target: at most 1,500)")
