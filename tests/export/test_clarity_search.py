import pytest
import torch
from torch.nn import functional

from cfx_export.graphs.values import Port
from cfx_export.methods.clarity.method import Clarity
from cfx_export.search.plans import Choices
from cfx_training.clarity.stored import ClarityRun
from cfx_training.runs import read_run
from tests.benchmarks.eager_clarity import algorithm_1
from tests.explainers import DRIVERS, open_with
from tests.export.graph_runner import assert_same_path, evaluate, relative_error, search_path
from tests.shapes import shapes


@pytest.fixture(scope="module", params=["analytic", "autodiff"])
def graphs(request, shapes_run):
    return Clarity(ClarityRun.read(read_run(shapes_run)), Choices(request.param))


# At a spread of 30, the target's probability is far below what float32 can hold.
@pytest.mark.parametrize("spread", [0.3, 1, 30])
def test_the_gradient_equals_autograd(graphs, shapes_model, spread):
    torch.manual_seed(0)
    latent = shapes_model.size.latent
    start, offset = spread * torch.randn(2, 40, latent)
    target = shapes_model.ensemble.probabilities(start + offset).argmin(1)
    gradients = graphs.objective(Port("vector", (latent,)))
    outputs = {
        Port("score", (1,)): gradients.score,
        Port("score_gradient", (latent,)): gradients.score_gradient,
        Port("loss_gradient", (latent,)): gradients.loss_gradient,
    }
    settings = {"confidence": torch.zeros(40, 1), "distance_weight": torch.full((40, 1), 0.3)}
    goal = functional.one_hot(target, 3).float()
    actual = evaluate(outputs, vector=offset, start=start, goal=goal, **settings)

    logits = shapes_model.ensemble(start + offset.requires_grad_()).double()
    members = (logits.softmax(-1) * goal).sum(-1)
    score = members.mean(0).logit()
    loss = -members.log().mean(0) + 0.3 * offset.abs().sum(1)
    gradients = [torch.autograd.grad(x.sum(), offset, retain_graph=True)[0] for x in (score, loss)]
    assert actual[0][:, 0] == pytest.approx(score.detach().numpy(), rel=1e-4, abs=1e-4)
    # The members' shares are exponentials of logits, so rounding grows with the logits.
    assert relative_error(actual[1], gradients[0]) < max(1e-4, 2e-6 * logits.abs().max())
    assert relative_error(actual[2], gradients[1]) < 1e-4


@pytest.mark.parametrize("row", range(3))
def test_adam_follows_algorithm_1_step_for_step(shapes_bundle, shapes_model, row):
    image, target = shapes(3, seed=5)[0][row], (row + 1) % 3
    path = [
        z.detach().clone() for z in algorithm_1(shapes_model, torch.tensor(image)[None], target)
    ]
    ours = search_path(shapes_bundle, "clarity", {"pixels": image[None]}, target, step_rule="adam")
    assert_same_path(ours, path)
    for driver in DRIVERS:
        result = open_with(driver, shapes_bundle).explain(image, target, step_rule="adam")
        assert result.steps == len(path) - 1
        assert result.distance == pytest.approx((path[-1] - path[0]).abs().sum().item(), rel=1e-3)
