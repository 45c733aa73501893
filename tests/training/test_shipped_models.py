"""Models as their owners ship them. The model's own output is the reference."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from onnx import TensorProto, helper
from PIL import Image, ImageOps
from torch import nn
from torchvision import transforms

import cfx_runtime as cfx
from cfx_export.methods.countex.mlp_heads import mlp_layers
from cfx_training.countex.split_model import SplitModel
from cfx_training.data.data_sets import Split
from cfx_training.user_model.accuracy import one_answer
from cfx_training.user_model.loading.specs import load_classifier
from cfx_training.user_model.onnx_graphs.in_torch import without_a_gradient
from cfx_training.user_model.splitting import split, split_graph
from cfx_training.user_model.storing.stored_networks import StoredNetwork
from tests.export.layer_zoo import Apply
from tests.onnx_files import as_input, exported, in_production, written

RANDOM = np.random.default_rng(0)
IMAGES = (RANDOM.random((12, 8, 8, 3)) * RANDOM.integers(256, size=(12, 1, 1, 3))).astype(np.uint8)
BATCH, NAMES = as_input(IMAGES), ["cat", "dog", "fox"]
WEIGHTS = RANDOM.normal(size=(3, 3)).astype("f")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.onnx"


def loaded(**keys):
    classifier = load_classifier({"height": 8, "width": 8} | keys, Split(list(IMAGES), None))
    classifier.class_names()
    return classifier


def colours(head="y = Identity(f)", outputs="float[] y", **metadata):
    """A model whose features are the picture's mean colour."""
    text = f"(float[N, 3, 8, 8] x) => ({outputs}) {{ f = ReduceMean<keepdims=0>(x, axes) {head} }}"
    model = written(text, axes=[2, 3], w=WEIGHTS, column=[1])
    helper.set_model_props(model, metadata)
    return model


def from_file(file, model, **keys):
    onnx.save(model, file)
    return loaded(onnx=str(file), **keys)


def network(outputs=3, seed=0):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, outputs)).eval().requires_grad_(False)


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": str(dict(enumerate(NAMES)))},
        {"id2label": json.dumps({"2": "fox", "0": "cat", "1": "dog"})},
        {"Classes": json.dumps(NAMES)},
        {"labels": "cat, dog, fox"},
        {"class_names": "cat\ndog\nfox\n"},
    ],
)
def test_names_come_from_the_metadata_and_keep_their_order(file, metadata):
    model = colours("y = MatMul(f, w)", **metadata)
    assert from_file(file, model).classes == tuple(NAMES)
    assert from_file(file, model, classes=["Katze", "dog", "Fuchs"]).classes[0] == "Katze"
    for swapped in (["dog", "fox", "cat"], ["Dog", "Cat", "wolf"]):
        with pytest.raises(cfx.Error, match=r"another order .* cat, dog, fox"):
            from_file(file, model, classes=swapped)


@pytest.mark.parametrize(
    ("pixel_range", "black", "white", "same"),
    [
        ("NominalRange_0_255", 0, 255, {"scale": 255}),
        ("nominalrange_16_235", 16, 235, {"scale": 219, "mean": -16}),
        ("Normalized_0_1", 0, 1, {"scale": 255, "std": 255}),
        ("Normalized_1_1", -1, 1, {"scale": 255, "mean": [127.5] * 3, "std": 128}),
    ],
)
def test_the_format_and_range_come_from_the_metadata(file, pixel_range, black, white, same):
    metadata = {"image.bitmappixelformat": "Bgr8", "Image.NominalPixelRange": pixel_range}
    model = colours("y = MatMul(f, w)", names="a,b,c", **metadata)
    for keys in ({}, same | {"channel_order": "BGR"}):
        ours = from_file(file, model, **keys).network(BATCH)
        theirs = in_production(file, black + (white - black) * BATCH.flip(1))
        torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0)
    for keys in ({"channel_order": "rgb"}, {"mean": 0.45, "std": 0.22}):
        with pytest.raises(cfx.Error, match="metadata, which the description contradicts"):
            from_file(file, model, **keys)


