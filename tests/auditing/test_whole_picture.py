"""The audit's test of the whole picture, on plates whose classes came from different cameras."""

import json
import shutil
import textwrap

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from torch import nn

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.adjustments.class_measures import ClassMeasures
from cfx_runtime.adjustments.controls import CONTROLS, measure
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.findings import adjustment_words, causes, whole_picture
from tests.auditing.report_pictures import pixels_of
from tests.commands import cfx_command
from tests.flawed_parts import SPOTS, GlobalMaxPool, as_input, spot_cnn, spotted
from tests.shapes import write_class_folders

PINK, WARM = np.array([1.07, 0.86, 1.07]), np.array([1.1, 1, 0.9])


def network(leaning):
    """It finds the spots. With a `leaning`, it also takes pink for a bright spot."""
    spots, conv, head = spot_cnn(), nn.Conv2d(3, 3, 3), nn.Linear(3, 3)
    pinkness = torch.tensor([0.5, -1, 0.5]).view(1, 3, 1, 1).repeat(1, 1, 3, 3) / 9
    conv.weight.data = torch.cat([spots[0].weight, pinkness])
    conv.bias.data = torch.cat([spots[0].bias, torch.zeros(1)])
    head.weight.data = torch.cat([spots[-1].weight, torch.tensor([[0.0], [leaning], [0]])], 1)
    head.bias.data = spots[-1].bias
    layers = conv, nn.ReLU(), GlobalMaxPool(), nn.Flatten(), head
    return nn.Sequential(*layers).eval().requires_grad_(False)


def write_plates(folder, count, also_pink=()):
    """Those with a bright spot are pink, and those with a dark one warm, which no model heeds."""
    images, labels = spotted(count, seed=count)
    gains = np.array([np.ones(3), PINK, WARM])[labels]
    gains[[*also_pink]] = PINK
    images = (images * gains[:, None, None]).clip(0, 255).astype(np.uint8)
    return write_class_folders(folder, images, np.array(SPOTS)[labels])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cameras")
    write_plates(folder / "train", 60)
    write_plates(folder / "val", 45)
    return folder


