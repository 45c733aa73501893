"""Every form of a written-out network is the same function as PyTorch's."""

import numpy as np
import pytest
import torch

from cfx_export.graphs.forms import in_form
from cfx_export.graphs.values import Port
from cfx_export.methods.margins import margin_gradients
from cfx_export.networks.mlp import Mlp
from cfx_export.networks.stacked_mlps import StackedMlps
from cfx_export.networks.vae import Vae
from cfx_training.clarity.networks import Architecture, ClarityModel
from cfx_training.user_model.decisions import Boundary
from tests.export.graph_runner import evaluate, relative_error

pytestmark = pytest.mark.parametrize(("form", "rows"), [(None, 5), ("cuda", 5), ("one_row", 1)])


def run(form, outputs, **inputs):
    outputs = {Port(f"out{i}", None, 0): value for i, value in enumerate(outputs)}
    return evaluate(in_form(form, outputs) if form else outputs, **inputs)


@pytest.mark.parametrize("seed", range(6))
def test_a_vae_of_any_size(form, rows, seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(5, 300 if seed > 3 else 60, 2).tolist()
    shape = height, width, (1, 3)[seed % 2]
    torch.manual_seed(seed)
    model = ClarityModel(Architecture.for_images(shape, 3, seed % 3 == 0)).requires_grad_(False)
    model.encoder.mean.weight[:, ::3] = 0  # As training leaves the units that never fire.
    pictures, z = (
        torch.rand(rows, shape[2], height, width),
        3 * torch.randn(rows, model.size.latent),
    )
    vae, levels = Vae(model, half=False), Port("levels", pictures.shape[1:])
    outputs = vae.encode(levels), vae.decode(Port("z", z.shape[1:]))
    encoded, decoded = run(form, outputs, levels=pictures * 255, z=z)
    assert relative_error(encoded, model.encoder(pictures)) < 1e-4
    np.testing.assert_allclose(decoded, model.decoder(z) * 255, atol=1e-3)


@pytest.mark.parametrize("sizes", [(16, 48, 48, 10), (5, 7, 3), (4, 6, 9, 8, 2)])
def test_an_ensemble_and_its_gradient(form, rows, sizes):
    torch.manual_seed(0)
    weights = [torch.randn(3, *sizes[i : i + 2]) for i in range(len(sizes) - 1)]
    biases = [torch.randn(3, 1, size) for size in sizes[1:]]
    values = z = torch.randn(rows, sizes[0], requires_grad=True)
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        values = (values.relu() if layer else values) @ weight + bias
    logits, pullback = StackedMlps(weights, biases).with_pullback(Port("z", sizes[:1]))
    ours = run(form, [logits, pullback(logits)], z=z.detach())
    assert relative_error(ours[0], values.detach()) < 1e-5
    assert relative_error(ours[1], torch.autograd.grad(values, z, values)[0]) < 1e-5


def test_among_many_classes_the_gradient_is_near_the_exact_one(form, rows):
    torch.manual_seed(0)
    weight, bias = torch.randn(80, 1000), 3 * torch.randn(1000)
    w, goal = (0.1 * torch.randn(rows, 80)).requires_grad_(), torch.eye(1000)[:rows]
    head = Mlp([(weight, bias)]).with_pullback(Port("w", (80,)))
    boundary = Boundary(torch.zeros(1000), multi_label=False, rounded_probabilities=False)
    gradients = margin_gradients(*head, boundary)
    given = {"w": w.detach(), "goal": goal, "confidence": torch.zeros(rows, 1)}
    score, gradient = run(form, [gradients.score, gradients.score_gradient], **given)
    log_odds = ((w @ weight + bias).double().softmax(1) * goal).sum(1).logit()
    np.testing.assert_allclose(score[:, 0], log_odds.detach(), rtol=1e-4)
    assert 0 < relative_error(gradient, torch.autograd.grad(log_odds.sum(), w)[0]) < 0.15