def test_a_run_tells_the_scores_from_a_map_and_guesses_none(file):
    head = "m = Relu(x) y = MatMul(f, w) z = Neg(y) s = Gather<axis=1>(y, column)"
    model = colours(head, "float[] m, float[] y, float[] z, float[] s")
    score = from_file(file, model, classes=["good", "bad"], output="logit").network(BATCH)
    with pytest.raises(cfx.Error, match=r'several outputs.*output_key.*"y".*"z"'):
        from_file(file, model, classes=NAMES)
    scores = from_file(file, model, classes=NAMES, output_key="y").network(BATCH)
    torch.testing.assert_close(scores, BATCH.mean((2, 3)) @ torch.tensor(WEIGHTS))
    torch.testing.assert_close(score, scores[:, 1:2])
    with pytest.raises(cfx.Error, match=r'no output .* "m" with 192 values'):
        from_file(file, model, classes=[*"abcd"])


@pytest.mark.parametrize(
    ("wrong", "right", "keys"),
    [
        ("aux_logits", "output", {}),
        ("teacher", "Logits", {}),
        ("logits", "probs", {"output": "probabilities"}),
    ],
)
def test_of_two_outputs_that_fit_the_name_chooses(file, wrong, right, keys):
    ending = "Softmax" if keys else "Identity"
    head = f"y = MatMul(f, w) {wrong} = Neg(y) {right} = {ending}(y)"
    model = colours(head, f"float[] {wrong}, float[] {right}")
    expected = BATCH.mean((2, 3)) @ torch.tensor(WEIGHTS)
    scores = from_file(file, model, classes=NAMES, **keys).network(BATCH)
    torch.testing.assert_close(scores, expected.softmax(1) if keys else expected)


ULTRALYTICS = {"author": "Ultralytics", "task": "classify", "names": str(dict(enumerate(NAMES)))}


@pytest.mark.parametrize("size", [(23, 12), (12, 31), (5, 6)])
def test_an_ultralytics_classifier_crops_as_its_predictor_does(file, size):
    model = colours("z = MatMul(f, w) y = Softmax(z)", imgsz="[8, 8]", **ULTRALYTICS)
    photograph = Image.fromarray(RANDOM.integers(0, 256, (*size, 3), np.uint8))
    expected = transforms.CenterCrop(8)(transforms.Resize(8)(photograph))
    classifier = from_file(file, model)
    assert classifier.decision.output == "probabilities"
    assert np.array_equal(classifier.preprocessing.apply(photograph), expected)
    stretched = from_file(file, model, aspect="stretch").preprocessing.apply(photograph)
    assert np.array_equal(stretched, photograph.resize((8, 8), Image.Resampling.BILINEAR))


def test_an_ultralytics_file_that_does_not_tell_is_refused(file):
    with pytest.raises(cfx.Error, match="task detect"):
        from_file(file, colours(**ULTRALYTICS | {"task": "detect"}))
    model = colours("y = MatMul(f, w)", **ULTRALYTICS)
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_value = 12
    with pytest.raises(cfx.Error, match=r"not square.*set aspect"):
        from_file(file, model, width=12)
    assert from_file(file, model, width=12, aspect="crop").preprocessing.aspect == "crop"


@pytest.mark.parametrize("domain", ["", "ai.onnx.contrib"])
@pytest.mark.parametrize("outputs", ["float[] y", "float[] y, float[] f"])
def test_an_unknown_operator_is_named_and_no_other_opset_is_advised(file, domain, outputs):
    model = colours("y = MatMul(f, w)", outputs)
    model.graph.node[0].input[0] = "turned"
    model.graph.node.insert(0, helper.make_node("RandomTurn", ["x"], ["turned"], domain=domain))
    with pytest.raises(cfx.Error, match=r"RandomTurn in .*in any opset.*without the layer"):
        from_file(file, model, classes=NAMES)


def test_a_resize_that_differs_between_libraries_needs_its_library():
    keys = {"factory": network(), "classes": NAMES, "interpolation": "bicubic", "antialias": False}
    with pytest.raises(cfx.Error, match="set resizer"):
        loaded(**keys)
    assert loaded(**keys, resizer="torch").preprocessing.resizer == "torch"


