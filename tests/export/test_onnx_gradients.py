"""The gradients of ONNX files, and those of their twins in PyTorch, against autograd."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from cfx_export.gradients.reverse import RULES
from cfx_export.graphs.values import Port
from cfx_export.networks.imported import Network
from cfx_training.user_model.onnx_graphs.editing import fixed_batch
from cfx_training.user_model.onnx_graphs.in_torch import DIFFERENTIABLE
from cfx_training.user_model.onnx_graphs.modules import OnnxModule
from cfx_training.user_model.onnx_graphs.standard import standardised
from tests.export import layer_zoo
from tests.export.graph_runner import evaluate, relative_error
from tests.onnx_files import as_input, exported, rounded, written
from tests.shapes import shapes

ROW = (layer_zoo.WIDTH, 10, 13)
KERNEL = torch.randn(5, 4, 4, 3, generator=torch.Generator().manual_seed(0))
MATRIX = KERNEL.flatten()[:39].view(13, 3)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gradient_error(file, function, batch):
    module, row = OnnxModule(standardised(file, batch.shape[1:])), batch.shape[1:]
    x = batch[: fixed_batch(module.model)].clone().requires_grad_()
    y = function(x).flatten(1)
    (expected,) = torch.autograd.grad(y, x, weights := torch.randn(y.shape))
    output, pullback = Network(module.dequantised).with_pullback(Port("x", row))
    seed = Port("seed", y.shape[1:])
    outputs = {seed.renamed("y"): output, Port("gradient", row): pullback(seed)}
    graphs = evaluate(outputs, x=x.detach(), seed=weights)
    twins = (reference := module(x)).detach(), torch.autograd.grad(reference, x, weights)[0]
    return np.max([*map(relative_error, [*graphs, *twins], [y.detach(), expected] * 2)])


def test_every_operator_with_a_rule_has_a_twin():
    assert set(RULES) == DIFFERENTIABLE


@pytest.mark.parametrize(
    ("index", "layers"), [*enumerate(layer_zoo.random_stacks(9, np.random.default_rng(2)))]
)
def test_random_stacks_of_layers_at_several_opsets(index, layers, tmp_path):
    stack = nn.Sequential(*(make() for make in layers)).eval()
    # The older exporter has no form for these.
    stack = nn.Sequential(*(layer for layer in stack if "Adaptive" not in repr(layer)))
    stack = nn.Sequential(*(layer for layer in stack if "RMSNorm" not in repr(layer)))
    opset, open_axes = (14, 17, 20)[index % 3], (0,) if index % 2 else ()
    file = exported(stack, torch.rand(1, *ROW), tmp_path / "model.onnx", opset, open_axes)
    assert gradient_error(onnx.load(file), stack, torch.randn(5, *ROW)) < 1e-4, stack


def padded_conv(*pads):
    return lambda x: functional.conv2d(functional.pad(x, pads), KERNEL, stride=(1, 2))


def assigned(x):
    y = x.clone()
    y[:, 1] = 2 * x[:, 3]
    return y


@pytest.mark.parametrize(
    ("nodes", "function"),
    [
        ('y = Conv<auto_pad="SAME_UPPER", strides=[1, 2]>(x, k)', padded_conv(1, 1, 1, 2)),
        ('y = Conv<auto_pad="SAME_LOWER", strides=[1, 2]>(x, k)', padded_conv(1, 1, 2, 1)),
        ('y = Conv<auto_pad="VALID", strides=[1, 2]>(x, k)', padded_conv(0, 0)),
        (
            'y = MaxPool<auto_pad="SAME_UPPER", kernel_shape=[3, 3], strides=[2, 2]>(x)',
            lambda x: functional.max_pool2d(functional.pad(x, (1, 1, 0, 1), value=-9), 3, 2),
        ),
        ("y = LRN<size=3, alpha=0.5>(x)", lambda x: functional.local_response_norm(x, 3, 0.5)),
        ("y = GlobalMaxPool(x)", lambda x: x.amax((2, 3))),
        ("d = Dropout(x) y = GlobalAveragePool(d)", lambda x: x.mean((2, 3))),
        ('y = Einsum<equation="...w,wk->...k">(x, m)', lambda x: x @ MATRIX),
        ('y = Einsum<equation="nchw,ndhw->ncd">(x, x)', lambda x: x.flatten(2) @ x.flatten(2).mT),
        ("s = Softsign(x) y = Sum(x, s, x)", lambda x: 2 * x + functional.softsign(x)),
        ("s = Sin(x) y = Mean(x, s)", lambda x: (x + x.sin()) / 2),
        ("s = Sin(x) c = Cos(x) y = Max(x, s, c)", lambda x: x.maximum(x.sin()).maximum(x.cos())),
        ("y = ReduceSumSquare(x, last)", lambda x: x.square().sum(-1)),
        (
            "i = ArgMax<axis=1>(x) u = ReduceMin(x, second) y = ScatterElements<axis=1>(x, i, u)",
            lambda x: x.scatter(1, x.argmax(1, True), x.amin(1, True)),
        ),
        ("y = Trilu(x)", torch.triu),
        ("i = ArgMax<axis=1>(x) y = GatherElements<axis=1>(x, i)", lambda x: x.amax(1)),
    ],
)
def test_operators_that_other_exporters_write(nodes, function):
    text = f"(float[N, 4, 10, 13] x) => (float[] y) {{ {nodes} }}"
    model = written(text, k=KERNEL, m=MATRIX, last=[-1], second=[1])
    assert gradient_error(model, function, torch.randn(5, *ROW)) < 1e-4


@pytest.mark.parametrize("function", [assigned, lambda x: torch.cat([x, 2 * x])[x.shape[0] :]])
def test_copies_that_depend_on_the_batch_size(function, tmp_path):
    file = exported(layer_zoo.Apply(function), torch.rand(2, *ROW), tmp_path / "model.onnx")
    assert fixed_batch(standardised(onnx.load(file), ROW)) is None
    assert gradient_error(onnx.load(file), function, torch.randn(5, *ROW)) < 1e-4


@pytest.mark.parametrize("kind", ["float16", "dynamic", "QDQ", "QOperator"])
def test_a_rounded_file_has_nearly_the_gradient_of_its_source(kind, tiny, tmp_path):
    # Without pooling, whose ties the rounding would break another way.
    model = nn.Sequential(tiny.cnn.stem[:2], *tiny.cnn[1:])
    batch = as_input(shapes(30)[0])
    file = onnx.load(rounded(kind, model, batch, tmp_path / "model.onnx"))
    assert gradient_error(file, model, batch[:3]) < 0.15
