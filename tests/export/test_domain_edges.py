"""No gradient rule gives NaN or infinity at the edge of its operator's domain."""

import numpy as np
import pytest
import torch

from cfx_export.gradients import arithmetic
from cfx_export.graphs.values import Port
from cfx_export.networks.imported import Network
from cfx_export.networks.tracing import Function, trace
from cfx_export.parity.rounding import Rounding
from cfx_training.user_model.onnx_graphs.editing import Builder, batch_port
from tests.export.graph_runner import evaluate

EDGES = np.array([0, -0.0, 1e-45, -1e-45, 1, -1, 3, -3, 100, -100, 1e18, -1e18], np.float32)
BINARY = {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean"}
# These take more than floats that vary. Each only passes its gradient on, or scales it.
WITH_SETTINGS = {"Cast", "CastLike", "PRelu", "Where"}


def gradient_of(network, x, seed):
    _, pullback = network.with_pullback(Port("x", x.shape[1:]))
    outputs = {Port("gradient", x.shape[1:]): pullback(Port("seed", seed.shape[1:]))}
    return evaluate(outputs, x=x, seed=seed)[0]


@pytest.mark.parametrize("operator", sorted(arithmetic.RULES.keys() - WITH_SETTINGS))
def test_every_rule_at_every_pair_of_edges(operator):
    new, x = Builder("edges"), np.stack(np.meshgrid(EDGES, EDGES), 2).reshape(-1, 1, 1, 2)
    operands = ["x"]
    if operator in BINARY:
        operands.append(new.add("Gather", "x", new.constant([1, 0]), axis=3))
    reduces = operator.startswith(("Reduce", "Global"))
    if operator.startswith("Reduce"):
        operands.append(new.constant([3]))
    new.add(operator, *operands, output="y")
    row = (1, 1, 1 if reduces else 2)
    model = new.model([batch_port("x", None, (1, 1, 2))], [batch_port("y", None, row)])
    network, ones = Network(model), np.ones((len(x), *row), np.float32)
    assert not gradient_of(network, x, 0 * ones).any()
    assert np.isfinite(gradient_of(network, x, ones)).all()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.clamp(min=0).sqrt(), [0, 0, 0.25]),
        (lambda x: x.abs() ** 0.5, [-1 / 800**0.5, 0, 0.25]),
        (lambda x: torch.where(x > 0, x * x.log(), 0), [0, 0, 1 + np.log(4)]),
        (lambda x: torch.where(x > 0, 1 / x, 0), [0, 0, -1 / 16]),
        (lambda x: 1 / (1 + (-x).exp()), [0, 0.25, 0.0176627]),
    ],
)
def test_a_graph_and_its_reference_pass_no_gradient_there(function, expected):
    x = torch.tensor([[-200.0, 0, 4]], requires_grad=True)
    graph = gradient_of(trace(Function(function), (3,)), x.detach(), torch.ones(1, 3))
    with Rounding():
        (reference,) = torch.autograd.grad(function(x).sum(), x)
    np.testing.assert_allclose([graph[0], reference[0]], [expected] * 2, atol=1e-6)


def test_pooling_over_masked_values():
    module = Function(lambda x: torch.max_pool2d(x.masked_fill(x < 0, -torch.inf), 2))
    x = torch.tensor([[[[-1.0, 2], [1, -3]]]])
    gradient = gradient_of(trace(module, (1, 2, 2)), x, torch.ones(1, 1, 1, 1))
    assert gradient.ravel().tolist() == [0, 1, 0, 0]