def linear(rows, transform, labels="[0, 1, 2]", operator="l, p = ai.onnx.ml.LinearClassifier"):
    kind = f"classlabels_ints={labels}" if "Classifier" in operator else f"targets={len(rows)}"
    weights = f"coefficients={rows.ravel().tolist()}, intercepts={rows[:, 0].tolist()}"
    scaler = "g = ai.onnx.ml.Scaler<offset=[0.2, 0.3, 0.4], scale=[3.0, 2.0, 4.0]>(f)"
    return f'{scaler} {operator}<{kind}, {weights}, post_transform="{transform}">(g) '


L1, SAME = 'q = ai.onnx.ml.Normalizer<norm="L1">(p)', "q = Identity(p)"


@pytest.mark.parametrize(
    ("head", "count", "output", "is_linear"),
    [
        (linear(WEIGHTS, "SOFTMAX") + L1, 3, "probabilities", True),
        (linear(WEIGHTS, "LOGISTIC") + L1, 3, "probabilities", False),
        (linear(WEIGHTS, "NONE") + SAME, 3, "logits", True),
        (linear(WEIGHTS[:1] * [[-1], [1]], "LOGISTIC", "[0, 1]") + L1, 2, "probabilities", True),
        (linear(WEIGHTS[:1], "LOGISTIC", "[0, 1]") + SAME, 2, "probabilities", True),
        (linear(WEIGHTS, "NONE", operator="p = ai.onnx.ml.LinearRegressor") + SAME, 3, None, True),
    ],
    ids=["multinomial", "one-vs-rest", "svm", "binary", "one row", "regressor"],
)
def test_a_head_from_scikit_learn_behind_a_zip_map(file, head, count, output, is_linear):
    zipped = f" y = ai.onnx.ml.ZipMap<classlabels_strings={json.dumps(NAMES[:count])}>(q)"
    model = colours(head + zipped, "seq(map(string, float)) y")
    if "l, p" in head:
        model.graph.output.insert(0, helper.make_tensor_value_info("l", TensorProto.INT64, None))
    classifier = from_file(file, model, **({"output": output} if output else {}))
    session = ort.InferenceSession(file, providers=["CPUExecutionProvider"])
    rows = session.run(["y"], {"x": BATCH.numpy()})[0]
    assert classifier.classes == tuple(NAMES[:count])
    expected = torch.tensor([[row[name] for name in classifier.classes] for row in rows])
    bottom, top, *_ = split_graph(classifier)
    torch.testing.assert_close(top(bottom(BATCH)), expected)
    assert without_a_gradient(top.model) is None
    assert bool(mlp_layers(StoredNetwork(top), classifier.decision)) == is_linear


def test_another_ml_operator_is_refused_by_name(file):
    with pytest.raises(cfx.Error, match=r"ai.onnx.ml.Binarizer .* only ZipMap, LinearClassifier"):
        from_file(file, colours("y = ai.onnx.ml.Binarizer(f)"), classes=NAMES)


AVERAGES = {
    "two networks": lambda x, a, b: (a(x) + b(x)) / 2,
    "a mirror": lambda x, a, _: (a(x) + a(x.flip(3))) / 2,
    "stacked": lambda x, a, b: torch.stack([a(x), b(x), b(x.flip(2))]).mean(0),
}


@pytest.mark.parametrize(("kind", "width"), [*zip(AVERAGES, (8, 8, 12), strict=True)])
def test_an_average_is_cut_before_each_head(file, kind, width):
    model = Apply(AVERAGES[kind], network(), network(seed=1))
    bottom, top, shape, _ = split_graph(loaded(onnx=exported(model, BATCH, file), classes=NAMES))
    assert shape == (width,)
    torch.testing.assert_close(bottom(BATCH)[:, :4], model.inner[0][:4](BATCH))
    torch.testing.assert_close(top(bottom(BATCH)), model(BATCH))


@pytest.mark.parametrize("kind", ["two networks", "a mirror"])
def test_an_average_is_cut_as_a_module_too(kind):
    model = Apply(AVERAGES[kind], network(), network(seed=1))
    parts = SplitModel.of_classifier(loaded(factory=model, classes=NAMES), NAMES, refit=False)
    assert parts.feature_shape == (8,)
    torch.testing.assert_close(parts.top(parts.stored_bottom(BATCH)), model(BATCH))
    with pytest.raises(cfx.Error, match=r"goes around layer 'inner.0.3'; leave split out"):
        split(loaded(factory=model, classes=NAMES, split="inner.0.3"))


