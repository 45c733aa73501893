"""Time the CUDA driver beside the CPU driver and PyTorch."""

import statistics
import time
from functools import partial

import numpy as np

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_runtime.commands.demo import mnist_bundle
from cfx_training.clarity.stored import ClarityRun
from cfx_training.runs import read_run
from cfx_training.torch_devices import plain_torch, training_device
from tests.explainers import other_classes, share_found
from tests.gpu.agreement import on_provider
from tests.gpu.torch_search import TorchSearch

_BRODEN_CONCEPTS = 1153
# Random weights cost what trained ones do, but their search would go on to the step limit.
_COUNTEX_STEPS = _PATCH_STEPS = 4


def shipped_timings(digits, provider, plan):
    contenders = _on_both(mnist_bundle(), provider)
    for rows in plan.timed_batches:
        yield from _side_by_side(contenders, _cases(digits, rows), plan)


def clarity_timings(digits, tiny, provider, plan, capture):
    """PyTorch needs a run and not a bundle, so a model of the shipped one's size is trained."""
    run = tiny.folder / "digits"
    cfx_training.train_clarity(
        (digits.images, digits.labels), run, epochs=plan.epochs, device=provider.device
    )
    ours = _on_both(tiny.export(run, methods=["clarity"]), provider)
    model = ClarityRun.read(read_run(run)).model.to(training_device(provider.device))
    for rows in plan.timed_batches:
        with plain_torch():  # Without TF32, as in cfx, so that both do the same arithmetic.
            theirs = {
                "eager PyTorch": _with_torch(TorchSearch(model, rows)),
                "PyTorch with CUDA graphs": _with_torch(TorchSearch(model, rows, capture)),
            }
            timed = [*_side_by_side(ours | theirs, _cases(digits, rows), plan)]
        yield from timed


def countex_bundle(images, tiny, plan):
    model = {"factory": f"torchvision.models:{plan.backbone}", "classes": list(range(1000))}
    model |= {"height": plan.side, "width": plan.side}
    concepts = [f"concept {number}" for number in range(_BRODEN_CONCEPTS)]
    run = tiny.folder / plan.backbone
    cfx_training.train_countex(
        (images, None), run, model, clip=tiny.clip, concepts=concepts, subject="shape"
    )
    return tiny.export(run)


def countex_timings(bundle, images, provider, plan):
    explainer = on_provider(bundle, provider)
    explain = partial(explainer.explain_batch, max_steps=_COUNTEX_STEPS)
    contenders = {
        f"cfx, {_COUNTEX_STEPS} steps": lambda images, _: (explain(images), None),
        "cfx, prediction only": lambda images, _: (explainer.predict(images), None),
    }
    for rows in (rows for rows in plan.timed_batches if rows <= 64):
        cases = [(images[np.arange(i, i + rows) % len(images)], None) for i in range(4)]
        yield from _side_by_side(contenders, cases, plan)


def patch_bundle(images, tiny, plan):
    """A head that tells the brighter half gives each of two classes pictures to match in."""
    brightness, bundle = images.mean((1, 2, 3)), tiny.folder / "patched.bundle"
    labels = np.where(brightness > np.median(brightness), "bright", "dark")
    model = {"factory": plan.patched, "classes": list(range(plan.patched_classes))}
    model |= {"height": plan.side, "width": plan.side}
    cfx_export.build((images, labels), bundle, model, fit_head=True)
    return bundle


def patch_timings(bundle, images, provider, plan):
    """Of one image, and of a batch, whose rows share each call. The matching is on the CPU."""
    cases = [(images[i : i + 1], None) for i in range(4)]
    explainers = {"cfx": on_provider(bundle, provider), "cfx on the CPU": cfx.load(bundle, "cpu")}
    for name, explainer in explainers.items():
        explainer.warm_up()
        calls = {
            f"up to {_PATCH_STEPS} steps": partial(explainer.explain, max_steps=_PATCH_STEPS),
            "evidence only": explainer.evidence,
            "prediction only": lambda image, explainer=explainer: explainer.predict([image]),
        }
        contenders = {
            f"{name}, {what}": lambda images, _, call=call: (call(images[0]), None)
            for what, call in calls.items()
        }
        yield from _side_by_side(contenders, cases, plan)
        together = partial(explainer.explain_batch, max_steps=_PATCH_STEPS)
        in_a_batch = {f"{name}, a batch": lambda images, _, call=together: (call(images), None)}
        yield from _side_by_side(in_a_batch, [(images[: min(plan.cases, 16)], None)], plan)


def _cases(digits, rows):
    chosen = np.arange(max(rows, 32)) % len(digits.images)
    targets = other_classes(digits.labels[chosen], 10)
    return [
        (digits.images[chosen[i : i + rows], :, :, None], targets[i : i + rows])
        for i in range(0, len(chosen) - rows + 1, rows)
    ]


def _on_both(bundle, provider):
    return {
        "cfx": _with_cfx(on_provider(bundle, provider)),
        "cfx on the CPU": _with_cfx(cfx.load(bundle, device="cpu")),
    }


def _side_by_side(contenders, cases, plan):
    for name, contender in contenders.items():
        yield {"contender": name} | _timed(contender, cases, plan.seconds)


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
        found += [share_of(outcome)] if share_of else []
    rows, median = len(cases[0][0]), statistics.median(seconds)
    figures = {"batch": rows, "p50_ms": median * 1e3, "per_second": rows / median}
    return figures | ({"found": float(np.mean(found))} if found else {})
