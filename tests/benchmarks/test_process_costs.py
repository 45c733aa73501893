"""Start-up and memory, each measured in a new process."""

import subprocess
import sys

import numpy as np

import cfx_export
import cfx_runtime as cfx

FIRST_EXPLANATION = """
import sys, numpy, cfx_runtime
digit = numpy.load(sys.argv[1] + "/reference-pixels.npy")[3]
assert cfx_runtime.load(sys.argv[1]).explain(digit, 8).status == "found"
"""
# Prints the megabytes that a call needs at its peak, beyond the results that it leaves behind.
WORKING_MEMORY = """
import sys, numpy, tracemalloc, cfx_runtime
from cfx_runtime.bench.machine import peak_memory_mb
images, explainer = numpy.load(sys.argv[2]), cfx_runtime.load(sys.argv[1], "cpu")
before = peak_memory_mb()
results = explainer.explain_batch(images[: int(sys.argv[3])])
peak = peak_memory_mb()
tracemalloc.start()
again = explainer.explain_batch(images[: int(sys.argv[3])])
print(peak - before - tracemalloc.get_traced_memory()[0] / 1e6)
"""
# Prints the megabytes that are resident after a warm-up and some answers, and the most ever.
WARM_MEMORY = """
import pathlib, re, sys, cfx_runtime
from cfx_runtime.bench.machine import peak_memory_mb
explainer = cfx_runtime.load(sys.argv[1], "cpu")
explainer.warm_up()
for file in sorted(pathlib.Path(sys.argv[2]).glob("*/*"))[::40]:
    explainer.explain(file, max_steps=3)
resident = re.search(r"VmRSS:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(int(resident) * 1024 / 1e6, peak_memory_mb())
"""


def python(*arguments):
    return subprocess.check_output([sys.executable, "-c", *map(str, arguments)])


def test_start_up(race, report, mnist_bundle):
    contenders = {
        "first explanation": lambda _: python(FIRST_EXPLANATION, mnist_bundle),
        "imports alone": lambda _: python("import onnxruntime, numpy, PIL"),
    }
    report(race(contenders, rounds=15), *contenders, "(target: at most 2)")


def test_ten_times_the_images(race, report, capsys, mnist, mnist_bundle, tmp_path):
    images, explainer = np.array(mnist.held_out.images), cfx.load(mnist_bundle, "cpu")
    contenders = {
        "10,000 images": lambda _: explainer.explain_batch(images),
        "1,000 images": lambda _: explainer.explain_batch(images[:1000]),
    }
    report(race(contenders, rounds=5), *contenders, "(target: about 10)")
    np.save(file := tmp_path / "images.npy", images)
    more, fewer = (float(python(WORKING_MEMORY, mnist_bundle, file, n)) for n in (10_000, 1000))
    with capsys.disabled():
        sizes = f"{more:.1f} MB / {fewer:.1f} MB = {more / fewer:.2f}"
        print(f"\nworking memory, 10,000 / 1,000 images = {sizes}  (target: about 1)")


def test_a_warm_resnet18(capsys, data_folder, tmp_path):
    """Random weights take the memory that trained ones do."""
    model = {"factory": "torchvision.models:resnet18", "classes": [*range(1000)]}
    leaves, bundle = data_folder / "leaves", tmp_path / "bundle"
    cfx_export.build(leaves, bundle, model | {"height": 128, "width": 128}, fit_head=True)
    resident, peak = map(float, python(WARM_MEMORY, bundle, leaves / "val").split())
    weights = (bundle / "weights.bin").stat().st_size / 1e6
    with capsys.disabled():
        sizes = f"{resident:.0f} MB / {weights:.0f} MB = {resident / weights:.1f}"
        print(f"\na warm ResNet18 / its weights = {sizes}, peak {peak:.0f} MB  (target: 250 MB)")
