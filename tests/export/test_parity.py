"""The parity check fails for each kind of fault that it is there to catch."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

import cfx_runtime as cfx
from cfx_export import assembly
from cfx_export.assembly import assemble
from cfx_export.exporting import plan_run
from cfx_export.gradients.reverse import RULES
from cfx_export.graphs.substitution import substituted
from cfx_export.graphs.values import Constant, op, where
from cfx_export.parity.check import check_parity
from cfx_export.parity.tolerances import FLOAT32
from cfx_export.search.parts import Gradients
from cfx_export.search.plans import Choices
from cfx_export.search.rules import Adaptive
from cfx_runtime.bundle.manifest import WEIGHTS_FILE
from cfx_training.runs import read_run
from tests.conftest import ROOT

WITH_A_CLASSIFIER = ROOT / "tests" / "fixtures" / "v2" / "clarity-run"


@torch.no_grad()
def checker(path, change=lambda method: method, name=None):
    """The bundle of a run's method after `change`, and a function that checks a bundle."""
    plan = plan_run(run := read_run(path), Choices())
    name = name or next(iter(plan.methods))
    methods = {name: change(plan.methods[name]())}
    check = torch.no_grad()(lambda bundle: check_parity(bundle, plan, methods, FLOAT32))
    return assemble(plan, methods, run.index), check


def test_a_fault_in_any_one_graph(shapes_run):
    bundle, check = checker(shapes_run)
    check(bundle)
    for name in bundle.manifest.graphs("loop") | bundle.manifest.graphs("unrolled"):
        model = onnx.load_from_string(bundle.files[name])
        # Reading every large weight from the wrong place is a fault that any graph can have.
        for tensor in model.graph.initializer:
            for entry in tensor.external_data:
                if entry.key == "offset":
                    entry.value = str(int(entry.value) - 4)
        with pytest.raises(cfx.Error, match="disagrees with PyTorch"):
            check(replace(bundle, files=bundle.files | {name: model.SerializeToString()}))


def test_a_wrong_reconstruction_error(shapes_run):
    def doubled(method):
        def outcome(vector):
            right = method.outcome(vector)
            return replace(right, extras={name: value * 2 for name, value in right.extras.items()})

        return replace(method, outcome=outcome)

    bundle, check = checker(shapes_run, doubled)
    with pytest.raises(cfx.Error, match=r"reconstruction_error of .* disagrees"):
        check(bundle)


def test_a_search_that_ignores_the_excluded_concepts(tiny):
    def unrestricted(method):
        search = method.rules["sparse"]

        def objective(w):
            return Gradients(**substituted(vars(search.objective(w)), {"allowed": Constant(1.0)}))

        return replace(method, rules={"sparse": replace(search, objective=objective)})

    bundle, check = checker(tiny.countex_run, unrestricted)
    with pytest.raises(cfx.Error, match="disagrees with PyTorch"):
        check(bundle)


def first_rule_alone(method):
    return replace(method, rules={"adaptive": method.rules["adaptive"]})


def test_a_wrong_gradient_of_the_classifier_names_a_way_on(monkeypatch):
    right = RULES["Relu"]
    monkeypatch.setitem(RULES, "Relu", lambda s: right(s) + s.g * 0.02)
    bundle, check = checker(WITH_A_CLASSIFIER, first_rule_alone, "clarity")
    with pytest.raises(cfx.Error, match=r"step of clarity-further-loop.* --gradient analytic"):
        check(bundle)


def test_a_wrong_step_rule_where_rounding_would_excuse_its_steps(shapes_run, monkeypatch):
    right = Adaptive.move
    monkeypatch.setattr(Adaptive, "move", lambda *given: (right(*given)[0] * 1.01, {}))
    bundle, _ = checker(shapes_run, first_rule_alone)
    plan, noisy = plan_run(read_run(shapes_run), Choices()), replace(FLOAT32, noise=0.1)
    with torch.no_grad(), pytest.raises(cfx.Error, match=r"the step rule of .* by 0\.01"):
        check_parity(bundle, plan, {"clarity": first_rule_alone(plan.methods["clarity"]())}, noisy)


def test_weights_that_are_off_by_a_percent(shapes_run):
    bundle, check = checker(shapes_run, first_rule_alone)
    weights = np.frombuffer(bundle.files[WEIGHTS_FILE], np.float32) * np.float32(1.01)
    with pytest.raises(cfx.Error, match="disagrees with PyTorch"):
        check(replace(bundle, files=bundle.files | {WEIGHTS_FILE: weights.tobytes()}))


def test_a_single_request_that_goes_wrong_only_once_an_edits_mask_grows(monkeypatch):
    right = assembly.from_the_start.one_row

    def one_row(objective, *others):
        def with_reversed_gains(vector):
            found = objective(vector)
            is_late = found.parts.aim > 20  # As the check's start in that phase has it.
            return replace(found, gains=where(is_late, op("Exp", -found.gains), found.gains))

        return right(with_reversed_gains, *others)

    monkeypatch.setattr(assembly.from_the_start, "one_row", one_row)
    bundle, check = checker(WITH_A_CLASSIFIER, first_rule_alone, "edit")
    with pytest.raises(cfx.Error, match=r"edit-adaptive-fused\.onnx disagrees"):
        check(bundle)
