import json
import pickle
import shutil
import tempfile

import pytest

import cfx_runtime as cfx
from cfx_runtime.bundle import mapped_weights
from cfx_runtime.bundle.declarations import Output
from cfx_runtime.explainer import engine_of
from tests.server.servers import COUNTEX_BUNDLE, edited_bundle


@pytest.fixture
def copy(mnist_bundle, tmp_path):
    return shutil.copytree(mnist_bundle, tmp_path / "bundle")


def test_every_missing_or_altered_file_is_named(copy):
    for file in sorted(set(copy.iterdir()) - {copy / "manifest.json"}):
        content = file.read_bytes()
        file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(cfx.Error, match=f"{file.name} .* was altered"):
            cfx.load(copy)
        file.unlink()
        with pytest.raises(FileNotFoundError, match=f"{file.name} is missing"):
            cfx.load(copy)
        file.write_bytes(content)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=99, novelty=1), "format version 99.*upgrade"),
        (lambda m: m.pop("format_version"), "damaged"),
        (lambda m: m.pop("classes"), "lacks 'classes'"),
        (lambda m: m.update(classes=7), "manifest.classes should be a list"),
        (lambda m: m["files"].update({"../secret": ""}), "leads outside"),
        (lambda m: m["files"].update({"/etc/hostname": ""}), "leads outside"),
        (lambda m: m.update(predict=["../predict.onnx"]), "outside the bundle"),
        (lambda m: m["files"].pop("weights.bin"), "weights.bin"),
        (lambda m: m["classes"].pop(), "altered.*classes"),
        (lambda m: m["preprocessing"].update(height=32), "altered.*input size"),
        (lambda m: m.pop("reference"), "altered"),
        (lambda m: m.update(default_method="other"), "other"),
        (lambda m: m["methods"]["clarity"]["outputs"].pop("score"), "score"),
        (lambda m: m["methods"]["clarity"]["options"].pop("radius"), "radius"),
        (lambda m: m["methods"]["clarity"]["options"]["radius"].update(type="text"), "one of"),
        (lambda m: m["methods"]["clarity"]["outputs"]["score"].update(column=99), "contradicts"),
        (lambda m: m["methods"]["clarity"]["outputs"]["score"].update(tensor="x"), "contradicts"),
        (lambda m: m["methods"]["clarity"].update(answer="concepts"), "contradicts"),
        (lambda m: m.update(format_version=1, methods=[]), "damaged"),
    ],
)
def test_a_bad_manifest_is_refused(copy, edit, message):
    manifest = json.loads((copy / "manifest.json").read_text())
    edit(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(cfx.Error, match=message):
        cfx.load(copy)


def test_a_bad_manifest_of_format_1_is_refused_alike(tmp_path):
    damaged = edited_bundle(COUNTEX_BUNDLE, tmp_path / "bundle", lambda m: m.pop("classes"))
    with pytest.raises(cfx.Error, match="lacks 'classes'"):
        cfx.load(damaged)


def test_a_link_out_of_the_bundle_is_refused(copy):
    (copy / "weights.bin").symlink_to((copy / "weights.bin").rename(copy.parent / "elsewhere"))
    with pytest.raises(cfx.Error, match="leads outside"):
        cfx.load(copy)


def test_a_loaded_explainer_ignores_a_later_export(copy, shapes_bundle, digits):
    explainer = cfx.load(copy)
    shutil.rmtree(copy)
    shutil.copytree(shapes_bundle, copy)
    assert explainer.explain(digits[3], 8, step_rule="adam").status == "found"


@pytest.mark.parametrize("has_room", [True, False])
def test_large_weights_leave_memory_and_survive_their_file(copy, digits, monkeypatch, has_room):
    expected = cfx.load(copy).explain(digits[3], 8).image
    (folder := copy.parent / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder if has_room else folder / "absent"))
    monkeypatch.setattr(mapped_weights, "_LEAST_BYTES", 1)
    explainer = cfx.load(copy)
    explainer.predict(digits)
    (copy / "weights.bin").write_bytes(b"overwritten in place")
    for each in (explainer, pickle.loads(pickle.dumps(explainer))):
        assert isinstance(engine_of(each).bundle.files["weights.bin"], bytes) != has_room
        assert (each.explain(digits[3], 8).image == expected).all()
    assert not any(folder.iterdir())


def test_the_shipped_bundle_is_small(mnist_bundle):
    assert sum(file.stat().st_size for file in mnist_bundle.iterdir()) < 5_000_000


@pytest.mark.parametrize(
    ("value", "limit", "text"),
    [
        (1.62, 1, "1.6 > 1"),
        (1.04, 1, "1.04 > 1"),
        (123, 1, "120 > 1"),
        (0.0204, 0.02, "0.0204 > 0.02"),
    ],
)
def test_a_warnings_value_reads_as_past_its_limit(value, limit, text):
    assert Output("number", "", limit=limit, warning="{value} > {limit}").warns(value) == text
