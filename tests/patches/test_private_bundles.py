"""What a bundle and a build give away of the training data."""

import hashlib
import io
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cfx_export
import cfx_runtime as cfx
from cfx_export.temporary import private_folder
from cfx_runtime.patches.bank import Bank
from cfx_runtime.similarity.index import digests_in
from cfx_training.patches import image_pass
from cfx_training.patches.training import train_patches
from tests.commands import cfx_command
from tests.flawed_parts import SPOTS, source_of, spot_cnn, spotted
from tests.shapes import write_class_folders
from tests.tiny_clip import CONCEPTS

FIXTURES = Path(__file__).parents[1] / "fixtures"
IMAGES, LABELS = spotted(60)
PLATE = {"height": 24, "width": 30, "classes": SPOTS}
PICTURE_MARKS = (b"\x89PNG", b"\xff\xd8\xff\xe0", b"data:image")


def every_byte(bundle):
    """Of its files, and of the members of those that are archives."""
    parts = []
    for file in bundle.iterdir():
        parts += [file.name.encode(), file.read_bytes()]
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                parts += map(archive.read, archive.namelist())
    return b"\n".join(parts)


def found_in(content, texts):
    """NumPy keeps text as UTF-32."""
    codecs = "utf-8", "utf-16-le", "utf-32-le"
    return [text for text in texts if any(text.encode(codec) in content for codec in codecs)]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    data = tmp_path_factory.mktemp("clinic") / "oncology"
    write_class_folders(data, IMAGES, np.array(SPOTS)[LABELS])
    for file in [*data.glob("*/*")]:
        file.rename(file.with_name(f"MRN4000{file.name}"))
    return data


@pytest.mark.parametrize("pictures", [True, False])
def test_no_byte_names_a_file_or_folder_and_pictures_stay_only_if_wanted(
    scans, tiny, tmp_path, pictures
):
    model, words = PLATE | {"factory": spot_cnn()}, {"clip": tiny.clip, "concepts": CONCEPTS}
    cfx_export.build(scans, tmp_path, model, pictures=pictures, words=True, **words)
    content = every_byte(tmp_path)
    folders = [str(x) for x in (scans.parents[1], tiny.folder, FIXTURES.parent, sys.prefix)]
    assert not found_in(content, ["MRN4", "oncology", "clinic", "cfx-build", *folders])
    assert [mark in content for mark in PICTURE_MARKS] == [pictures, False, pictures]
    assert not any(image[0].tobytes() in content for image in IMAGES)
    with np.load(tmp_path / "index.npz") as index:
        assert {*index} == {"centre", "axes", "digests"}
    explainer = cfx.load(tmp_path)
    assert explainer.explain(spotted(2, seed=5)[0][1], "pass").status == "found"
    added = explainer.explain(spotted(2, seed=5)[0][0], "dark")
    assert (added.status == "found") == pictures
    assert {change.source for change in added.changes} <= {None, *map(source_of, IMAGES)}


def test_the_names_of_format_3_reach_neither_an_answer_nor_a_new_bundle(tmp_path):
    run = Path(shutil.copytree(FIXTURES / "v3/patches-run", tmp_path / "run"))
    with np.load(run / "sample.npz") as sample:
        names = [f"MRN4{n:03}.png" for n in range(len(sample["sources"]))]
        np.savez(file := io.BytesIO(), **{**sample, "sources": names})
    (run / "sample.npz").write_bytes(file.getvalue())
    index = json.loads((run / "run.json").read_text())
    index["files"]["sample.npz"] = hashlib.sha256(file.getvalue()).hexdigest()
    (run / "run.json").write_text(json.dumps(index))
    assert found_in(every_byte(run), ["MRN4", "thumbnail"]) == ["MRN4", "thumbnail"]
    cfx_export.export(run, tmp_path / "bundle")
    assert not found_in(every_byte(tmp_path / "bundle"), ["MRN4", "thumbnail"])
    bank = Bank.read((FIXTURES / "v3/patches-bundle/patches.npz").read_bytes())
    assert [*bank.sources] == [source_of(bank.picture(n)) for n in range(len(bank.sources))]


def test_without_pictures_an_audit_cuts_its_crops_from_the_training_images(tiny, tmp_path):
    cfx_export.export(tiny.patches_run, tmp_path / "bundle", pictures=False)
    assert "0 of your training images" in cfx_command("inspect", tmp_path / "bundle").stdout
    images, labels = spotted(45, seed=7)
    write_class_folders(tmp_path / "new", images, np.array(SPOTS)[labels])
    arguments = cfx.load(tmp_path / "bundle"), tmp_path / "new", tmp_path / "out"
    alone = cfx.audit(*arguments)
    assert {each["pasted"] for each in alone["patterns"]} == {None}
    assert any("no pattern was pasted" in note for note in alone["notes"])
    patterns = cfx.audit(*arguments, train=tiny.folder / "plates")["patterns"]
    spots = [each["pasted"] for each in patterns if each["predicted"] != "pass"]
    assert [each["flipped"] > each["control"] for each in spots] == [True, True]


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_sample_is_classified_with_the_rare_class_and_all_get_a_digest(
    tmp_path, monkeypatch, has_labels
):
    for name, value in {"_SAMPLE": 60, "_LARGEST_SAMPLE": 600, "DONORS": 6}.items():
        monkeypatch.setattr(image_pass, name, value)
    counts, real = [], image_pass.Observer.patches
    monkeypatch.setattr(
        image_pass.Observer, "patches", lambda *given: counts.append(len(given[2])) or real(*given)
    )
    images, labels = spotted(900)
    kept = (labels < 2) | (np.arange(900) < 60)
    named = np.array(SPOTS)[labels[kept]] if has_labels else None
    train_patches((images[kept], named), tmp_path, PLATE | {"factory": spot_cnn()})
    assert counts[0] < kept.sum() * 0.6
    assert len(digests_in((tmp_path / "index.npz").read_bytes())) == kept.sum()
    rare = np.bincount(Bank.read((tmp_path / "sample.npz").read_bytes()).uses[:, 0])[2]
    assert rare >= (20 if has_labels else 6)


BUILDER = """
import time
from cfx_export.temporary import private_folder
with private_folder() as folder:
    (folder / "sample.npz").touch()
    print(flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_build_leaves_nothing_past_the_next(tmp_path, monkeypatch, sent):
    def left_after_another_build():
        with private_folder():
            pass
        return [*tmp_path.rglob("*.npz")]

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", BUILDER], stdout=subprocess.PIPE) as build:
        build.stdout.readline()
        while_running = left_after_another_build()
        build.send_signal(sent)
    assert while_running
    assert build.returncode != 0
    assert any(tmp_path.iterdir()) == (sent == signal.SIGKILL)
    assert not left_after_another_build()
