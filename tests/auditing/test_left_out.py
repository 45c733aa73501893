"""Every picture is counted as used or as skipped, and an accuracy says what it leaves out."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cfx_runtime as cfx
from tests.commands import cfx_command, refusal, succeeded


@pytest.fixture(scope="module")
def explainer(mnist_bundle):
    return cfx.load(mnist_bundle, "cpu", threads=1)


def save(file, picture):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(file, "PNG")
    return file


# Each makes a picture that cannot be used, and has its suffix and its cause.
SPOILED = [
    (Path.touch, ".png", "unreadable"),
    (os.mkfifo, ".png", "unreadable"),
    (lambda file: file.symlink_to("gone"), ".jpg", "unreadable"),
    (lambda file: file.symlink_to(file.name), ".jpg", "unreadable"),
    (Path.touch, ".dcm", "format"),
    (Path.touch, ".nii.gz", "format"),
    (lambda file: file.write_bytes(bytes(128) + b"DICM"), "", "format"),
    (lambda file: Image.new("L", (1, 1)).save(file, "JPEG"), ".dat", "format"),
]


@pytest.mark.parametrize("seed", range(24))
def test_used_plus_skipped_is_every_picture(explainer, digits, tmp_path, seed):
    random, by_table = np.random.default_rng(seed), seed % 2
    root = tmp_path / "data" / ("", "val", "set/test")[seed % 3]
    used, skipped, rows = set(), {}, ["name;class"]
    for number in range(24):
        digit, fate = number % 3, random.integers(8) if number > 7 else None
        folder = root / random.choice(["", f"part{number % 2}"] if by_table else [str(digit)])
        file, label = save(folder / f"{number}_.png", digits[digit]), digit
        if fate in (0, 1, 2):
            file.unlink()
            spoil, suffix, cause = SPOILED[random.integers(len(SPOILED))]
            spoil(file := folder / f"{number}_{suffix}")
            skipped[file] = "unreadable" if by_table and cause == "format" else cause
            if by_table and suffix == ".dat":  # A table vouches for it.
                used.add(file), skipped.pop(file)
        elif fate == 3:
            file = file if by_table else file.rename(root / file.name)
            skipped[file], label = "no_label" if by_table else "no_class_folder", ""
        elif fate == 4:
            file = file if by_table else file.rename(save(root / "x" / file.name, digits[0]))
            skipped[file], label = "unknown_label", "x"
        elif fate == 5 and by_table:
            skipped[file] = "no_row"
            continue
        else:
            used.add(file)
            if fate == 6:
                save(folder / "masks" / file.name, digits[0])
                (folder / f"{number}.txt").touch()
        rows.append(f"{file.relative_to(root)};{label}")
    if by_table:
        (root / "metadata.csv").write_text("\n".join(rows))
    found = cfx.audit(explainer, tmp_path / "data", tmp_path / "out")
    assert {Path(x) for group in found["files"] for x in group["files"]} == used
    assert {Path(x["file"]): x["cause"] for x in found["skipped"]} == skipped
    assert (found["images"], found["images"] + len(found["skipped"])) == (len(used), 24)
    assert bool(found["accuracy_leaves_out"]) == (
        len(skipped) > 2 or "unknown_label" in skipped.values()
    )


@pytest.mark.parametrize("lost", ["a dead link", "DICOM", "damaged files", "another label"])
def test_an_accuracy_names_a_lost_class_wherever_it_is_shown(mnist_bundle, digits, tmp_path, lost):
    for number in range(20):
        save((data := tmp_path / "data") / "1" / f"{number}.png", digits[1])
    name = "crack" if lost == "another label" else "2"
    if lost == "a dead link":
        (data / name).symlink_to("gone")
    else:
        file = save(data / name / ("x.dcm" if lost == "DICOM" else "x.png"), digits[2])
        if lost == "damaged files":
            file.write_text("junk")
    command = "audit", mnist_bundle, data, "--out", (out := tmp_path / "out")
    succeeded(cfx_command(*command, "--leave-out", name))
    cause = json.loads((out / "audit.json").read_text())["skipped"][0]["cause"]
    assert cfx_command(*command, "--leave-out", "no_row", "--leave-out", "7").exit_code == 1
    run = cfx_command(*command)
    assert (run.exit_code, f"it skips all of {name}" in run.stdout) == (1, True)
    assert f"it skips all of {name}" in (out / "report.html").read_text()
    if cause != "left_out":
        succeeded(cfx_command(*command, "--leave-out", cause))
    summary = run.stdout.splitlines()[0]
    assert summary.startswith("The model gets 0 of 20 images wrong")
    assert f"which leaves out all of {name}. Another 1 file could not be used: 1 " in summary
    assert summary in (out / "report.html").read_text()
    gate = "--out", tmp_path / "new", "--baseline", out / "audit.json"
    again = cfx_command("audit", mnist_bundle, data, *gate)
    assert f"whose accuracy was 100.0%, which leaves out all of {name}" in again.stdout


@pytest.mark.parametrize(("spoiled", "fails"), [(2, False), (3, True)])
def test_over_a_tenth_skipped_fails_unless_its_cause_is_named(
    explainer, digits, tmp_path, spoiled, fails
):
    files = [save(tmp_path / f"data/1/{n}.png", digits[1]) for n in range(20)]
    for file in files[:spoiled]:
        file.write_text("junk")
    arguments = explainer, tmp_path / "data", tmp_path / "out"
    assert bool(cfx.audit(*arguments)["too_much_left_out"]) == fails
    assert cfx.audit(*arguments, leave_out=["unreadable"])["too_much_left_out"] is None
    with pytest.raises(TypeError, match="a list of labels or causes"):
        cfx.audit(*arguments, leave_out="unreadable")


def test_a_class_that_a_table_forgets_fails(explainer, digits, tmp_path):
    files = [save(tmp_path / f"data/1/{n}.png", digits[1]) for n in range(20)]
    save(tmp_path / "data/2/a.png", digits[2])
    rows = "".join(f"1/{file.name},1\n" for file in files)
    (tmp_path / "data/metadata.csv").write_text(f"file,label\n{rows}")
    found = cfx.audit(explainer, tmp_path / "data", tmp_path / "out")
    assert "skips all of 2" in found["too_much_left_out"]


def test_kinds_of_defect_count_once_they_are_mapped(mnist_bundle, digits, tmp_path):
    for name, digit in {"train/0": 0, "test/0": 0, "test/crack": 1, "test/stain": 0}.items():
        save(tmp_path / "parts" / name / "a.png", digits[digit])
    save(tmp_path / "parts/ground_truth/crack/a_mask.png", digits[0])
    command = "audit", mnist_bundle, tmp_path / "parts", "--out", tmp_path / "out"
    assert "stain (1); to count their images, give --map" in cfx_command(*command).stderr
    succeeded(cfx_command(*command, "--map", "crack=1", "--map", "Stain=1"))
    found = json.loads((tmp_path / "out" / "audit.json").read_text())
    assert (found["images"], found["correct"], found["accuracy_leaves_out"]) == (3, 2, None)


def test_tables_notes_and_masks_are_named_once_and_not_skipped(explainer, digits, tmp_path):
    for name in ("1/a.png", "1/masks/a.png", "2/b.png", "2/b_mask.png"):
        save((data := tmp_path / "data") / name, digits[int(name[0])])
    (data / "README.md").touch()
    found = cfx.audit(explainer, data, tmp_path / "out")
    (named,) = [text for text in found["notes"] if "README.md" in text]
    assert "masks such as 1/masks/a.png (2)" in named
    assert (found["images"], found["skipped"]) == (2, [])


@pytest.mark.parametrize("place", ["bundle", "data", "--out", "--baseline", "--labels"])
def test_a_loop_of_links_is_one_line(mnist_bundle, digits, tmp_path, place):
    save(tmp_path / "data/1/a.png", digits[1])
    (loop := tmp_path / "loop").symlink_to("loop")
    given = {"bundle": mnist_bundle, "data": tmp_path / "data", "--out": tmp_path / "out"}
    given[place] = loop
    arguments = [given.pop("bundle"), given.pop("data"), *(x for y in given.items() for x in y)]
    assert "loop of symbolic links" in refusal(cfx_command("audit", *arguments))
