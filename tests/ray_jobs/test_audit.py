"""An audit of what `cfx ray` wrote is the audit of the images."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_manifest
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.ray import folder_job
from cfx_runtime.ray.output_file import Job
from tests.flawed_parts import mislabelled_plates, spotted
from tests.server.servers import edited_bundle
from tests.shapes import shapes, write_class_folders


@pytest.fixture
def data(tmp_path):
    images, labels = shapes(90, seed=5)
    labels[:30:3], labels[-1] = "post", "pots"
    write_class_folders(data := tmp_path.resolve() / "data", images, labels)
    shutil.copy(min((data / "box").iterdir()), data / "post" / "copy.png")
    (data / "box" / "bad.png").touch()
    (data / "box" / "scan.dcm").touch()
    return data


def outline(audit):
    errors = {row["file"]: (row["label"], row["predicted"], row["seen"]) for row in audit["errors"]}
    findings = [(each["concept"], {*each["files"]}) for each in audit["findings"]]
    assert errors
    nearest = [row["nearest"] for row in audit["errors"]]
    likeness = nearest, audit["duplicates"], audit["leaked"], audit["labels_to_check"]
    return likeness, audit["classes"], errors, findings, audit["skipped"], audit["places"]


@pytest.mark.parametrize(
    ("name", "method", "labelled"),
    [
        ("concepts", "countex", True),
        ("concepts", "countex", False),
        ("users_model", "edit", True),
        ("patches", "patch", False),
    ],
)
def test_a_job_gives_the_audit_of_its_images(tiny, data, tmp_path, name, method, labelled):
    """An actor's work, done in this process. With labels, findings need no images afterwards."""
    explainer = cfx.load(bundle := getattr(tiny, name), "cpu")
    if name == "patches":
        for folder, label in zip(("bar", "box", "post"), explainer.classes, strict=True):
            (data / folder).rename(data / label)
        shutil.copy(min(tiny.folder.glob("plates/pass/*")), data / "pass" / "leak.png")
    expected = cfx.audit(explainer, data, tmp_path / "local")
    assert expected["duplicates"]
    listing, listed, targets = folder_job._unlabelled(data, None)
    if labelled:
        labelling = Labelling(classes=read_manifest(bundle)[1].label_classes)
        listing, listed, targets = folder_job._labelled(data, labelling)
    arguments = bundle, expected["bundle_id"], listing.source, targets, "cpu", {"method": method}
    table = folder_job._ExplainFiles(*arguments)(listed)
    schema = Job.of(listing, expected["bundle_id"], method, False).noted_in(table.schema)
    pq.write_table(table.cast(schema), job := tmp_path / "job.parquet")
    if labelled and expected["findings"]:
        shutil.rmtree(data)
    assert outline(cfx.audit(explainer, job, tmp_path / "out")) == outline(expected)
    with pytest.raises(ValueError, match="is from the bundle"):
        cfx.audit(cfx.load(tiny.label_concepts), job, tmp_path / "out")
    pq.write_table(table, job)
    with pytest.raises(ValueError, match="not a whole output"):
        cfx.audit(explainer, job, tmp_path / "out")


def test_the_workers_find_each_images_pattern(tiny, tmp_path):
    data, explainer = mislabelled_plates(tmp_path.resolve() / "data")[0], cfx.load(tiny.patches)
    expected = cfx.audit(explainer, data, tmp_path / "local")
    labelling = Labelling(classes=read_manifest(tiny.patches)[1].label_classes)
    listing, listed, targets = folder_job._labelled(data, labelling)
    arguments = tiny.patches, expected["bundle_id"], listing.source, targets, "cpu", {}
    table = folder_job._ExplainFiles(*arguments)(listed)[::-1]
    schema = Job.of(listing, expected["bundle_id"], "patch", False).noted_in(table.schema)
    pq.write_table(table.cast(schema), job := tmp_path / "job.parquet")
    found = cfx.audit(explainer, job, tmp_path / "out")
    assert expected["findings"]
    assert (found["patterns"], found["findings"]) == (expected["patterns"], expected["findings"])
    shutil.rmtree(data)
    found = cfx.audit(explainer, job, tmp_path / "out")
    assert found["patterns"] == [x | {"pasted": None, "erased": None} for x in expected["patterns"]]
    assert any("leave out the files that are not here" in note for note in found["notes"])


def test_a_job_reads_parquet_with_the_flags_of_an_audit(mnist_bundle, digits, tmp_path):
    files = write_class_folders(tmp_path, digits[:4], ["all"] * 4)
    columns = {"image": [x.read_bytes() for x in files], "age": [7] * 4}
    pq.write_table(
        pa.table(columns | {"kind": ["0", "one", "3", None]}), data := tmp_path / "t.parquet"
    )
    explainer, settings = cfx.load(mnist_bundle), {"label_column": "kind", "label_map": {"one": 1}}
    expected = cfx.audit(explainer, data, tmp_path / "local", **settings)
    assert (expected["correct"], expected["images"], len(expected["skipped"])) == (2, 3, 1)
    labelling = Labelling(classes=read_manifest(mnist_bundle)[1].label_classes, **settings)
    listing, listed, targets = folder_job._labelled(data, labelling)
    bundle_id, method = expected["bundle_id"], expected["method"]
    arguments = mnist_bundle, bundle_id, listing.source, targets, "cpu", {"method": method}
    table = folder_job._ExplainFiles(*arguments)(listed)
    schema = Job.of(listing, bundle_id, method, False).noted_in(table.schema)
    pq.write_table(table.cast(schema), job := tmp_path / "job.parquet")
    assert outline(cfx.audit(explainer, job, tmp_path / "out")) == outline(expected)


