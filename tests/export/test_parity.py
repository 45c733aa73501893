"""The parity check fails for each kind of fault that it is there to catch."""

from dataclasses import replace

import onnx
import pytest
import torch

import cfx_runtime as cfx
from cfx_export.assembly import assemble
from cfx_export.exporting import plan_run
from cfx_export.graphs.substitution import substituted
from cfx_export.graphs.values import Constant
from cfx_export.parity import FLOAT32, check_parity
from cfx_export.search.parts import Gradients
from cfx_export.search.plans import Choices
from cfx_training.runs import read_run


@torch.no_grad()
def checker(path, change=lambda method: method):
    """The bundle of a run's default method after `change`, and a function that checks a bundle."""
    plan = plan_run(run := read_run(path), Choices())
    name, build = next(iter(plan.methods.items()))
    methods = {name: change(build())}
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
