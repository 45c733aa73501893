"""`--baseline`, as a gate."""

import json
import shutil

import pytest
from PIL import Image

from tests.commands import cfx_command, succeeded
from tests.server.servers import edited_bundle
from tests.shapes import shapes, write_class_folders


def gate(bundle, data, out, baseline):
    run = cfx_command("audit", bundle, data, "--out", out, "--baseline", baseline)
    return run, json.loads((out / "audit.json").read_text())["baseline"]


def test_known_findings_pass_wherever_the_data_lies(tiny, mislabelled, tmp_path):
    succeeded(cfx_command("audit", tiny.concepts, mislabelled[0], "--out", out := tmp_path / "out"))
    shutil.copytree(mislabelled[0], tmp_path / "moved")
    run, compared = gate(tiny.concepts, tmp_path / "moved", tmp_path / "new", out / "audit.json")
    assert "that it wrongly predicts as bar" in run.stdout
    assert (run.exit_code, compared["passed"], compared["same_files"]) == (0, True, True)


@pytest.mark.parametrize("name", ["", "audit.json"])
def test_an_audit_does_not_replace_its_own_baseline(tiny, tmp_path, name):
    write_class_folders(data := tmp_path / "data", *shapes(6))
    succeeded(cfx_command("audit", tiny.concepts, data, "--out", out := tmp_path / "out"))
    run, compared = gate(tiny.concepts, data, out, out / name)
    assert "would replace its baseline" in run.stderr
    assert (run.exit_code != 0, compared) == (True, None)


def test_a_new_finding_and_a_fallen_class_fail_and_the_reverse_passes(tiny, mislabelled, tmp_path):
    shutil.copytree(mislabelled[0], mended := tmp_path / "mended")
    for file in mislabelled[1]:
        Image.fromarray(shapes(3)[0][2]).save(file.replace(str(mislabelled[0]), str(mended)))
    succeeded(cfx_command("audit", tiny.concepts, mended, "--out", tmp_path / "good"))
    run, compared = gate(tiny.concepts, mislabelled[0], tmp_path / "bad", tmp_path / "good")
    assert run.exit_code == 1
    assert [each["predicted"] for each in compared["new_findings"]] == ["bar"]
    assert [each["class"] for each in compared["fallen_classes"]] == ["post"]
    assert "The accuracy of post fell from 100.0% to 76.9%" in run.stdout
    assert "The accuracy of post fell" in (tmp_path / "bad" / "report.html").read_text()
    assert gate(tiny.concepts, mended, tmp_path / "good", tmp_path / "bad")[0].exit_code == 0


def test_a_class_that_the_new_model_lacks_has_fallen(tiny, tmp_path):
    write_class_folders(data := tmp_path / "data", *shapes(30))
    succeeded(cfx_command("audit", tiny.concepts, data, "--out", tmp_path / "old"))
    classes = {"classes": ["bar", "box", "pole"]}
    renamed = edited_bundle(tiny.concepts, tmp_path / "new", lambda x: x.update(classes))
    run, compared = gate(renamed, data, tmp_path / "out", tmp_path / "old")
    assert (run.exit_code, compared["fallen_classes"][0]["class"]) == (1, "post")


@pytest.mark.parametrize("lost", ["*/*[1-9].png", "b*"])
def test_a_gate_fails_where_most_of_the_data_is_lost(tiny, tmp_path, lost):
    write_class_folders(data := tmp_path / "data", *shapes(30))
    succeeded(cfx_command("audit", tiny.concepts, data, "--out", tmp_path / "old"))
    for path in [*data.glob(lost)]:
        shutil.rmtree(path) if path.is_dir() else path.write_bytes(b"")
    run, compared = gate(tiny.concepts, data, tmp_path / "out", tmp_path / "old")
    assert (run.exit_code, compared["too_little_compared"]) == (1, True)
    assert "so this fails against the baseline" in run.stdout
