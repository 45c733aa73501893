"""Labels of class folders and tables, as targets."""

import json

import pytest
from PIL import Image

from cfx_runtime.datasets.labels import Classes
from cfx_runtime.datasets.layouts import list_splits
from tests.commands import cfx_command, refusal, succeeded


@pytest.fixture
def folder(tmp_path, digits):
    for name, digit in (("3/right.png", 3), ("8/wrong.png", 3), ("9/right.png", 9)):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        Image.fromarray(digits[digit]).save(tmp_path / "in" / name)
    return tmp_path / "in"


def explained(bundle, *arguments):
    run = cfx_command("explain", bundle, *arguments, "--target-from-labels", "--json")
    return run.exit_code, [*map(json.loads, run.stdout.splitlines())]


def test_folders_tables_and_single_files_give_the_same_targets(mnist_bundle, folder):
    table = folder / "labels.csv"
    table.write_text("Digits\nLabel;File\n3;3/right.png\n\n8.0;8\\wrong.png\n9;9/right.png\n")
    for inputs in ([folder], [table], [folder / "3", folder / "8/wrong.png", folder / "9"]):
        code, lines = explained(mnist_bundle, *inputs)
        assert code == 0
        assert [line["target"] for line in lines] == ["3", "8", "9"]
        assert [line["status"] for line in lines] == ["already_target", "found", "already_target"]


def test_a_path_that_climbs_has_its_folders_label(mnist_bundle, folder, monkeypatch):
    (below := folder / "8" / "below").mkdir()
    monkeypatch.chdir(below)
    assert explained(mnist_bundle, "../wrong.png")[1][0]["target"] == "8"


def test_answers_are_not_written_into_an_audit(mnist_bundle, folder, tmp_path):
    succeeded(cfx_command("audit", mnist_bundle, folder, "--out", out := tmp_path / "out"))
    run = cfx_command("explain", mnist_bundle, folder, "--out", out)
    assert "already holds something else" in refusal(run)


def test_a_file_with_two_rows_counts_once_or_is_uncertain(mnist_bundle, folder, tmp_path):
    rows = "file,label\n3/right.png,3\n3/right.png,8\n9/right.png,9\n9/right.png,9\n"
    (table := folder / "labels.csv").write_text(rows)
    run = cfx_command("audit", mnist_bundle, table, "--out", tmp_path / "out")
    found = json.loads((tmp_path / "out/audit.json").read_text())
    assert (run.exit_code, found["images"]) == (1, 1)
    assert [x["cause"] for x in found["skipped"]] == ["uncertain"]


def test_a_table_with_unclear_columns_is_not_labelled_by_its_folders(mnist_bundle, folder):
    (table := folder / "t.csv").write_text("file,camera\n3/right.png,0\n9/right.png,1\n")
    run = cfx_command("explain", mnist_bundle, table, "--target-from-labels")
    assert "file, camera. Name one with --label-column" in refusal(run)


def test_the_index_that_is_out_of_range_is_named():
    assert "0 to 1, and one is '-1'" in str(Classes(["cat", "dog"]).indices(["0", "-1"])["0"])


def test_the_figure_holds_only_the_errors(mnist_bundle, folder, tmp_path):
    explained(mnist_bundle, folder, "--out", out := tmp_path / "out")
    alone = ("--target", 8, "--out", tmp_path / "alone")
    succeeded(cfx_command("explain", mnist_bundle, folder / "8", *alone))
    assert {file.name for file in out.glob("*.png")} == {"figure.png", "wrong-to-8.png"}
    assert (out / "figure.png").read_bytes() == (tmp_path / "alone/figure.png").read_bytes()


def test_a_label_that_is_no_class_fails_its_own_files(mnist_bundle, folder):
    (folder / "9").rename(folder / "9s")
    code, lines = explained(mnist_bundle, folder)
    assert (code, [line.get("target") for line in lines]) == (1, ["3", "8", None])
    assert lines[2]["error"] == "the bundle has no class '9s'; the nearest is '9'"
    run = cfx_command("explain", mnist_bundle, folder / "9s", "--target-from-labels")
    assert "no label names a class" in refusal(run)


def test_images_beside_the_class_folders_are_not_left_out_silently(mnist_bundle, folder):
    (folder / "loose.png").write_bytes((folder / "3/right.png").read_bytes())
    run = succeeded(cfx_command("explain", mnist_bundle, folder, "--target-from-labels"))
    assert f"left out: 1, such as {folder / 'loose.png'}" in run.stderr


@pytest.mark.parametrize("name", ["a.png", "a.npz", "a.XLSX"])
def test_a_file_that_is_no_table_is_not_blamed_on_its_encoding(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x89\0")
    with pytest.raises(ValueError, match="is no CSV"):
        list_splits(tmp_path / name)


def test_a_target_and_labels_are_not_both_taken(mnist_bundle, folder):
    run = cfx_command("explain", mnist_bundle, folder, "--target-from-labels", "--target", 1)
    assert run.exit_code == 2
    assert "not both" in run.stderr


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["Cat", "sea  lion"], ["sea lion", "cat"], [1, 0]),
        (["cat.", "\uff44og"], ["dog", "cat"], [1, 0]),
        (["a", "A"], ["A", "a"], [1, 0]),
        (["1", "0"], ["cat", "dog"], [1, 0]),
        (["1", "2"], ["cat", "dog"], [None, None]),
        (["0", "1"], ["1", "2"], [None, None]),
        (["0", "1"], ["4", "6", "8"], [None, None]),
        (["1", "2", "9"], ["1", "2"], [0, 1, None]),
        (["1.0", "0.5", "2"], ["0.5", "1.0", "2.0"], [1, 0, 2]),
        (["001", "000"], ["cat", "dog"], [1, 0]),
        (["07", "sea_lion"], ["sea lion", "7"], [1, 0]),
        (["crane", "cat"], ["crane", "crane", "cat"], [None, 2]),
    ],
)
def test_labels_are_names_or_else_all_are_indices(labels, classes, expected):
    found = Classes(classes).indices(labels).values()
    assert [index if isinstance(index, int) else None for index in found] == expected
