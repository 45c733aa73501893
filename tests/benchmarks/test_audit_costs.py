"""An audit against a prediction of the same folder, and against one of a tenth of the images."""

import subprocess
import sys

import numpy as np
import pytest

import cfx_export
import cfx_runtime as cfx
import cfx_training
from tests import planted_cues
from tests.shapes import shapes, write_class_folders

# Prints the seconds of the audit, and the process's peak in megabytes.
AUDIT = """
import sys, time, cfx_runtime
from cfx_runtime.bench.machine import peak_memory_mb
explainer, started = cfx_runtime.load(sys.argv[1], "cpu"), time.perf_counter()
cfx_runtime.audit(explainer, *sys.argv[2:])
print(time.perf_counter() - started, peak_memory_mb())
"""


def test_an_audit_against_a_prediction(race, report, data_folder, tmp_path):
    """With a fence, a third of the images are errors, and findings need their maps."""
    planted_cues.plant(planted_cues.fence, "cow", data_folder / "animals", tmp_path)
    settings = {"features": data_folder / "features"}
    run, data = tmp_path / "run", tmp_path / "audited"
    cfx_training.train_countex(tmp_path, run, "timm:resnet18.a1_in1k", fit_head=True, **settings)
    cfx_export.export(run, tmp_path / "bundle")
    explainer = cfx.load(tmp_path / "bundle", "cpu")
    contenders = {
        "audit": lambda _: cfx.audit(explainer, data, tmp_path / "out"),
        "predict": lambda _: explainer.predict(sorted(data.glob("*/*"))),
    }
    report(race(contenders, rounds=3), *contenders, "(target: at most 1.3)")


@pytest.mark.parametrize("wrong", [0.1, 1])
def test_ten_times_the_images(benchmark, capsys, tiny, tmp_path, wrong):
    def costs(count):
        images, labels = shapes(count)
        labels = np.where(
            np.random.default_rng(0).random(count) < wrong, np.roll(labels, 1), labels
        )
        write_class_folders(data := tmp_path / str(count), images, labels)
        arguments = tiny.concepts, data, tmp_path / "out"
        printed = subprocess.check_output([sys.executable, "-c", AUDIT, *arguments])
        return *map(float, printed.split()), (tmp_path / "out/report.html").stat().st_size / 1e6

    fewer, more = benchmark.pedantic(lambda: (costs(2000), costs(20_000)), rounds=1)
    with capsys.disabled():
        print(f"\n20,000 / 2,000 images, {wrong:.0%} of them wrong")
        for name, a, b in zip(("seconds", "peak MB", "report MB"), more, fewer, strict=True):
            print(f"{name} = {a:.1f} / {b:.1f} = {a / b:.2f}")
    assert more[2] < 20
