"""Time the CUDA driver beside the CPU driver and PyTorch, on models that need no data set."""

import statistics
import time

import numpy as np

import cfx_runtime as cfx
import cfx_training
from cfx_runtime.commands.demo import mnist_bundle
from cfx_training.clarity.stored import ClarityRun
from cfx_training.fitting import training_device
from cfx_training.runs import read_run
from tests.explainers import other_classes, share_found
from tests.gpu.agreement import on_provider
from tests.gpu.torch_search import TorchSearch
from tests.shapes import shapes

_BRODEN_CONCEPTS = 1153


def drawn_digits(count):
    """Pictures from the shipped bundle's decoder, each moved by a few pixels, and their classes."""
    random = np.random.default_rng(0)
    digits = np.load(mnist_bundle() / "reference-pixels.npy")[..., 0]
    shipped, labels = cfx.load(mnist_bundle(), device="cpu"), np.arange(count) % 10
    results = shipped.explain_batch(digits[random.integers(10, size=count)], labels)
    moved = [np.roll(result.image, random.integers(-1, 2, 2), (0, 1)) for result in results]
    return np.array(moved), labels


def clarity_timings(tiny, provider, plan, capture):
    """PyTorch needs a run and not a bundle, so a model of MNIST's size is trained."""
    images, labels = drawn_digits(plan.digits)
    cfx_training.train_clarity((images, labels), run := tiny.folder / "digits", epochs=plan.epochs)
    bundle, model = tiny.export(run), ClarityRun.read(read_run(run)).model.to(training_device())
    explainers = {
        "cfx": on_provider(bundle, provider),
        "cfx on the CPU": cfx.load(bundle, device="cpu"),
        "cfx, the shipped bundle": on_provider(mnist_bundle(), provider),
    }
    for rows in plan.timed_batches:
        chosen = np.arange(max(rows, 32)) % len(images)
        targets = np.array(other_classes(labels[chosen], 10))
        cases = [
            (images[chosen[i : i + rows], :, :, None], targets[i : i + rows].tolist())
            for i in range(0, len(chosen) - rows + 1, rows)
        ]
        contenders = {name: _with_cfx(explainer) for name, explainer in explainers.items()}
        contenders["eager PyTorch"] = _with_torch(TorchSearch(model, rows))
        contenders["PyTorch with CUDA graphs"] = _with_torch(TorchSearch(model, rows, capture))
        for name, contender in contenders.items():
            yield {"model": "clarity", "contender": name} | _timed(contender, cases, plan.seconds)


def countex_timings(tiny, provider, plan):
    """Random weights cost what trained ones do, though the search may take other steps."""
    name, side = plan.backbone
    images = shapes(48, side, side)[0]
    model = {"factory": "timm:create_model", "arguments": {"model_name": name}}
    model |= {"height": side, "width": side, "classes": list(range(1000))}
    concepts = [f"concept {number}" for number in range(_BRODEN_CONCEPTS)]
    run = tiny.folder / name
    cfx_training.train_countex(
        (images, None), run, model, clip=tiny.clip, concepts=concepts, subject="shape"
    )
    contender = _with_cfx(on_provider(tiny.export(run), provider))
    for rows in (rows for rows in plan.timed_batches if rows <= 64):
        cases = [(images[np.arange(i, i + rows) % len(images)], None) for i in range(4)]
        yield {"model": f"countex {name}", "contender": "cfx"} | _timed(
            contender, cases, plan.seconds
        )


def _with_cfx(explainer):
    return lambda images, targets: (explainer.explain_batch(images, targets), share_found)


def _with_torch(search):
    return lambda images, targets: (search(images, targets)[1] == targets, np.mean)


def _timed(contender, cases, duration):
    contender(*cases[0])
    seconds, found = [], []
    while sum(seconds) < duration or len(seconds) < 3:
        case, started = cases[len(seconds) % len(cases)], time.perf_counter()
        outcome, share_of = contender(*case)
        seconds.append(time.perf_counter() - started)
        found.append(share_of(outcome))
    rows, median = len(cases[0][0]), statistics.median(seconds)
    figures = {"p50_ms": median * 1e3, "per_second": rows / median, "found": float(np.mean(found))}
    return {"batch": rows} | figures
