"""`cfx audit`, against what `predict` and `explain` say of the same files."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.auditing.report import page
from tests.commands import cfx_command, refusal
from tests.explainers import open_with
from tests.shapes import LABELS, distinct_shapes, shapes, write_class_folders
from tests.tiny_runs import THRESHOLDS

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "v1"


def audited(bundle, data, out, **keys):
    return cfx.audit(cfx.load(bundle, "cpu"), data, out, **keys)


def wrong_files(bundle, folder):
    files, explainer = sorted(folder.glob("*/*.png")), cfx.load(bundle, "cpu")
    said = [explainer.classes[index] for index in explainer.predict(files).argmax(1)]
    return {str(x): y for x, y in zip(files, said, strict=True) if x.parent.name != y}


@pytest.mark.parametrize("driver", ["loop", "bound"])
def test_every_error_is_explained_toward_its_label(tiny, mislabelled, tmp_path, driver):
    (folder, planted), explainer = mislabelled, open_with(driver, tiny.concepts)
    found, wrong = cfx.audit(explainer, folder, tmp_path), wrong_files(tiny.concepts, folder)
    assert found == json.loads((tmp_path / "audit.json").read_text())
    assert {row["file"]: row["predicted"] for row in found["errors"]} == wrong
    assert found["accuracy"] == 1 - len(wrong) / 120
    assert {x: y["images"] for x, y in found["classes"].items()} == {
        "bar": 28,
        "box": 40,
        "post": 52,
    }
    assert found["confusions"][0] == {"label": "post", "predicted": "bar", "count": 12}
    for row in found["errors"]:
        alone = explainer.explain(row["file"], Path(row["file"]).parent.name)
        assert row["sentence"] == str(alone)
        assert row["probability"] == pytest.approx(explainer.predict([row["file"]]).max(), 1e-3)
    first = found["findings"][0]
    assert (first["predicted"], first["count"]) == ("bar", len(first["files"]))
    assert {*first["files"]} <= planted
    assert {row["file"] for row in found["labels_to_check"]} == planted


def test_a_table_and_a_split_data_set_read_as_the_folders_do(tiny, mislabelled, tmp_path):
    shutil.copytree(mislabelled[0], val := tmp_path / "data" / "val")
    write_class_folders(val.parent / "train", *shapes(6))
    rows = [f"{x.parent.name.upper()};{x.relative_to(val)}" for x in sorted(val.glob("*/*"))]
    (table := val / "labels.csv").write_text("\n".join(["My labels", "Label;File", *rows[::-1]]))
    first, *others = (audited(tiny.concepts, x, val / "audit") for x in (val, val.parent, table))
    for other in others:
        assert (other["files_digest"], other["classes"]) == (
            first["files_digest"],
            first["classes"],
        )
        assert other["findings"][0]["files"] == first["findings"][0]["files"]


def test_bad_files_and_unknown_labels_are_named_and_left_out(tiny, tmp_path):
    images, labels = shapes(9)
    write_class_folders(data := tmp_path / "data", images, [*labels[:8], "posts"])
    (data / "box" / "junk.png").write_text("junk")
    noise = np.random.default_rng(0).integers(0, 256, images[0].shape, np.uint8)
    Image.fromarray(noise).save(data / "box" / "noise.png")
    run = cfx_command("audit", tiny.concepts, data, "--out", tmp_path / "out")
    assert run.exit_code == 1
    assert "no class 'posts'; the nearest is 'post'" in run.stderr
    assert "junk.png" in run.stderr
    assert "2 files could not be used" in run.stdout
    assert "What was not tested" in run.stdout
    found = json.loads((tmp_path / "out" / "audit.json").read_text())
    assert [Path(row["file"]).name for row in found["skipped"]] == ["junk.png", "008.png"]
    assert found["images"] == 9
    assert "noise.png" in [Path(row["file"]).name for row in found["unfamiliar"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere --out out", "there is no file or folder"),
        ("data/3 --out out", "has no labels"),
        ("data --out data", "already holds something else"),
        ("data --out out", "none of the images can be used"),
        ("cats.csv --out out", "no label names a class"),
        ("data --out out --baseline none.json", "there is no baseline"),
        ("data --out out --baseline cats.csv", "is not an audit.json"),
        ("data --out out --baseline other.json", "it lacks 'classes'"),
    ],
)
def test_bad_input_is_one_line(mnist_bundle, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("data/3").mkdir(parents=True)
    Path("data/3/empty.png").touch()
    Path("cats.csv").write_text("file,label\ndata/3/empty.png,cat\n")
    Path("other.json").write_text('{"format_version": 1}')
    assert message in refusal(cfx_command("audit", mnist_bundle, *arguments.split()))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "advice"), [("countex-bundle", "--reuse"), ("clarity-bundle", "--methods edit")]
)
def test_format_1_gives_what_it_can_and_says_how_to_get_the_rest(
    mislabelled, tmp_path, name, advice
):
    found = audited(FORMAT_1 / name, mislabelled[0], tmp_path)
    wrong = wrong_files(FORMAT_1 / name, mislabelled[0])
    assert {row["file"]: row["predicted"] for row in found["errors"]} == wrong
    assert (found["findings"], found["pairs_tried"]) == ([], None)
    assert {row["file"] for row in found["labels_to_check"]} & mislabelled[1]
    assert advice in re.sub("</?code>", "", (tmp_path / "report.html").read_text())


def test_a_clarity_bundle_shows_edits_and_where_they_fall(tiny, mislabelled, tmp_path):
    found = audited(tiny.users_model, mislabelled[0], tmp_path)
    edits = [
        row for row in found["errors"] if (row["status"], row["predicted"]) == ("found", "bar")
    ]
    assert found["method"] == "edit"
    assert found["places"][0] | {"share": 0, "place": ""} == (
        {"predicted": "bar", "count": len(edits), "share": 0, "place": ""}
    )
    results = cfx.load(tiny.users_model).explain_batch(
        [row["file"] for row in edits], [row["label"] for row in edits], method="edit"
    )
    assert [row["sentence"] for row in edits] == [*map(str, results)]
    rows = (tmp_path / "report.html").read_text().partition('id="rows"')[2]
    assert rows.count("<img") == 3 * len(found["errors"])


@pytest.mark.parametrize("name", ["label_concepts", "label_pictures"])
def test_each_wrong_label_of_a_multi_label_model_is_an_error(tiny, tmp_path, name):
    files = write_class_folders(tmp_path, *shapes(60, seed=4))
    cells = ["wide", "wide|tall", "tall"] * 20
    cells[:6] = ["", "none", "Tall; wide", "wide tall", "no wide", "wide"]
    truth = np.array([[x in y.lower().replace("no wide", "") for x in LABELS] for y in cells])
    rows = [f"{file},{cell}" for file, cell in zip(files, cells, strict=True)]
    (table := tmp_path / "val.csv").write_text("\n".join(["file,label", *rows, f"{files[5]},tall"]))
    truth[5] = True
    explainer = cfx.load(getattr(tiny, name), "cpu")
    found, said = (
        cfx.audit(explainer, table, tmp_path / "out"),
        explainer.predict(files) > THRESHOLDS,
    )
    expected = {
        (str(files[row]), "no " * (not truth[row, column]) + LABELS[column])
        for row, column in np.argwhere(said != truth)
    }
    assert {(row["file"], row["label"]) for row in found["errors"]} == expected
    assert all(row["label"] in row["sentence"] for row in found["errors"])
    assert found["accuracy"] == (said == truth).all(1).mean() < 0.95
    assert found["classes"]["no tall"]["accuracy"] == pytest.approx(
        1 - said[~truth[:, 1], 1].mean()
    )


def test_a_multi_label_model_gets_findings(tiny, tmp_path):
    """Boxes are wide, but the table says that they are not."""
    files = write_class_folders(tmp_path, *distinct_shapes(90, seed=4))
    rows = [f"{file},{'wide' if file.parent.name == 'bar' else 'tall'}" for file in files]
    (table := tmp_path / "val.csv").write_text("\n".join(["file,label", *rows]))
    first = audited(tiny.label_concepts, table, tmp_path / "out")["findings"][0]
    assert (first["predicted"], first["labels"]) == ("wide", {"no wide": first["count"]})
    assert {Path(file).parent.name for file in first["files"]} == {"box"}


def test_a_full_page_gives_up_pictures_and_then_rows(tiny, mislabelled, tmp_path, monkeypatch):
    def report(limit):
        monkeypatch.setattr(page, "_MOST_BYTES", limit)
        audited(tiny.concepts, mislabelled[0], tmp_path)
        whole = (tmp_path / "report.html").read_text()
        listed = whole.partition('<ol id="rows">')[2].partition("</ol>")[0]
        assert whole.index("</ol>") < limit + 200
        return whole.index("</ol>"), listed.count("<li"), listed.count("<img")

    size, rows, pictures = report(10**7)
    assert rows == pictures >= 12
    fewer = report(size - 5000)
    assert fewer[2] < fewer[1] == rows
    start = (tmp_path / "report.html").read_text().index('<ol id="rows">')
    assert report(start + 1000)[1:] < (rows, 0)
    assert "audit.json has them all" in (tmp_path / "report.html").read_text()
