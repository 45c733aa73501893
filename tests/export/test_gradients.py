"""Differentiated graphs against autograd, on inputs and batch sizes that no trace has seen."""

import numpy as np
import pytest
import timm
import torch
from torch import nn
from torchvision import models

import cfx_runtime as cfx
from cfx_export.graphs.values import Port
from cfx_export.networks.tracing import Function, trace
from cfx_training.clarity.networks import Architecture, Decoder
from cfx_training.user_model.classifier import Normalised
from cfx_training.user_model.storing.stored_networks import StoredNetwork
from tests.cnn import small_cnn
from tests.export import layer_zoo
from tests.export.graph_runner import evaluate, relative_error

STACKS = list(layer_zoo.random_stacks(9, np.random.default_rng(0)))


def gradient_error(module, row, batch_sizes=(1, 5), inputs=torch.randn):
    module = module.eval().requires_grad_(False)
    output, pullback = trace(module, row).with_pullback(Port("x", row))
    seed = Port("seed", tuple(module(inputs(2, *row)).shape[1:]))
    outputs = {seed.renamed("y"): output, Port("gradient", row): pullback(seed)}
    errors = []
    for rows in batch_sizes:
        y = module(x := inputs(rows, *row).requires_grad_())
        (expected,) = torch.autograd.grad(y, x, weights := torch.randn_like(y))
        actual = evaluate(outputs, x=x.detach(), seed=weights.contiguous())
        errors += map(relative_error, actual, (y.detach(), expected))
    return np.max(errors)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("layers", STACKS, ids=lambda layers: f"{len(layers)}-layers")
def test_random_stacks_of_the_supported_layers(layers):
    stack = nn.Sequential(*(make() for make in layers))
    assert gradient_error(stack, (layer_zoo.WIDTH, 10, 13)) < 1e-4, stack


def test_the_ensemble(shapes_model):
    by_row = layer_zoo.Apply(lambda z, inner: inner(z).transpose(0, 1), shapes_model.ensemble)
    assert gradient_error(by_row, (shapes_model.size.latent,)) < 1e-4


def test_a_decoder_with_a_cnn():
    size = Architecture.for_images((28, 28, 1), 10)
    assert gradient_error(nn.Sequential(Decoder(size), small_cnn()), (size.latent,)) < 1e-4


def test_ties_in_max_pooling_go_where_pytorch_sends_them():
    def flat(*shape):
        return torch.randint(2, shape).float()

    assert gradient_error(nn.MaxPool2d(3, 2), (2, 9, 9), inputs=flat) < 1e-4


def test_pretrained_resnet18(hub):
    hub("timm/resnet18.a1_in1k")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    assert gradient_error(model, (3, 64, 64)) < 1e-4


def test_a_small_vit():
    model = timm.create_model("vit_tiny_patch16_224", img_size=48, depth=2, num_classes=7)
    assert gradient_error(model, (3, 48, 48)) < 1e-4


def test_torchvisions_convnext():
    stage = models.convnext.CNBlockConfig
    model = models.ConvNeXt([stage(4, 8, 1), stage(8, None, 1)], layer_scale=1, num_classes=3)
    assert gradient_error(Normalised(model), (3, 16, 24)) < 1e-4


def test_torchvisions_swin_with_shifted_and_padded_windows():
    model = models.SwinTransformer([2, 2], 8, [2], [2], [4, 4], num_classes=3)
    assert gradient_error(Normalised(model), (3, 16, 20)) < 1e-4


@pytest.mark.parametrize(
    ("function", "operator"),
    [(lambda x: x.cumsum(1), "CumSum"), (lambda x: x.digamma(), "digamma")],
)
def test_an_operator_without_a_gradient_is_named_with_its_module(function, operator):
    model = nn.Sequential(nn.Flatten(), nn.Sequential(nn.Linear(4, 4), layer_zoo.Apply(function)))
    with pytest.raises(cfx.Error, match=rf"{operator}.* module '1\.1'"):
        gradient_error(Function(StoredNetwork.of(Normalised(model), (1, 2, 2))), (1, 2, 2))
