"""`cfx-export`: build a run's graphs, check them, measure them, and write the bundle."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import torch

from cfx_export.assembly import assemble
from cfx_export.methods.clarity.method import plan_clarity
from cfx_export.methods.countex.method import plan_countex
from cfx_export.methods.custom import ObjectiveFunction
from cfx_export.methods.patch.method import plan_patch
from cfx_export.parity.check import check_parity
from cfx_export.parity.tolerances import FLOAT16, FLOAT32
from cfx_export.production_checks import check_before_writing, rule_of
from cfx_export.quality import share_found
from cfx_export.search.plans import BundlePlan, Choices, Gradient, HostPlan, MethodPlan
from cfx_runtime.bundle import records
from cfx_runtime.bundle.declarations import PATCH
from cfx_runtime.bundle.manifest import MANIFEST_FILE
from cfx_runtime.bundle.reading import Bundle, array_file
from cfx_runtime.errors import InputError, check_known, unknown_name
from cfx_runtime.expectations import read_expectations
from cfx_runtime.explainer import Explainer, open_explainer
from cfx_runtime.folders import check_replaceable, replacing
from cfx_runtime.inputs.normalisation import Normalisation
from cfx_runtime.release import VERSION
from cfx_runtime.self_check import STEP_LIMIT, reference_outputs
from cfx_runtime.warning_codes import SHEET_FILE
from cfx_training.clarity.stored import ClarityRun
from cfx_training.countex.stored import CountexRun
from cfx_training.countex.word_sheet import without_names
from cfx_training.runs import Run, read_run
from cfx_training.torch_devices import plain_torch
from cfx_training.user_model.decisions import Decision

log = logging.getLogger(__name__)

_REFERENCE_BYTES = 1 << 18
_MOST_REFERENCE_IMAGES = 10
# A search that fails would take hundreds, each through the classifier and back.
_STEPS_OF_A_LARGE_PICTURE = 4
_METHOD_NAME = re.compile(r"(?!pixels$|probabilities$)[a-z][a-z0-9_-]{0,40}")


@plain_torch()
@torch.no_grad()
def export(
    run: str | os.PathLike[str],
    bundle: str | os.PathLike[str],
    *,
    methods: Sequence[str] | None = None,
    objectives: Mapping[str, ObjectiveFunction] | None = None,
    gradient: Gradient = "auto",
    expect: str | os.PathLike[str] | None = None,
    fp16: bool = False,
    pictures: bool = True,
) -> dict[str, float]:
    """Write the bundle of a run, and return its held-out quality.

    Nothing is written unless every graph agrees with PyTorch.

    Args:
        run: The folder that `cfx-train` wrote.
        bundle: The folder to write. An earlier bundle there is replaced.
        methods: Names among those that the run supports. The first is the default. If left out, a
            Clarity run gives `clarity` and `edit`, a CounTEX run `countex`, and a run with patches
            `patch` and `adjust`.
        objectives: Methods of one's own, by name: each a function of a `Case`.
        gradient: `"analytic"`, `"autodiff"`, or `"auto"` for analytic where that exists.
        expect: A CSV of files with the probabilities that production gave them.
        fp16: Halve the networks that take or make pictures. The search stays in float32.
        pictures: Keep the training pictures that `patch` copies from. Without them, it fills from
            the image itself and can add nothing.

    Raises:
        FileNotFoundError: The run, the table or one of its files is missing.
        FileExistsError: `bundle` holds files that cfx did not write.
        ValueError: An argument is bad, or the run is damaged or from a later release.
        cfx_runtime.Error: A model cannot be exported, or disagrees with PyTorch or `expect`.
    """
    if gradient not in get_args(Gradient):
        raise unknown_name("gradient", gradient, get_args(Gradient))
    folder = Path(bundle)
    check_replaceable(folder, MANIFEST_FILE)
    trained = _with_normalisation(read_run(run))
    decision = records.parse(Decision, trained.index.model.get("decision", {}), "decision")
    classes = trained.index.classes
    expected = (
        None if expect is None else read_expectations(Path(expect), classes, rule_of(decision))
    )
    log.info("building the graphs")
    plan = plan_run(trained, Choices(gradient, fp16, pictures))
    chosen = _chosen_methods(plan, methods, objectives or {})
    for warning in dict.fromkeys(x.message for each in chosen.values() for x in each.warnings):
        log.warning(warning)
    built = assemble(plan, chosen, trained.index)
    explainer = open_explainer(built, "cpu")
    if expected:
        check_before_writing(expected, explainer.predict(expected.files), classes, decision)
        log.info(f"all {len(expected.files)} expected files match, in {expected.compared} classes")
    log.info("checking them against PyTorch")
    check_parity(built, plan, chosen, FLOAT16 if fp16 or plan.rounds_its_answers else FLOAT32)
    if plan.with_data and PATCH in chosen:
        # cfx build keeps no run. Only a bundle that holds pictures anyway may hold these.
        has_words = any(method.concepts for method in built.manifest.methods.values())
        if pictures and has_words and SHEET_FILE in trained.files:
            sheet = without_names(trained.files[SHEET_FILE])
            built = replace(built, files=built.files | {SHEET_FILE: sheet})
        built = plan.with_data(built)
        explainer = open_explainer(built, "cpu")
    quality = trained.index.quality | share_found(explainer, plan, built.manifest)
    producer = {"cfx-runtime": VERSION, "torch": str(torch.__version__), "onnx": onnx.__version__}
    precision = built.manifest.precision
    manifest = replace(
        built.manifest,
        score_formula=decision.formula,
        quality=quality,
        weight_digests=trained.index.weight_digests,
        producer=producer | {"precision": precision, "training seed": trained.index.model["seed"]},
    )
    _write(_with_reference(replace(built, manifest=manifest), explainer, plan), folder)
    return quality


def _with_normalisation(run: Run) -> Run:
    """Without a classifier of the user's, the model is Clarity's own, which takes NCHW in 0..1."""
    if "decision" in run.index.model:
        return run
    preprocessing = replace(run.index.preprocessing, normalisation=Normalisation())
    return replace(run, index=replace(run.index, preprocessing=preprocessing))


def plan_run(run: Run, choices: Choices) -> BundlePlan:
    if run.index.kind == "clarity":
        return plan_clarity(ClarityRun.read(run), choices)
    if run.index.kind == "patches":
        return plan_patch(run, choices, None)
    return plan_patch(run, choices, plan_countex(CountexRun.read(run), run.index, choices))


def _chosen_methods(
    plan: BundlePlan, methods: Sequence[str] | None, objectives: Mapping[str, ObjectiveFunction]
) -> dict[str, MethodPlan | HostPlan]:
    for name in objectives:
        if name in plan.methods or not _METHOD_NAME.fullmatch(name):
            raise InputError(f"an objective needs a new, short, lower-case name, not {name!r}")
    if methods is None:
        methods = [*plan.methods][: plan.usual_methods]
    if not methods or isinstance(methods, str):
        raise InputError(f"methods must be a list of one name or more, not {methods!r}")
    check_known("method", methods, [*plan.methods, *objectives])
    return {
        name: plan.custom(objectives[name]) if name in objectives else plan.methods[name]()
        for name in dict.fromkeys([*methods, *objectives])
    }


def _with_reference(bundle: Bundle, explainer: Explainer, plan: BundlePlan) -> Bundle:
    fitting = _REFERENCE_BYTES // int(np.prod(bundle.manifest.preprocessing.shape))
    pixels = plan.samples(min(_MOST_REFERENCE_IMAGES, max(2, fitting)), 0)
    limit = None if plan.embed or fitting >= _MOST_REFERENCE_IMAGES else _STEPS_OF_A_LARGE_PICTURE
    outputs = reference_outputs(bundle.manifest, explainer, pixels, limit)
    outputs |= {STEP_LIMIT: np.array([limit])} if limit else {}
    files, names = dict(bundle.files), {}
    for key, array in ({"pixels": pixels} | outputs).items():
        names[key] = f"reference-{key}.npy"
        files[names[key]] = array_file(array)
    return replace(bundle, manifest=replace(bundle.manifest, reference=names), files=files)


def _write(bundle: Bundle, folder: Path) -> None:
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in bundle.files.items()}
    manifest = asdict(replace(bundle.manifest, files=digests))
    with replacing(folder, MANIFEST_FILE) as new:
        for name, content in bundle.files.items():
            (new / name).write_bytes(content)
        (new / MANIFEST_FILE).write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n")
