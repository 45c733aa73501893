"""`make gpu-check`: verify and time the CUDA path. It needs no network and no data set."""

import dataclasses
import fnmatch
import json
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

import cfx_runtime as cfx
from cfx_runtime.bench.machine import describe_machine
from cfx_runtime.commands.demo import mnist_bundle
from cfx_runtime.drivers.bound import BUCKETS
from cfx_runtime.drivers.sessions import Provider
from tests.adjust.casts import cast_pictures
from tests.explainers import other_classes
from tests.flawed_parts import spotted
from tests.gpu import agreement, pictures, timings, torch_search, training
from tests.gpu.command_line import explain_and_bench
from tests.gpu.plain_runs import plain_runs
from tests.tiny_runs import BUNDLES, shape_cases

_PICTURES_OF = {"patches": spotted, "label_patches": spotted, "casts": cast_pictures}


@dataclasses.dataclass(frozen=True)
class Plan:
    bundles: tuple = BUNDLES
    cases: int = 20
    compared_batches: tuple = (1, 5)
    shipped_batches: tuple = (1, 3, 16, 50, 200, 1000, 4096)
    timed_batches: tuple = BUCKETS
    bench_batches: tuple = (1, 64)
    seconds: float = 0.3
    digits: int = 4096
    epochs: int = 12
    backbone: str = "resnet50"
    patched: str = "torchvision.models:resnet18"
    patched_classes: int = 1000
    side: int = 224
    clip_width: int = 512
    parts: tuple = ("*",)


def check(provider, plan, out, capture=torch_search.captured):
    """True if every part passed."""
    digits = pictures.digits(plan.digits)
    report = {"machine": describe_machine() | {"torch": torch.__version__}}
    report |= {"device": provider.device, "digits": digits.source}
    with tempfile.TemporaryDirectory() as folder, plain_runs(Path(folder), plan.clip_width) as tiny:
        shipped = digits.images[: plan.cases], other_classes(digits.labels[: plan.cases], 10)
        parts = {
            "agreement-shipped": _agreement(mnist_bundle, provider, shipped, plan.shipped_batches)
        }
        for name in plan.bundles:
            parts[f"agreement-{name}"] = _agreement(
                lambda name=name: getattr(tiny, name),
                *(provider, _cases(name, plan.cases), plan.compared_batches),
            )
        parts |= {
            "training-clarity": training.clarity(tiny, provider.device),
            "training-countex": training.countex(tiny, provider.device),
            "commands": explain_and_bench(mnist_bundle(), digits.images, provider.device, plan),
            "timing-shipped": timings.shipped_timings(digits, provider, plan),
            "timing-pytorch": timings.clarity_timings(digits, tiny, provider, plan, capture),
            "timing-countex": _countex(tiny, provider, plan),
            "timing-patch": _patch(tiny, provider, plan),
        }
        return run_parts(chosen_parts(parts, plan.parts), report, out)


def chosen_parts(parts, words):
    """A word is a part's name, its first half, or a pattern. The parts keep their order."""
    chosen = set()
    for word in words:
        matches = fnmatch.filter(parts, word) + fnmatch.filter(parts, f"{word}-*")
        if not matches:
            sys.exit(f"gpu-check has no part {word!r}; choose PARTS among {', '.join(parts)}")
        chosen.update(matches)
    return {name: part for name, part in parts.items() if name in chosen}


def run_parts(parts, report, out):
    """Write the report after each row, and go on after a part that fails."""
    started, rows = time.monotonic(), []
    report = report | {"passed": False, "part_seconds": {}, "rows": rows}
    for name, part in parts.items():
        begun = time.monotonic()
        for row in _until_it_fails(part):
            rows.append({"part": name} | row)
            print(json.dumps(rows[-1]), flush=True)
            out.write_text(json.dumps(report, indent=1))
        report["part_seconds"][name] = time.monotonic() - begun
    passed = all(row.get("passed", True) for row in rows)
    report |= {"passed": passed, "seconds": time.monotonic() - started}
    out.write_text(json.dumps(report, indent=1))
    return passed


def _until_it_fails(part):
    try:
        yield from part
    except Exception:
        yield {"passed": False, "error": traceback.format_exc()}


def _cases(bundle, count):
    if bundle not in _PICTURES_OF:
        return shape_cases(count)
    images, labels = _PICTURES_OF[bundle](count, seed=9)
    return images, other_classes(labels, 3)


def _agreement(make_bundle, provider, cases, sizes):
    for cuda_graphs in (True, False):
        each = dataclasses.replace(provider, cuda_graphs=cuda_graphs)
        yield from agreement.compare(make_bundle(), each, *cases, sizes)


def _countex(tiny, provider, plan):
    source, images, _ = pictures.photographs(48, plan.side)
    bundle = timings.countex_bundle(images, tiny, plan)
    yield {"backbone": plan.backbone, "images": source}
    yield from timings.countex_timings(bundle, images, provider, plan)
    yield from explain_and_bench(bundle, images, provider.device, plan)


def _patch(tiny, provider, plan):
    source, images, _ = pictures.photographs(48, plan.side)
    bundle = timings.patch_bundle(images, tiny, plan)
    yield {"backbone": plan.patched, "images": source}
    yield from timings.patch_timings(bundle, images, provider, plan)
    alone = dataclasses.replace(plan, bench_batches=(1,))
    yield from explain_and_bench(bundle, images[: plan.cases], provider.device, alone)


def main():
    try:
        cfx.load(mnist_bundle(), device="cuda")
    except cfx.Error as error:
        sys.exit(f"gpu-check needs a GPU: {error}")
    words = os.environ.get("PARTS", "").replace(",", " ").split()
    out = Path("gpu-check.json")
    passed = check(Provider(gpu=0), Plan(parts=tuple(words) or Plan.parts), out)
    print(f"wrote {out}")
    sys.exit(0 if passed else 'gpu-check failed; see the rows with "passed": false')


if __name__ == "__main__":
    main()