@pytest.mark.parametrize("layout", ["folders", "column", "folders, stored without splits"])
def test_only_a_jobs_held_out_rows_are_audited(mnist_bundle, digits, tmp_path, layout):
    data, explainer = tmp_path.resolve() / "data", cfx.load(mnist_bundle)
    first, second = ("a", "b") if layout == "column" else ("train", "val")
    trained = write_class_folders(data / first, digits[:3], ["0", "1", "2"])
    held_out = write_class_folders(data / second, digits[:2], ["0", "2"])
    if layout == "column":
        rows = [f"{x},{x.parent.name},{x in trained}" for x in (*trained, *held_out)]
        (data := data / "t.csv").write_text("\n".join(["file,label,is_train", *rows]))
    expected = cfx.audit(explainer, data, tmp_path / "local")
    labelling = Labelling(classes=read_manifest(mnist_bundle)[1].label_classes)
    listing, listed, targets = folder_job._labelled(data, labelling)
    bundle_id, method = expected["bundle_id"], expected["method"]
    arguments = mnist_bundle, bundle_id, listing.source, targets, "cpu", {"method": method}
    table = folder_job._ExplainFiles(*arguments)(listed)
    described = Job.of(listing, bundle_id, method, False)
    if layout.endswith("without splits"):
        table, described = table.drop_columns("split"), replace(described, records_splits=False)
    schema = described.noted_in(table.schema)
    pq.write_table(table.cast(schema), job := tmp_path / "job.parquet")
    for found in (expected, cfx.audit(explainer, job, tmp_path / "out")):
        assert (len(table), found["images"], found["correct"]) == (5, 2, 1)
    if layout == "column":
        groups = cfx.audit(explainer, job, tmp_path / "out", group_by=["label"])["groups"]
        assert {x: y["accuracy"] for x, y in groups["label"].items()} == {"0": 1, "2": 0}


@pytest.mark.parametrize(
    ("method", "advised"),
    [("countex", []), ("patch", ["countex"]), ("adjust", ["countex", "patch"])],
)
def test_what_a_jobs_method_lacks_is_sought_in_its_bundle_first(tiny, tmp_path, method, advised):
    bundle, data = tiny.words_and_patches, tmp_path.resolve() / "data"
    write_class_folders(data, spotted(6, seed=5)[0][[3, 1]], ["dark", "pass"])
    bundle_id, manifest = read_manifest(bundle)
    listing, listed, targets = folder_job._labelled(data, Labelling(classes=manifest.label_classes))
    arguments = bundle, bundle_id, listing.source, targets, "cpu", {"method": method}
    table = folder_job._ExplainFiles(*arguments)(listed)
    schema = Job.of(listing, bundle_id, method, False).noted_in(table.schema)
    pq.write_table(table.cast(schema), job := tmp_path / "job.parquet")
    notes = " ".join(cfx.audit(cfx.load(bundle, "cpu"), job, tmp_path / "out")["not_tested"])
    assert re.findall(r"cfx ray with --method (\w+)", notes) == advised
    assert not re.search("--words|--methods edit", notes)


def test_a_jobs_patches_are_outlined_in_their_place_when_the_model_crops(tiny, tmp_path):
    def crop(manifest):
        manifest["preprocessing"]["resize"] = [40, 46]

    bundle = edited_bundle(tiny.patches, tmp_path / "bundle", crop)
    plates = np.pad(spotted(6, seed=5)[0][[3, 1]], [(0, 0), (8, 8), (8, 8), (0, 0)], "edge")
    write_class_folders(data := tmp_path.resolve() / "data", plates, ["dark", "pass"])
    expected = cfx.audit(explainer := cfx.load(bundle, "cpu"), data, tmp_path / "local")
    labelling = Labelling(classes=read_manifest(bundle)[1].label_classes)
    listing, listed, targets = folder_job._labelled(data, labelling)
    arguments = bundle, expected["bundle_id"], listing.source, targets, "cpu", {}
    table = folder_job._ExplainFiles(*arguments)(listed)
    schema = Job.of(listing, expected["bundle_id"], "patch", False).noted_in(table.schema)
    pq.write_table(table.cast(schema), job := tmp_path / "job.parquet")
    cfx.audit(explainer, job, tmp_path / "out")
    local, of_job = (
        (tmp_path / name / "report.html").read_text().partition('id="rows"')[2]
        for name in ("local", "out")
    )
    assert "Added: called dark" in local
    assert of_job == local
