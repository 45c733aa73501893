"""What cfx reads from an ONNX file, where it cuts one, and which files it refuses."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import cfx_runtime as cfx
from cfx_export.methods.countex.mlp_heads import mlp_layers
from cfx_training.user_model.loading.specs import load_classifier
from cfx_training.user_model.splitting import split_graph
from cfx_training.user_model.storing.stored_networks import StoredNetwork
from tests.export.layer_zoo import Apply
from tests.onnx_files import as_input, exported, in_production, rounded, written
from tests.shapes import CLASSES, shapes

BATCH = as_input(shapes(12)[0])
SIZE = {"height": 14, "width": 18}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.onnx"


def loaded(file, **keys):
    classifier = load_classifier({"onnx": str(file), "classes": CLASSES} | keys, None)
    classifier.class_names()
    return classifier


def behind(function, model):
    return nn.Sequential(Apply(function), model)


@pytest.mark.parametrize(
    ("given", "taken", "channels"),
    [
        (lambda x: x, lambda x: x, 3),
        (lambda x: x.permute(0, 2, 3, 1), lambda x: x.permute(0, 3, 1, 2), 3),
        (lambda x: x.permute(0, 2, 3, 1), lambda x: x.permute(0, 3, 1, 2).repeat(1, 3, 1, 1), 1),
        (lambda x: (255 * x).round().byte(), lambda x: x.float() / 255, 3),
    ],
    ids=["nchw", "nhwc", "grey", "uint8"],
)
def test_size_layout_and_channels_come_from_the_file(tiny, file, given, taken, channels):
    model, batch = behind(taken, tiny.cnn), BATCH[:, :channels]
    classifier = loaded(exported(model, given(batch), file))
    assert classifier.preprocessing.shape == (14, 18, channels)
    torch.testing.assert_close(classifier.network(batch), model(given(batch)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("opset", [9, 11, 13, 20])
def test_old_and_new_opsets(tiny, file, opset):
    model = nn.Sequential(tiny.cnn, nn.Softmax(1))
    classifier = loaded(exported(model, BATCH, file, opset), output="probabilities")
    torch.testing.assert_close(classifier.network(BATCH), model(BATCH))


def test_operators_newer_than_opset_18(file):
    def forward(x, norm, rms):
        tokens = rms(norm(x).flatten(2))[:, None]
        mixed = nn.functional.scaled_dot_product_attention(tokens, tokens, tokens)
        return nn.functional.gelu(mixed).mean(3).flatten(1)

    model = Apply(forward, nn.GroupNorm(1, 3), nn.RMSNorm(252)).eval().requires_grad_(False)
    torch.onnx.export(model, (BATCH,), file, opset_version=23, verbose=False)
    assert {"Attention", "Gelu"} < {node.op_type for node in onnx.load(file).graph.node}
    torch.testing.assert_close(loaded(file, output="logits").network(BATCH), model(BATCH))


def test_open_sizes_a_squeeze_other_outputs_and_weights_beside_the_file(tiny, file):
    def forward(x, cnn):
        logits = cnn.head(cnn.pool[0](cnn[:2](x)).squeeze(3).squeeze(2))
        return logits.argmax(1), logits, logits.sum(1)

    model = onnx.load(exported(Apply(forward, tiny.cnn), BATCH, file, 13, open_axes=(0, 2, 3)))
    onnx.save(model, file, save_as_external_data=True, size_threshold=600)
    with pytest.raises(cfx.Error, match="height"):
        loaded(file)
    network = loaded(file, **SIZE).network
    torch.testing.assert_close(network(BATCH), tiny.cnn(BATCH), atol=1e-4, rtol=0)


def test_the_scores_are_found_among_several_outputs(tiny, file):
    def forward(x, cnn):
        return (features := cnn[:3](x)), cnn.head(features), -cnn.head(features)

    exported(Apply(forward, tiny.cnn), BATCH, file, open_axes=())
    last = onnx.load(file).graph.output[2].name
    for keys, sign in (({"output_key": 1}, 1), ({"output_key": 2}, -1), ({"output_key": last}, -1)):
        scores = loaded(file, **keys).network(BATCH)
        torch.testing.assert_close(scores, sign * tiny.cnn(BATCH), atol=1e-4, rtol=0)
    with pytest.raises(cfx.Error, match="several outputs"):
        loaded(file)
    with pytest.raises(cfx.Error, match="unknown output_key"):
        loaded(file, output_key="scores")


@pytest.mark.parametrize(
    ("function", "rows", "open_axes", "one_row"),
    [
        (lambda x: x, 1, (), False),
        (lambda x: x.reshape(1, 3, 14, 18), 1, (), True),
        (lambda x: x.reshape(1, 3, 14, 18), 1, (0,), True),
        (lambda x: x.reshape(5, 3, 14, 18), 5, (), True),
        (lambda x: x / x.max(), 2, (0,), True),
        (lambda x: x + 1e-4 * x.mean(), 1, (), True),
    ],
)
def test_a_batch_gives_what_its_images_give_alone(tiny, file, function, rows, open_axes, one_row):
    model = behind(function, tiny.cnn)
    classifier = loaded(exported(model, BATCH[:rows], file, open_axes=open_axes))
    alone = torch.stack([model(row.repeat(rows, 1, 1, 1))[0] for row in BATCH])
    stored = StoredNetwork.of(classifier.network, classifier.input_shape)
    assert stored.one_row_at_a_time == one_row
    for network in (classifier.network, stored):
        torch.testing.assert_close(network(BATCH), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["float16", "converted", "dynamic", "QDQ", "QOperator"])
def test_a_rounded_file_is_cut_before_a_linear_head(tiny, file, kind):
    classifier = loaded(rounded(kind, tiny.cnn, BATCH, file))
    bottom, top, shape, _ = split_graph(classifier)
    expected, features = in_production(file, BATCH), bottom(BATCH)
    level = float(expected.max() - expected.min()) / 250
    torch.testing.assert_close(top(features), expected, atol=level, rtol=0)
    ((weight, bias),) = mlp_layers(StoredNetwork(top), classifier.decision)
    assert shape == (16,)
    torch.testing.assert_close(features @ weight + bias, expected, atol=3 * level, rtol=0)


@pytest.mark.parametrize(
    ("split", "layers", "axes"),
    [("/stem/stem.2/MaxPool_output_0", 1, (2, 3)), ("/pool/pool.1/Flatten", 3, ())],
)
def test_a_tensor_or_a_node_names_the_cut(tiny, file, split, layers, axes):
    bottom, top, _, found = split_graph(loaded(exported(tiny.cnn, BATCH, file), split=split))
    torch.testing.assert_close(features := bottom(BATCH), tiny.cnn[:layers](BATCH))
    torch.testing.assert_close(top(features), tiny.cnn(BATCH), atol=1e-4, rtol=0)
    assert found == axes


def test_the_cut_passes_over_a_residual_and_keeps_sizes_from_before_it(file):
    def forward(x, stem, block):
        rows, maps = x.shape[0], stem(x)
        return (maps + block(maps)).reshape(rows, 3, -1).mean(2)

    model = Apply(forward, nn.Conv2d(3, 6, 3), nn.Conv2d(6, 6, 1)).requires_grad_(False)
    exported(model, BATCH, file)
    bottom, top, shape, _ = split_graph(loaded(file))
    assert shape == (6, 12, 16)
    for rows in (1, 7):
        torch.testing.assert_close(top(bottom(BATCH[:rows])), model(BATCH[:rows]))
    with pytest.raises(cfx.Error, match=r"all of the model's signal; split at one of .*/Add"):
        split_graph(loaded(file, split="/inner.1/Conv"))
    with pytest.raises(cfx.Error, match=r"unknown tensor 'neck'; split at one of .*/Add"):
        split_graph(loaded(file, split="neck"))


@pytest.mark.parametrize(
    ("head", "layers"),
    [
        ("a = MatMul(f, w) y = Add(b, a)", 1),
        ("a = Sub(f, b) c = Div(a, b) y = Gemm<alpha=2.0, beta=0.5, transB=1>(c, w, b)", 1),
        ("a = Gemm(f, w, b) r = Relu(a) c = MatMul(r, w) y = Mul(c, b)", 2),
        ("a = Unsqueeze(f, axes) y = Conv(a, kernel, b)", 1),
        ("a = MatMul(f, w) y = Relu(a)", None),
        ("a = MatMul(f, w) y = Div(b, a)", None),
        ("a = MatMul(f, w) y = Add(a, f)", None),
        ("a = MatMul(f, w) y = Tanh(a)", None),
    ],
)
def test_a_head_is_written_out_only_where_that_is_exact(file, head, layers):
    w, b = (np.random.default_rng(0).normal(size=size).astype("f") for size in ((3, 3), 3))
    text = (
        f"(float[N, 3, 14, 18] x) => (float[] y) {{ f = ReduceMean<keepdims=0>(x, axes) {head} }}"
    )
    onnx.save(written(text, w=w, b=b, axes=[2, 3], kernel=w[:, :, None, None]), file)
    classifier = load_classifier({"onnx": str(file), "classes": CLASSES, "split": "f"}, None)
    found = mlp_layers(StoredNetwork(split_graph(classifier)[1]), classifier.decision)
    assert (found and len(found)) == layers
    if found:
        values = BATCH.mean((2, 3))
        for index, (weight, bias) in enumerate(found):
            values = (values.relu() if index else values) @ weight + bias
        torch.testing.assert_close(values, in_production(file, BATCH))


MEAN = "y = ReduceMean<keepdims=0>(x, axes)"
BRANCH = "g () => (float[] z) { z = ReduceMax<keepdims=0>(x, axes) }"


@pytest.mark.parametrize(
    ("port", "nodes", "keys", "message"),
    [
        ("float[N, 4, 14, 18] x", MEAN, {}, "grey or RGB"),
        ("float[N, 3, 14, 18] x", MEAN, {"height": 18}, "does not fit height = 18"),
        ("float[N, 3, 14, 18] x", MEAN, {"layout": "nhwc"}, "does not fit layout"),
        ("float[N, 3, 14, 18] x", MEAN, {"channel_order": "grey"}, "does not fit channel_order"),
        ("float[N, 3, 1, 1] x", "y = Softmax<axis=1>(x)", {}, 'set output = "probabilities"'),
        ("float[N, 3, 1, 1] x", "y = Sigmoid(x)", {}, 'set output = "label_probabilities"'),
        ("float[N, 756] x", "y = Relu(x)", {}, "with four axes"),
        ("float[N, 3, 14, 18] x, float[N] z", MEAN, {}, "one batch of"),
        ("uint8[N, 3, 14, 18] x", "y = Cast<to=1>(x)", {"std": 0.2}, "leave out scale, mean"),
        ("float[N, 3, 14, 18] x", "y = com.microsoft.Gelu(x)", {}, "Gelu.*before ONNX Runtime's"),
        ("float[N, 3, 14, 18] x", "y = acme.Magic(x)", {}, "acme.Magic.*standard operators"),
        ("float[N, 3, 14, 18] x", "y = RandomNormalLike(x)", {}, "evaluation mode"),
        (
            "float[N, 3, 14, 18] x",
            "m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m) "
            f"y = If<then_branch={BRANCH}, else_branch={BRANCH}>(c)",
            {},
            "cannot run If.*without that control flow",
        ),
    ],
)
def test_what_cannot_be_explained_is_refused_with_advice(file, port, nodes, keys, message):
    onnx.save(written(f"({port}) => (float[] y) {{ {nodes} }}", axes=[2, 3]), file)
    with pytest.raises(cfx.Error, match=message):
        loaded(file, **keys)


def test_a_file_that_is_not_onnx_is_refused(file):
    for content in (b"", b"version https://git-lfs.github.com/spec/v1\n"):
        file.write_bytes(content)
        with pytest.raises(cfx.Error, match=r"cannot load|not nothing"):
            loaded(file)
