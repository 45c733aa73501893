"""`make gpu-check`: verify and time the CUDA path. It needs no network and no data set."""

import dataclasses
import json
import sys
import tempfile
import time
from pathlib import Path

import torch

import cfx_runtime as cfx
from cfx_runtime.bench.machine import describe_machine
from cfx_runtime.commands.demo import mnist_bundle
from cfx_runtime.drivers.bound import BUCKETS
from cfx_runtime.drivers.sessions import Provider
from cfx_training.fitting import training_device
from cfx_training.runs import read_run
from tests.explainers import other_classes
from tests.gpu import agreement, timings, torch_search
from tests.tiny_runs import BUNDLES, TinyRuns, shape_cases


@dataclasses.dataclass(frozen=True)
class Plan:
    bundles: tuple = BUNDLES
    cases: int = 20
    compared_batches: tuple = (1, 5)
    shipped_batches: tuple = (1, 3, 16, 50, 200, 1000, 4096)
    timed_batches: tuple = BUCKETS
    seconds: float = 0.3
    digits: int = 4096
    epochs: int = 12
    backbone: tuple = ("resnet50", 224)


def check(provider, plan, tiny, out, capture=torch_search.captured):
    """Write the report after each part, so that a crash keeps what came before. True if passed."""
    started = time.monotonic()
    report = {"machine": describe_machine() | {"torch": torch.__version__}, "passed": False}
    report |= {"device": provider.device, "training": [], "agreement": [], "timings": []}
    parts = {
        "training": _training(tiny),
        "agreement": _agreement(provider, plan, tiny),
        "timings": _timings(provider, plan, tiny, capture),
    }
    for name, rows in parts.items():
        for row in rows:
            print(name, json.dumps(row), flush=True)
            report[name].append(row)
            out.write_text(json.dumps(report, indent=1))
    passed = all(row["passed"] for row in report["training"] + report["agreement"])
    report |= {"passed": passed, "seconds": time.monotonic() - started}
    out.write_text(json.dumps(report, indent=1))
    return passed


def _training(tiny):
    accuracy = read_run(tiny.clarity_run).index.quality["accuracy"]
    yield {"device": str(training_device()), "accuracy": accuracy, "passed": accuracy > 0.9}


def _agreement(provider, plan, tiny):
    digits, labels = timings.drawn_digits(plan.cases)
    shipped = digits, other_classes(labels, 10), plan.shipped_batches
    for cuda_graphs in (True, False):
        each = dataclasses.replace(provider, cuda_graphs=cuda_graphs)
        yield from agreement.compare(mnist_bundle(), each, *shipped)
        for name in plan.bundles:
            cases = shape_cases(plan.cases)
            yield from agreement.compare(getattr(tiny, name), each, *cases, plan.compared_batches)


def _timings(provider, plan, tiny, capture):
    yield from timings.clarity_timings(tiny, provider, plan, capture)
    yield from timings.countex_timings(tiny, provider, plan)


def main():
    try:
        cfx.load(mnist_bundle(), device="cuda")
    except cfx.Error as error:
        sys.exit(f"gpu-check needs a GPU: {error}")
    if not torch.cuda.is_available():
        sys.exit("gpu-check needs a PyTorch that can use the GPU; install a CUDA build of torch")
    torch.backends.cudnn.allow_tf32 = False  # As in cfx, so that both do the same arithmetic.
    out = Path("gpu-check.json")
    with tempfile.TemporaryDirectory() as folder:
        passed = check(Provider(gpu=0), Plan(), TinyRuns(Path(folder)), out)
    print(f"wrote {out}")
    sys.exit(0 if passed else 'gpu-check failed; see the rows with "passed": false')


if __name__ == "__main__":
    main()