@pytest.fixture(scope="module")
def bundles(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaning")
    for name, leaning in (("blind", 0.0), ("leaning", 120.0)):
        model = {"factory": network(leaning), "height": 24, "width": 30, "classes": SPOTS}
        cfx_export.build(data, folder / name, model)
    return folder


@pytest.fixture(scope="module")
def audits(bundles, data):
    return {
        name: cfx.audit(cfx.load(bundles / name, "cpu"), data, bundles / f"{name} audit")
        for name in ("blind", "leaning")
    }


def looks(found):
    return [(x["concept"], x["predicted"]) for x in found["findings"] if x["kind"] == "adjustment"]


def test_a_tint_that_causes_no_error_is_found_and_one_that_is_ignored_is_not(audits):
    for found in audits.values():
        tested = {(x["control"], x["predicted"]) for x in found["adjustments"]}
        assert tested >= {("tint", "bright"), ("warmth", "dark")}
        assert ("contrast", "pass") not in tested  # The spots alone set it apart.
        assert found["errors"] == []
    assert looks(audits["blind"]) == []
    assert looks(audits["leaning"]) == [("tint", "bright")]
    finding = audits["leaning"]["findings"][0]
    assert finding["adjustment"]["amount"] == pytest.approx(np.log(0.86 / 1.07), abs=0.01)
    assert (finding["training_share"], finding["training_share_elsewhere"]) == (1, 0)
    assert "20% pinker" in finding["sentence"]


def test_the_pictures_before_and_after_get_the_stated_probabilities(audits, bundles):
    model = AuditedModel(cfx.load(bundles / "leaning", "cpu"))
    examples = audits["leaning"]["findings"][0]["adjustment"]["turned"]
    assert examples
    for each in examples:
        before = np.asarray(Image.open(each["file"]))
        after = model.adjusted(before, "tint", each["amount"])
        probabilities = network(120.0)(as_input([before, after])).softmax(1)[:, 1]
        assert probabilities.tolist() == pytest.approx([each["before"], each["after"]], abs=1e-3)


def test_the_report_shows_the_change_and_code_that_can_be_copied(audits, bundles, visit):
    found, page = audits["leaning"], visit((bundles / "leaning audit/report.html").as_uri())
    finding = found["findings"][0]
    page.set_viewport_size({"width": 390, "height": 750})
    expect(page.locator("#main-point").get_by_text("What to do.")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    for part in ("#main-point", "#finding-1"):
        assert page.locator(f"{part} pre").inner_text() == finding["augmentation"]
        figure = page.locator(f"{part} figure").first
        expect(figure.locator(".pictures small")).to_have_text(["The image", "Made 20% pinker"])
        before, after = (
            measure(np.uint8(pixels_of(x)))["tint"] for x in figure.locator("img").all()
        )
        assert after - before == pytest.approx(finding["adjustment"]["amount"], abs=0.03)
    verdicts = page.locator("#adjustments .verdict").all_text_contents()
    assert [x == "sways the model" for x in verdicts] == [x["sways"] for x in found["adjustments"]]
    expect(page.locator("#adjustments a")).to_have_text(["Finding 1"])


def test_its_errors_are_corrected_by_undoing_it_and_their_labels_are_not_blamed(bundles, tmp_path):
    files = write_plates(tmp_path / "val", 45, also_pink=range(0, 24, 3))
    shutil.move(files[2], wrong := tmp_path / "val/pass/wrong.png")
    found = cfx.audit(cfx.load(bundles / "leaning", "cpu"), tmp_path / "val", tmp_path / "out")
    finding = found["findings"][0]
    assert (finding["concept"], finding["files"]) == ("tint", sorted(map(str, files[:24:3])))
    undone = finding["adjustment"]["undone"]
    assert (undone["tried"], undone["flipped"], undone["control"]) == (8, 8, 0)
    assert [x["file"] for x in found["labels_to_check"]] == [str(wrong)]
    assert found["labels_explained"] == 8


def test_the_gate_fails_a_dependence_that_grew_though_no_answer_changed(
    audits, bundles, data, tmp_path
):
    def against(baseline):
        (file := tmp_path / "before.json").write_text(json.dumps(baseline))
        explainer = cfx.load(bundles / "leaning", "cpu")
        return cfx.audit(explainer, data, tmp_path / "out", file)["baseline"]

    flags = "--baseline", bundles / "blind audit", "--out", tmp_path / "out"
    run = cfx_command("audit", bundles / "leaning", data, *flags)
    assert run.exit_code == 1
    assert "depends more on tint" in run.stdout
    assert textwrap.indent(audits["leaning"]["findings"][0]["augmentation"], " " * 6) in run.stdout
    assert against(audits["leaning"])["passed"]
    (grown,) = [
        x
        for x in against(audits["blind"] | {"adjustments": []})["grown_adjustments"]
        if x["predicted"] == "bright"
    ]
    assert (grown["control"], grown["before"]) == ("tint", None)
    stored = against({key: x for key, x in audits["blind"].items() if key != "adjustments"})
    assert (stored["passed"], stored["adjustments_compared"]) == (True, False)
    with pytest.raises(ValueError, match="it lacks 'shifted'"):
        against(audits["blind"] | {"adjustments": [{}]})


def test_a_bundle_without_measures_takes_them_from_the_training_images(
    bundles, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(ClassMeasures, "read", lambda _: None)
    explainer = cfx.load(bundles / "leaning", "cpu")
    assert looks(cfx.audit(explainer, data, tmp_path / "out")) == [("tint", "bright")]
    shutil.copytree(data / "val", tmp_path / "val")
    found = cfx.audit(explainer, tmp_path / "val", tmp_path / "out")
    assert found["adjustments"] is None
    assert any("whole picture" in x and "--train" in x for x in found["not_tested"])


def test_grey_pictures_are_not_tested_for_colour(data, tmp_path, bundles, monkeypatch):
    for file in data.glob("*/*/*"):
        (copy := tmp_path / "grey" / file.relative_to(data)).parent.mkdir(
            parents=True, exist_ok=True
        )
        gain = 0.8 if file.parent.name == "pass" else 1
        Image.open(file).convert("L").point(lambda x, gain=gain: x * gain).save(copy)
    monkeypatch.setattr(ClassMeasures, "read", lambda _: None)
    explainer, grey = cfx.load(bundles / "blind", "cpu"), tmp_path / "grey"
    found = cfx.audit(explainer, grey / "val", tmp_path / "out", train=grey / "train")
    controls = {x["control"] for x in found["adjustments"]}
    assert "brightness" in controls
    assert controls.isdisjoint(["warmth", "tint", "saturation"])


def test_the_budget_goes_to_the_pairs_furthest_apart(bundles, data, tmp_path, monkeypatch):
    monkeypatch.setattr(whole_picture, "MOST_PAIRS", 1)
    monkeypatch.setattr(causes, "MOST_PAIRS", 1)
    found = cfx.audit(cfx.load(bundles / "leaning", "cpu"), data, tmp_path)
    assert [abs(x["auroc"] - 0.5) for x in found["adjustments"]] == [0.5]
    assert any("only the 1 clearest" in x for x in found["not_tested"])


@pytest.mark.parametrize("share", [0.35, 0.7, 1])
def test_the_gap_is_that_of_a_look_which_only_some_of_a_class_have(share):
    values = np.random.default_rng(0).normal(0, 0.02, 400)
    values[: round(200 * share)] -= 0.5
    rows = [np.arange(200), np.arange(200, 400)]
    measured = [{"brightness": x} for x in values]
    gap = ClassMeasures.of(measured, rows, by_label=True, multi_label=False).gap(0, "brightness")
    assert gap.amount == pytest.approx(-0.5, abs=0.04)
    assert (gap.share, gap.share_of_rest) == pytest.approx((share, 0), abs=0.1)


@pytest.fixture(scope="module")
def photograph(data_folder):
    return np.asarray(Image.open(min(data_folder.glob("leaves/val/*/*"))).resize((128, 128)))


@pytest.mark.parametrize("amount", [-0.9, -0.1, 0.3])
@pytest.mark.parametrize("control", CONTROLS)
def test_a_shift_moves_its_measure_by_the_amount(tiny, photograph, control, amount):
    after = AuditedModel(cfx.load(tiny.patches, "cpu")).adjusted(photograph, control, amount)
    assert measure(after)[control] - measure(photograph)[control] == pytest.approx(amount, rel=0.2)


@pytest.mark.parametrize("control", CONTROLS)
def test_the_advised_code_runs_and_varies_its_measure_past_the_gap(photograph, control):
    torch.manual_seed(0)
    typed, moves = {}, []
    exec(adjustment_words.augmentation(control, -0.15), typed)
    for _ in range(60):
        image = typed["augment"](as_input([photograph])[0])
        pixels = (image * 255).round().byte().permute(1, 2, 0).numpy()
        moves.append(measure(pixels)[control] - measure(photograph)[control])
    assert min(moves) < -0.15
    assert max(moves) > 0.1
