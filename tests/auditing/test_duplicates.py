"""Duplicates, leaks, the nearest training images and labels to check, in an audit."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.auditing.collecting import training_data
from cfx_runtime.auditing.data_checks.wrong_labels import suspect_labels
from cfx_runtime.auditing.findings.words import find
from cfx_runtime.patches.bank import Bank
from tests.auditing.simulated import sample
from tests.commands import cfx_command, succeeded
from tests.flawed_parts import SPOTS, spot_cnn, spotted
from tests.shapes import write_class_folders

FIXTURES = Path(__file__).parents[1] / "fixtures"
MARKUP = "<img src=x onerror=alert(1)>"
# A copy's name, and the file that it is made from. The last two get another label.
COPIES = {
    "val/pass/leak.png": "train/pass/000.png",
    "val/pass/twin.png": "val/pass/003.png",
    "train/pass/again.png": "train/pass/003.png",
    f"val/dark/{MARKUP}.png": "train/pass/006.png",
    "val/pass/fine.png": f"train/dark/{MARKUP}.png",
}
MISLABELLED = "val/dark/006.png"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    data = tmp_path_factory.mktemp("duplicates") / "plates"
    for split, count in (("train", 90), ("val", 30)):
        images, labels = spotted(count, seed=count)
        write_class_folders(data / split, images, np.array(SPOTS)[labels])
    (data / "train/pass/009.png").rename(data / f"train/dark/{MARKUP}.png")
    (data / "val/pass/006.png").rename(data / MISLABELLED)
    for copy, source in COPIES.items():
        Image.open(data / source).point(lambda level: level - 3).save(data / copy)
    (network := spot_cnn())[0].bias -= 0.08  # So that its features' means show the spots alone.
    model = {"factory": network, "height": 24, "width": 30, "classes": SPOTS}
    cfx_export.build(data, bundle := data.parent / "bundle", model)
    return bundle, data


@pytest.fixture(scope="module")
def audited(built):
    bundle, data = built
    printed = succeeded(cfx_command("audit", bundle, data, "--out", out := data.parent / "out"))
    return json.loads((out / "audit.json").read_text()), printed.stdout, out / "report.html"


def test_groups_span_both_sets_and_the_leaked_leave_the_accuracy(built, audited):
    (found, printed, _), data = audited, built[1]
    groups = {frozenset(zip(x["files"], x["labels"], strict=True)) for x in found["duplicates"]}
    assert groups == {
        frozenset((x if x.startswith("train") else str(data / x), x.split("/")[1]) for x in pair)
        for pair in COPIES.items()
    }
    assert [x["conflict"] for x in found["duplicates"]] == [True, True, False, False, False]
    leaked = [data / x for x, y in COPIES.items() if x[0] + y[0] == "vt"]
    assert found["leaked"] == sorted(map(str, leaked))
    others = sorted({*data.glob("val/*/*")} - {*leaked})
    said = np.array(SPOTS)[cfx.load(built[0]).predict(others).argmax(1)]
    assert found["accuracy_without_leaked"] == np.mean(said == [x.parent.name for x in others])
    assert found["images"] == 34
    assert "At least 3 of the 34 images have a duplicate in the training set" in printed
    assert "In 2 groups, the duplicates have different labels" in printed


def test_an_error_has_its_nearest_and_a_wrong_label_is_listed(built, audited):
    found, data = audited[0], built[1]
    nearest = {x["file"]: x["nearest"] for x in found["errors"]}
    assert [x["file"].split("/")[0] for x in nearest[str(data / MISLABELLED)]] == ["train"] * 3
    assert [x["label"] for x in nearest[str(data / MISLABELLED)]].count("pass") >= 2
    assert [(x["file"], x["duplicate_label"]) for x in found["labels_to_check"]] == [
        (str(data / f"val/dark/{MARKUP}.png"), "pass"),
        (str(data / MISLABELLED), None),
        (str(data / "val/pass/fine.png"), "dark"),
    ]


@pytest.mark.parametrize("status", ["found", "stalled"])
def test_a_sure_error_is_listed_unless_explained_and_a_failed_search_plays_no_part(status):
    tally = sample(np.zeros(4, int), np.ones(4, int), 2).tally()
    for row, probability in zip(tally.errors, (0.95, 0.99, 0.6, 0.6), strict=True):
        row |= {"probability": probability, "finding": None, "status": status}
    assert [x["file"] for x in suspect_labels(tally, {}).listed] == ["1", "0"]
    listed, explained = suspect_labels(tally, {2: "c1"}, {(1, 1), (1, 2), (1, 3)})
    assert ([x["file"] for x in listed], explained) == (["2", "0"], 1)
    assert "A duplicate is labelled c1" in listed[0]["reason"]
    assert "or the image is hard" in listed[1]["reason"]


def test_a_mirrored_copy_leaks_but_may_have_another_label(built, tmp_path):
    bundle, data = built
    shutil.copytree(data / "val", tmp_path / "val")
    mirrored = np.asarray(Image.open(data / "train/bright/001.png"))[:, ::-1]
    Image.fromarray(mirrored).save(copy := tmp_path / "val/dark/mirrored.png")
    found = cfx.audit(cfx.load(bundle), tmp_path / "val", tmp_path / "out", train=data / "train")
    assert str(copy) in found["leaked"]
    assert str(copy) not in [x["file"] for x in found["labels_to_check"] if x["duplicate_label"]]


def test_several_labels_an_image_are_compared_as_sets(built, tmp_path):
    """The training file has a row for each of its labels."""
    first, other = (built[1] / f"train/bright/{x}.png" for x in ("001", "004"))
    rows = [f"{x},{x.parent.name.replace('pass', 'none')}" for x in built[1].glob("train/*/0*")]
    (table := tmp_path / "train.csv").write_text("\n".join(["file,label", *rows, f"{first},dark"]))
    model = {"factory": spot_cnn(as_labels=True), "height": 24, "width": 30, "classes": SPOTS[1:]}
    cfx_export.build(table, tmp_path / "bundle", model | {"output": "label_logits"})
    (new := tmp_path / "new.csv").write_text(f"file,label\n{first},dark|bright\n{other},none")
    found = cfx.audit(cfx.load(tmp_path / "bundle"), new, tmp_path / "out")
    assert [({*x["labels"]}, x["conflict"]) for x in found["duplicates"]] == [
        ({"none", "bright"}, True),
        ({"bright, dark"}, False),
    ]
    assert found["accuracy_without_leaked"] is None
    assert all(len(row["nearest"]) == 3 for row in found["errors"])


def test_the_report_sets_two_labels_side_by_side(audited, browser):
    page = browser.new_page()
    page.goto(audited[2].as_uri())
    figure = page.locator("#duplicates figure").first
    assert figure.locator(".pictures small").all_inner_texts() == [
        "Audited: dark",
        "Training: pass",
    ]
    left, right = (x.bounding_box() for x in figure.locator("img").all())
    assert left["y"] == right["y"]
    assert MARKUP in figure.inner_text()
    assert page.locator("#rows li").first.locator("img[alt^=Training]").count() == 3
    page.close()


def test_the_training_images_are_found_beside_the_data_or_where_given(built, audited, tmp_path):
    bundle, data = built
    beside = cfx.audit(cfx.load(bundle), data / "val", tmp_path / "out")
    assert beside["duplicates"] == audited[0]["duplicates"]
    assert (beside["training_images"], beside["training_folder"]) == (91, str(data))
    shutil.copytree(data / "val", alone := tmp_path / "alone")
    out = tmp_path / "out"
    succeeded(cfx_command("audit", bundle, alone, "--train", data / "train", "--out", out))
    assert len(json.loads((out / "audit.json").read_text())["leaked"]) == 3
    assert 'alt="Training: pass' in (out / "report.html").read_text()
    with pytest.raises(FileNotFoundError):
        cfx.audit(cfx.load(bundle), alone, out, train=tmp_path / "missing")


@pytest.mark.parametrize("beside", ["nothing", "other images", "a broken file"])
def test_without_them_exact_copies_are_found_and_the_audit_says_so(built, tmp_path, beside):
    bundle, data = built
    shutil.copytree(data / "val", alone := tmp_path / "val")
    Image.open(data / "train/pass/012.png").save(copy := alone / "pass/copy.bmp")
    if beside == "other images":
        shutil.copytree(data / "val", tmp_path / "train")
    if beside == "a broken file":
        (tmp_path / "train/pass").mkdir(parents=True)
        (tmp_path / "train/pass/0.png").write_text("no picture")
    found = cfx.audit(cfx.load(bundle), alone, tmp_path / "out")
    assert (found["leaked"], found["training_images"]) == ([str(copy)], None)
    assert any("only exact copies" in note for note in found["notes"])
    assert any("train" in x and "used" in x for x in found["notes"]) == (beside != "nothing")
    assert "Exact copies of training images: 1" in (tmp_path / "out/report.html").read_text()


def test_a_second_audit_decodes_only_the_training_files_that_changed(built, tmp_path, monkeypatch):
    def audit():
        seen.clear()
        return cfx.audit(cfx.load(built[0]), data, tmp_path / "out")

    seen, real = [], training_data.fingerprint
    monkeypatch.setattr(training_data, "fingerprint", lambda x: seen.append(x) or real(x))
    monkeypatch.setenv("CFX_CACHE", str(tmp_path / "cache"))
    shutil.copytree(built[1], data := tmp_path / "data")
    first = audit()
    assert len(seen) == 91
    assert (audit(), len(seen)) == (first, 0)
    shutil.copy(data / "val/pass/000.png", data / "train/pass/012.png")
    changed = audit()
    assert (len(seen), len(changed["leaked"])) == (1, 4)
    assert any("lacks 1 of the 91" in note for note in changed["notes"])
    monkeypatch.setenv("CFX_CACHE", str(data / "train/pass/012.png"))
    assert audit() == changed


def test_a_stored_index_still_serves(tmp_path):
    explainer = cfx.load(stored := FIXTURES / "v3/patches-bundle")
    bank = Bank.read((stored / "patches.npz").read_bytes())
    write_class_folders(tmp_path / "val", [bank.picture(n) for n in range(6)], ["bar", "box"] * 3)
    found = cfx.audit(explainer, tmp_path / "val", tmp_path / "out")
    assert len(found["leaked"]) == 6
    assert {len(row["nearest"]) for row in found["errors"]} == {3}


def test_any_bundle_finds_leaks_where_it_has_the_training_images(built, tmp_path):
    explainer, data = cfx.load(FIXTURES / "v2/countex-bundle"), built[1]
    label_map = dict(zip(SPOTS, explainer.classes, strict=False))
    assert len(cfx.audit(explainer, data, tmp_path / "out", label_map=label_map)["leaked"]) == 3
    shutil.copytree(data / "val", tmp_path / "val")
    found = cfx.audit(explainer, tmp_path / "val", tmp_path / "out", label_map=label_map)
    assert [[Path(x).name for x in each["files"]] for each in found["duplicates"]] == [
        ["003.png", "twin.png"]
    ]
    assert (found["leaked"], found["accuracy_without_leaked"]) == (None, None)
    assert any("--train" in note for note in found["notes"])


def test_copies_of_one_error_make_no_finding(tiny, mislabelled, tmp_path):
    shutil.copytree(mislabelled[0], data := tmp_path / "val")
    kept, *others = (data / Path(x).relative_to(mislabelled[0]) for x in sorted(mislabelled[1]))
    for file in others:
        shutil.copy(kept, file)
    found = cfx.audit(cfx.load(tiny.concepts), data, tmp_path / "out")
    assert found["confusions"][0]["count"] == 12
    assert not [x for x in found["findings"] if str(kept) in x["files"]]


def test_a_finding_lists_every_file_but_tests_each_group_once():
    shows = (np.arange(100) < 20)[:, None]
    tally = sample(np.zeros(100, int), shows[:, 0].astype(int), 2, shows).tally()
    p_values = []
    for tally.repeats in (set(), {*range(8, 20)}):
        (finding,) = find(tally, np.ones((2, 1), "f"))[0]
        assert finding["count"] == 20
        p_values.append(finding["p_value"])
    assert p_values[0] < p_values[1] / 1e6
