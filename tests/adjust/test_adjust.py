"""The method `adjust`, on a model that looks only at colour casts and brightness."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import cfx_export
import cfx_runtime as cfx
from cfx_export.errors import ExportError
from cfx_export.methods.adjust import control_graphs
from cfx_runtime.adjustments.controls import CONTROLS, adjusted, measure
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.commands import bench
from cfx_runtime.drivers import loop
from tests.adjust.casts import CASTS, cast_cnn, cast_pictures, described
from tests.commands import cfx_command, succeeded
from tests.explainers import DRIVERS, open_with, same_answers
from tests.flawed_parts import as_input
from tests.server.servers import encoded
from tests.test_stored_formats import FIXTURES

IMAGES, TARGETS = cast_pictures(6, seed=1)[0], [1, 2, 0, 2, 0, 1]
GREEN = IMAGES[0]


@pytest.fixture(scope="module")
def explainer(tiny):
    return cfx.load(tiny.casts, device="cpu")


@pytest.fixture(scope="module")
def results(explainer):
    return explainer.explain_batch(IMAGES, TARGETS, method="adjust")


def built(folder, data=None, **keys):
    cfx_export.build(data or cast_pictures(18), folder / "bundle", described(**keys))
    return cfx.load(folder / "bundle", device="cpu")


def test_a_cast_is_named_and_the_users_own_model_confirms_the_picture(explainer, results):
    assert explainer.methods == ["patch", "adjust"]
    assert [each.status for each in results] == ["found"] * 6
    ((name, amount),) = results[0].concepts
    assert (name, amount < 0) == ("tint", True)
    assert results[0].sentence.endswith(f"if it were {-np.expm1(amount):.0%} pinker.")
    probabilities = cast_cnn()(as_input([each.image for each in results])).softmax(1)
    assert probabilities.argmax(1).tolist() == TARGETS
    assert probabilities.amax(1).tolist() == pytest.approx([x.probability for x in results], 1e-4)
    for image, result in zip(IMAGES, results, strict=True):
        assert np.abs(adjusted(image, dict(result.concepts)).astype(int) - result.image).max() <= 1


@pytest.mark.parametrize("confidence", [None, 0.99999])
def test_a_control_goes_toward_the_targets_median_and_no_further(explainer, confidence):
    training, labels = cast_pictures(30)
    answers = explainer.explain_batch(IMAGES, TARGETS, method="adjust", confidence=confidence)
    assert {each.status for each in answers} == {"stalled" if confidence else "found"}
    for image, target, answer in zip(IMAGES, TARGETS, answers, strict=True):
        assert answer.concepts
        for name, amount in answer.concepts:
            median = np.median([measure(each)[name] for each in training[labels == target]])
            assert 0 < amount / (median - measure(image)[name]) < 1.001


def test_concepts_and_exclude_choose_the_controls_and_radius_bounds_them(explainer):
    only = explainer.explain(GREEN, "bright", method="adjust", concepts=["brightness"])
    assert [name for name, _ in only.concepts] == ["brightness"]
    without = explainer.explain(GREEN, "pink", method="adjust", exclude=["tint", "brightness"])
    assert (without.status, without.concepts) == ("stalled", ())
    assert np.array_equal(without.image, GREEN)
    assert "was not enough. Nothing was changed" in without.sentence
    short = explainer.explain(GREEN, "pink", method="adjust", concepts=["tint"], radius=0.05)
    assert short.sentence.startswith("Called green (97%). No way to pink was found")
    assert "If it were 5% pinker, pink would reach only" in short.sentence
    with pytest.raises(ValueError, match="unknown concept 'tin'; did you mean 'tint'"):
        explainer.explain(GREEN, method="adjust", exclude=["tin"])


def test_nothing_changes_outside_a_region(explainer):
    region = np.tile(np.arange(30) >= 3, (24, 1))
    result = explainer.explain(GREEN, "pink", method="adjust", region=region)
    assert (result.status, "if the region were" in result.sentence) == ("found", True)
    assert np.array_equal(result.image[:, :3], GREEN[:, :3])


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("time_limit", [None, 600])
def test_an_answer_is_the_same_alone_and_in_a_batch(tiny, results, driver, time_limit):
    explainer, options = open_with(driver, tiny.casts), {"time_limit": time_limit}
    alone = [
        explainer.explain(image, target, method="adjust", **options)
        for image, target in zip(IMAGES, TARGETS, strict=True)
    ]
    together = explainer.explain_batch(IMAGES, TARGETS, method="adjust", **options)
    assert same_answers([*alone, *together], results * 2).all()
    assert [each.sentence for each in together] == [each.sentence for each in results]


def test_no_time_gives_no_step(explainer):
    result = explainer.explain(GREEN, "pink", method="adjust", time_limit=0)
    assert (result.status, result.steps, result.concepts) == ("time_limit", 0, ())


def test_its_sessions_open_only_when_it_is_asked(tiny, monkeypatch):
    opened, real = [], loop.open_session
    monkeypatch.setattr(loop, "open_session", lambda *x: opened.append(x[1]) or real(*x))
    explainer = cfx.load(tiny.casts, device="cpu")
    explainer.warm_up(4)
    explainer.explain(GREEN)
    before = len(opened)
    assert before
    assert not [name for name in opened if "adjust" in name]
    explainer.explain_batch(IMAGES, method="adjust")
    assert opened[before:] == ["adjust-sparse-fused.onnx"]


def test_the_commands_offer_it(tiny, results, tmp_path):
    (file := tmp_path / "green.png").write_bytes(encoded(GREEN))
    ask = "explain", tiny.casts, file, "--method", "adjust", "--target", "pink"
    assert results[0].sentence in succeeded(cfx_command(*ask, "--out", tmp_path / "out")).stdout
    assert (tmp_path / "out" / "figure.png").exists()
    stored = json.loads(succeeded(cfx_command(*ask, "--exclude", "contrast", "--json")).stdout)
    assert cfx.Explanation.from_dict(stored).sentence == results[0].sentence
    assert ", ".join(CONTROLS) in succeeded(cfx_command("inspect", tiny.casts, "--check")).stdout


def test_the_bench_times_it_and_its_gate_does_so_only_when_asked(tiny, tmp_path):
    (file := tmp_path / "green.png").write_bytes(encoded(GREEN))
    flags = "--method", "adjust", "--seconds", 0, "--batch", 1, "--json"
    (row,) = json.loads(succeeded(cfx_command("bench", tiny.casts, file, *flags)).stdout)["results"]
    assert (row["method"], row["found"]) == ("adjust", 1)
    bundle = read_bundle(tiny.casts)
    assert bench._shared_methods([bundle]) == ["patch", "adjust"]
    assert bench._shared_methods([bundle, bundle]) == ["patch"]


def test_the_figure_holds_the_adjusted_picture(results):
    figure = np.asarray(results[0].figure()).astype(int)
    greenness = figure[..., 1] - figure[..., [0, 2]].mean(2)
    left, right = np.array_split(greenness[:, : figure.shape[1] // 2], 2, axis=1)
    assert (left > 8).mean() > 0.2
    assert (right < -2).mean() > 0.2


def test_the_parity_check_catches_a_gradient_that_is_slightly_wrong(tiny, tmp_path, monkeypatch):
    levels = control_graphs.Picture.levels

    def wrong(self, amounts):
        picture, pullback = levels(self, amounts)
        return picture, lambda gradient: pullback(gradient) * 1.02

    monkeypatch.setattr(control_graphs.Picture, "levels", wrong)
    with pytest.raises(ExportError, match=r"adjust.* disagrees with PyTorch"):
        cfx_export.export(tiny.casts_run, tmp_path / "bundle", methods=["adjust"])


class Posterise(nn.Module):
    def forward(self, images):
        return (images * 64).floor() / 64


def test_a_model_without_a_gradient_is_searched_by_differences(tmp_path, caplog):
    model = nn.Sequential(Posterise(), *cast_cnn()).eval()
    answers = built(tmp_path, factory=model).explain_batch(IMAGES, TARGETS, method="adjust")
    assert "adjust will try each control in turn" in caplog.text
    assert model(as_input([each.image for each in answers])).argmax(1).tolist() == TARGETS
    assert answers[0].concepts[0][0] == "tint"


def test_a_label_is_turned_on_and_off(tmp_path):
    explainer = built(tmp_path, output="label_logits")
    on, off = (explainer.explain(GREEN, label, method="adjust") for label in ("pink", "green"))
    assert [(x.status, x.target) for x in (on, off)] == [("found", "pink"), ("found", "no green")]
    logits = cast_cnn()(as_input([on.image, off.image]))
    assert logits[0, 1] > 0 > logits[1, 0]


def test_padding_stays_and_a_target_without_images_is_said_to_have_none(tmp_path):
    images, labels = cast_pictures(18, size=(18, 30))
    data = images[labels < 2], np.array(CASTS)[labels[labels < 2]]
    explainer = built(tmp_path, data, aspect="pad", pad_colour=[110, 110, 110])
    result = explainer.explain(images[0], "pink", method="adjust")
    assert (result.status, np.unique(result.image[:3]).tolist()) == ("found", [110])
    lacking = explainer.explain(images[0], "bright", method="adjust")
    assert (lacking.status, lacking.concepts) == ("stalled", ())
    assert "no_target_measures" in lacking.warning_codes


def test_a_grey_scan_of_12_bits_is_brightened_no_further_than_its_white(tmp_path):
    images, labels = cast_pictures(18)
    scans = images[..., 0].astype(np.uint16) * 16
    scans[:, 0, :2] = 4090, 65535
    conv = nn.Conv2d(1, 2, 1)
    conv.weight.data, conv.bias.data = torch.tensor([0, 30.0]).view(2, 1, 1, 1), torch.zeros(2)
    conv.bias.data[0] = 16.5
    model = nn.Sequential(conv, nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
    keys = {"channel_order": "grey", "scale": 65535, "std": 4095, "classes": ["dim", "bright"]}
    explainer = built(tmp_path, (scans, (labels == 2).astype(int)), factory=model, **keys)
    result = explainer.explain(scans[0], "bright", method="adjust")
    assert (result.status, result.concepts[0][0]) == ("found", "brightness")
    assert (result.image.dtype, result.image[0, :2].tolist()) == (np.uint16, [4095, 65535])
    with pytest.raises(ValueError, match="unknown concept 'tint'"):
        explainer.explain(scans[0], method="adjust", concepts=["tint"])


def test_a_run_of_format_3_gains_the_method(tmp_path):
    cfx_export.export(FIXTURES / "v3" / "patches-run", tmp_path / "bundle")
    assert cfx.load(tmp_path / "bundle").methods == ["patch", "adjust"]
    succeeded(cfx_command("inspect", tmp_path / "bundle", "--check"))
