"""The method `patch` in a bundle's plan."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn

import torch
from torch import Tensor

from cfx_export.methods.adjust.method import Adjust
from cfx_export.methods.margins import prediction_tensor
from cfx_export.methods.patch.donors import choose_donors, survey
from cfx_export.methods.patch.graphs import PatchGraphs
from cfx_export.methods.patch.pattern_crops import find_patterns
from cfx_export.methods.patch.reference import attribution_in_torch
from cfx_export.methods.pictures import smooth_noise
from cfx_export.search.parts import Prediction
from cfx_export.search.plans import BundlePlan, Choices, HostPlan, MethodPlan, Stage
from cfx_export.search.stages import declare_report
from cfx_runtime.adjustments.class_measures import MEASURES_FILE
from cfx_runtime.bundle.declarations import (
    ADJUST,
    MASK,
    OOD_SCORE,
    PATCH,
    STANDARD_OPTIONS,
    Input,
    Output,
    patch_defaults,
)
from cfx_runtime.bundle.manifest import Method, Search
from cfx_runtime.bundle.reading import Bundle
from cfx_runtime.drivers.devices import open_driver
from cfx_runtime.errors import InputError
from cfx_runtime.patches.model_calls import ATTRIBUTIONS, Classifier
from cfx_runtime.similarity.index import INDEX_FILE
from cfx_runtime.warning_codes import NO_TARGET_IMAGES, OUT_OF_DISTRIBUTION, SHEET_FILE
from cfx_training.patches.stored import Model, Patches
from cfx_training.pixels import to_unit
from cfx_training.runs import Run, RunIndex

_BANK_FILE, _PATTERNS_FILE, _RULE = "patches.npz", "patterns.npz", "greedy"


@dataclass(frozen=True)
class Patch:
    model: Model
    patches: Patches
    index: RunIndex
    choices: Choices

    @cached_property
    def graphs(self) -> PatchGraphs:
        if self.choices.half:
            raise InputError(
                "patch confirms its answers in the classifier's own precision; leave out --fp16, "
                "or leave patch out with --methods"
            )
        preprocessing, classes = self.index.preprocessing, len(self.index.classes)
        has_gradient = self.choices.gradient != "analytic"
        return PatchGraphs(self.model, self.patches, preprocessing, classes, has_gradient)

    def method(self) -> HostPlan:
        graphs = self.graphs
        outputs = {"attribute": graphs.attribute, "classify": graphs.predict}
        return HostPlan(outputs, self._declared, graphs.prediction, self._in_torch)

    def adjust(self) -> MethodPlan:
        parts = self.model, self.patches, self.graphs
        return Adjust(*parts, self.index.preprocessing, self.choices).method()

    def _in_torch(self, picture: Tensor, goal: Tensor) -> dict[str, Tensor]:
        maps, unit = zip(ATTRIBUTIONS, self.graphs.maps, strict=False), to_unit(picture)
        attributions = {name: attribution_in_torch(self.model, unit, goal, at) for name, at in maps}
        return {"probabilities": self.prediction_in_torch(picture).probabilities, **attributions}

    def prediction_in_torch(self, pixels: Tensor) -> Prediction[Tensor]:
        logits = self.model.logits(self.model.bottom(to_unit(pixels)))
        return prediction_tensor(logits, self.graphs.boundary)

    def with_donors(self, bundle: Bundle) -> Bundle:
        """The bundle's own graphs find the evidence in the pictures."""
        manifest = bundle.manifest
        classifier = Classifier(manifest, manifest.methods[PATCH], open_driver(bundle, "cpu", None))
        sample = self.patches.sample
        candidates = survey(sample, classifier, len(manifest.classes))
        patterns = find_patterns(sample, candidates) if self.graphs.described else None
        taken = len(patterns.file() if patterns else b"") + len(bundle.files.get(SHEET_FILE, b""))
        bank = choose_donors(sample, candidates, taken)
        if not self.choices.pictures:
            bank = bank.without_pictures()
            patterns = patterns and replace(patterns, crops=patterns.crops.without_pictures())
        files = {_BANK_FILE: bank.file(), INDEX_FILE: self.patches.index_file}
        files[MEASURES_FILE] = self.patches.measures.file()
        if patterns:
            files[_PATTERNS_FILE] = patterns.file()
        return replace(bundle, files=bundle.files | files)

    def _declared(self, attribute: str, classify: str) -> Method:
        shape = self.index.preprocessing.shape
        outputs = {
            OOD_SCORE: Output("number", "", limit=1, warning=OUT_OF_DISTRIBUTION.message),
            NO_TARGET_IMAGES.code: Output("flag", "", limit=0, warning=NO_TARGET_IMAGES.message),
            MASK: Output("array", MASK, shape=shape[:2]),
            "answer": Output("array", "answer", shape=shape),
        }
        defaults = patch_defaults(bool(self.graphs.maps))
        return Method(
            answer="image",
            prepare=attribute,
            finish=classify,
            rules={_RULE: Search(defaults)},
            default_rule=_RULE,
            inputs={"region": Input("mask", "region", shape[:2])},
            options={name: STANDARD_OPTIONS[name] for name in ("target", *defaults)},
            outputs=declare_report(outputs),
            compared_with="input",
            patches=_BANK_FILE,
            patterns=_PATTERNS_FILE if self.graphs.described else None,
            has_gradient=bool(self.graphs.maps),
        )


def plan_patch(run: Run, choices: Choices, others: BundlePlan | None) -> BundlePlan:
    """Beside the `others` of a CounTEX run, `patch` and `adjust` come second and third."""
    if (patches := Patches.read(run)) is None:
        assert others
        return others
    patch = Patch(Model.read(run), patches, run.index, choices)
    if others:
        first, *rest = others.methods.items()
        methods = dict([first, (PATCH, patch.method), (ADJUST, patch.adjust), *rest])
        return replace(others, methods=methods, usual_methods=3, with_data=patch.with_donors)
    (probabilities, value), *also = patch.graphs.predict.items()
    shape = patch.index.preprocessing.shape
    return BundlePlan(
        predict=Stage(
            probabilities, value, lambda x: patch.prediction_in_torch(x).probabilities, dict(also)
        ),
        methods={PATCH: patch.method, ADJUST: patch.adjust},
        usual_methods=2,
        custom=_no_objectives,
        samples=partial(smooth_noise, patch.index.preprocessing),
        held_out=torch.empty(0, math.prod(shape)),
        with_data=patch.with_donors,
        one_row_at_a_time=patch.model.bottom.one_row_at_a_time,
        rounds_its_answers=patch.model.bottom.is_rounded,
    )


def _no_objectives(_: object) -> NoReturn:
    raise InputError("an objective needs a vector to descend on, so a Clarity or CounTEX run")
