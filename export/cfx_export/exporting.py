"""`cfx-export`: build a run's graphs, check them, measure them, and write the bundle."""

import hashlib
import io
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from cfx_export.assembly import assemble
from cfx_export.expectations import read_expectations
from cfx_export.methods.clarity import plan_clarity
from cfx_export.methods.countex import plan_countex
from cfx_export.parity import FLOAT16, FLOAT32, check_parity
from cfx_export.search.plans import BundlePlan
from cfx_runtime.bundle import Bundle
from cfx_runtime.commands.reporting import note
from cfx_runtime.devices import open_driver
from cfx_runtime.errors import InputError, unknown_name
from cfx_runtime.explainer import Explainer
from cfx_runtime.folders import check_replaceable, replacing
from cfx_runtime.manifest import MANIFEST_FILE
from cfx_runtime.reference import reference_outputs
from cfx_runtime.results import Status
from cfx_training.clarity.stored import ClarityRun
from cfx_training.countex.stored import CountexRun
from cfx_training.runs import Run, read_run

_REFERENCE_BYTES = 1 << 18
_MOST_REFERENCE_IMAGES = 10


@torch.no_grad()
def export(
    run: str | os.PathLike[str],
    bundle: str | os.PathLike[str],
    *,
    methods: Sequence[str] | None = None,
    expect: str | os.PathLike[str] | None = None,
    fp16: bool = False,
) -> dict[str, float]:
    """Write the bundle of a run, and return its held-out quality.

    `methods` chooses among those that the run supports, and the first is the default.
    `expect` is a CSV of files with the probabilities that production gave them.
    `fp16` halves the networks that take or make pictures; the search stays in float32.
    Nothing is written unless every graph agrees with PyTorch.
    """
    check_replaceable(folder := Path(bundle), MANIFEST_FILE)
    trained = read_run(run)
    expected = None if expect is None else read_expectations(Path(expect), trained.index.classes)
    note("building the graphs")
    plan = _only(_plan(trained, fp16), methods)
    built = assemble(plan, trained.index)
    note("checking them against PyTorch")
    check_parity(built, plan, FLOAT16 if fp16 else FLOAT32)
    explainer = Explainer(built, open_driver(built, "cpu", None))
    if expected:
        expected.check(explainer)
        note(f"all {len(expected.files)} expected files match")
    quality = trained.index.quality | _share_found(explainer, plan)
    producer = {name: version(name) for name in ("cfx-runtime", "torch", "onnx")}
    manifest = replace(
        built.manifest,
        quality=quality,
        producer=producer | {"precision": "float16" if fp16 else "float32"},
    )
    _write(_with_reference(replace(built, manifest=manifest), explainer, plan), folder)
    return quality


def _plan(run: Run, half: bool) -> BundlePlan:
    if run.index.kind == "clarity":
        return plan_clarity(ClarityRun.read(run), half)
    return plan_countex(CountexRun.read(run), run.index, half)


def _only(plan: BundlePlan, methods: Sequence[str] | None) -> BundlePlan:
    if methods is None:
        return plan
    if not methods or isinstance(methods, str):
        raise InputError(f"methods must be a list of one name or more, not {methods!r}")
    for name in set(methods) - {*plan.methods, *plan.optional_methods}:
        raise unknown_name("method", name, [*plan.methods, *plan.optional_methods])
    chosen = {name: plan.methods.get(name) or plan.optional_methods[name]() for name in methods}
    return replace(plan, methods=chosen)


def _share_found(explainer: Explainer, plan: BundlePlan) -> dict[str, float]:
    """Search from each held-out input to a random other class, with the default method."""
    method, classes = next(iter(plan.methods.values())), len(explainer.classes)
    sources = torch.cat([method.verdict_in_torch(x).votes for x in plan.held_out.split(64)])
    shifts = np.random.default_rng(0).integers(1, classes, len(sources))
    targets = (sources.argmax(1).numpy() + shifts) % classes
    explain = explainer.explain_features if plan.embed else explainer.explain_batch
    results = explain(plan.held_out.numpy(), targets)
    return {
        "found": float(np.mean([result.status is Status.FOUND for result in results])),
        "median_steps": float(np.median([result.steps for result in results])),
    }


def _with_reference(bundle: Bundle, explainer: Explainer, plan: BundlePlan) -> Bundle:
    fitting = _REFERENCE_BYTES // int(np.prod(bundle.manifest.preprocessing.shape))
    pixels = plan.samples(min(_MOST_REFERENCE_IMAGES, max(2, fitting)), 0)
    files, names = dict(bundle.files), {}
    for key, array in ({"pixels": pixels} | reference_outputs(explainer, pixels)).items():
        np.save(file := io.BytesIO(), array)
        names[key] = f"reference-{key}.npy"
        files[names[key]] = file.getvalue()
    return replace(bundle, manifest=replace(bundle.manifest, reference=names), files=files)


def _write(bundle: Bundle, folder: Path) -> None:
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in bundle.files.items()}
    manifest = asdict(replace(bundle.manifest, files=digests))
    with replacing(folder, MANIFEST_FILE) as new:
        for name, content in bundle.files.items():
            (new / name).write_bytes(content)
        (new / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n")