def test_an_average_with_no_features_is_not_cut_at_its_pixels(file):
    model = Apply(lambda x, a: sum(a(torch.cat([x, x.flip(3)])).chunk(2)), network())
    with pytest.raises(cfx.Error, match="several branches"):
        split_graph(loaded(onnx=exported(model, BATCH, file), classes=NAMES))


@pytest.mark.parametrize(("gain", "offset"), [(1e-3, 0), (5, 42), (1e4, -7e4)])
def test_a_raw_score_is_compared_with_its_limit_in_units_of_its_own(file, gain, offset):
    model = Apply(lambda x, a: a(x) * gain + offset, network(1))
    limit = float((scores := model(BATCH))[:, 0].sort().values[5:7].mean())
    keys = {"onnx": exported(model, BATCH, file), "classes": ["good", "bad"], "output": "score"}
    decision = (classifier := loaded(**keys, threshold=limit)).decision
    logits = decision.logits(classifier.network(BATCH))
    assert decision.said(logits).tolist() == (scores[:, 0] > limit).tolist()
    assert 1 < logits[:, 1].abs().median() < 8
    bottom, top, *_ = split_graph(classifier)
    ((weight, bias),) = mlp_layers(StoredNetwork(top), decision)
    torch.testing.assert_close(bottom(BATCH) @ weight + bias, logits, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"output": "score"}, "needs a threshold"),
        ({"output": "score", "threshold": [1, 2]}, "needs a threshold"),
        ({"output": "score", "threshold": 42}, "the model gives 3"),
        ({"threshold": 42}, 'set output = "score"'),
        ({"pad_colour": 114}, 'needs aspect = "pad"'),
        ({"aspect": "pad", "pad_colour": 256}, "from 0 to 255"),
        ({"aspect": "pad", "pad_colour": "bleu"}, "a colour's name"),
        ({"aspect": "crop", "resize": 10}, r"resize as \[height, width\]"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(keys, message):
    with pytest.raises(cfx.Error, match=message):
        loaded(factory=network(), classes=NAMES, **keys)


@pytest.mark.parametrize("colour", [114, [114, 114, 114], "#727272"])
def test_a_description_pads_as_pillow_does(colour):
    picture = Image.fromarray(IMAGES[0, :5])
    ours = loaded(factory=network(), classes=NAMES, aspect="Pad", pad_colour=colour).preprocessing
    assert np.array_equal(ours.apply(picture), ImageOps.pad(picture, (8, 8), color="#727272"))
    black = loaded(factory=network(), classes=NAMES, aspect="pad").preprocessing
    assert ours.arithmetic != black.arithmetic


def test_labels_that_have_no_name_or_never_vary_are_unused():
    model = Apply(lambda x, a: a(x) * torch.tensor([1, 0, 0, 1, 1]), network(5))
    classes = ["a", "", "constant", " ", "b"]
    decision = loaded(factory=model, classes=classes, output="label_logits").decision
    assert decision.unused == (1, 2, 3)


@pytest.mark.parametrize(
    ("said", "labels", "classes", "is_blamed"),
    [
        ([0, 0], None, NAMES[:2], False),
        ([0, 0], ["good", "good"], NAMES[:2], False),
        ([0, 0], ["cat", "cat"], NAMES, False),
        ([[False, False]] * 2, None, NAMES[:2], False),
        ([1, 1], ["cat", "cat"], NAMES[:2], True),
        ([0, 0], ["cat", "dog"], NAMES[:2], True),
        ([0, 0], None, NAMES, True),
        ([[True, False]] * 2, None, NAMES[:2], True),
    ],
)
def test_images_of_one_kind_do_not_blame_the_weights(caplog, said, labels, classes, is_blamed):
    problem = one_answer(torch.tensor(said), Split([*IMAGES[:2]], labels), classes)
    assert ("weights" in (problem or "")) == is_blamed
    assert ("If they are all of that kind" in caplog.text) != is_blamed
