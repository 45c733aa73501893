"""On a real ResNet18, the parity check refuses no correct bundle, and still finds faults."""

from dataclasses import replace

import pytest
import torch

import cfx_runtime as cfx
from cfx_export.assembly import assemble
from cfx_export.exporting import plan_run
from cfx_export.gradients.reverse import RULES
from cfx_export.parity import single_graphs
from cfx_export.parity.check import check_parity
from cfx_export.parity.tolerances import FLOAT32
from cfx_export.search.plans import Choices
from cfx_export.search.rules import Adaptive
from cfx_training.runs import read_run
from tests.tiles import resnet_run


@pytest.fixture(scope="module")
@torch.no_grad()
def planned(data_folder, tmp_path_factory):
    """Each method's default rule, and Clarity's second search, which follows the classifier."""
    with torch.enable_grad():
        run = read_run(resnet_run(data_folder, tmp_path_factory.mktemp("run"), 112, 40, 6))
    plan = plan_run(run, Choices())
    methods = {name: plan.methods[name]() for name in ("clarity", "edit")}
    first = {k: replace(x, rules={"adaptive": x.rules["adaptive"]}) for k, x in methods.items()}
    return plan, first, run.index


@torch.no_grad()
def test_twenty_seeds_pass(planned, monkeypatch):
    plan, methods, _ = planned
    bundle, opened, open_session = assemble(*planned), {}, single_graphs.open_session

    def once(holder, name, provider, rows):
        if (key := (holder.files[name], rows)) not in opened:
            opened[key] = open_session(holder, name, provider, rows)
        return opened[key]

    monkeypatch.setattr(single_graphs, "open_session", once)
    for seed in range(20):
        check_parity(bundle, plan, methods, FLOAT32, seed)


@pytest.mark.parametrize("fault", ["gradient", "rule"])
@torch.no_grad()
def test_a_slight_fault_is_refused(planned, monkeypatch, fault):
    plan, methods, index = planned
    relu, move = RULES["Relu"], Adaptive.move
    if fault == "gradient":
        monkeypatch.setitem(RULES, "Relu", lambda s: relu(s) + s.g * 0.01)
    else:
        monkeypatch.setattr(Adaptive, "move", lambda *given: (move(*given)[0] * 1.005, {}))
    methods = {"clarity": methods["clarity"]}
    with pytest.raises(cfx.Error, match=r"step .* disagrees with PyTorch") as refusal:
        check_parity(assemble(plan, methods, index), plan, methods, FLOAT32)
    print(refusal.value)
