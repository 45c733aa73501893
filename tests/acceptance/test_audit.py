"""An audit finds a cue that was planted in real photographs, with ResNet18.

`CUES_CLIP` names another CLIP than the default one.
"""

import os
import subprocess

import numpy as np
import pytest

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.cases import read_cases
from cfx_runtime.auditing.collecting.observing import observe
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.findings.words import find
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.datasets.labels import Labelling
from tests import planted_cues as cues
from tests.server.servers import CFX
from tests.shapes import shapes, write_class_folders

# Each cue's class, and the concept of the library that names it.
CUES = {
    cues.fence: ("cow", "a fence"),
    cues.red_disc: ("wolf", "red"),
    cues.watermark: ("horse", "a watermark"),
    cues.border: ("deer", "a border"),
    cues.ruler: ("rabbit", "a ruler"),
    cues.blur: ("sheep", "blur"),
    cues.snowflakes: ("collie", "snow"),
}


@pytest.fixture(scope="module", params=CUES, ids=lambda cue: cue.__name__)
def planted(request, data_folder, tmp_path_factory):
    folder, (label, concept) = tmp_path_factory.mktemp("cue"), CUES[request.param]
    marked = cues.plant(request.param, label, data_folder / "animals", folder)
    cfx_training.train_countex(
        folder,
        folder / "run",
        "timm:resnet18.a1_in1k",
        clip=os.environ.get("CUES_CLIP"),
        fit_head=True,
        features=data_folder / "features",
    )
    cfx_export.export(folder / "run", folder / "bundle")
    return folder, label, concept, marked


def test_the_cue_and_its_class_are_among_the_first_three_findings(planted):
    folder, label, concept, marked = planted
    found = cfx.audit(cfx.load(folder / "bundle", "cpu"), folder / "audited", folder / "audit")
    pulled = {row["file"] for row in found["errors"] if row["predicted"] == label}
    print(f"{len(pulled & marked)} with the cue and {len(pulled - marked)} without are {label}")
    for each in found["findings"]:
        print(each["sentence"], each["other_names"], len({*each["files"]} & marked))
    assert len(pulled & marked) >= max(8, 4 * len(pulled - marked)), "the cue was not learned"
    (finding,) = [
        x for x in found["findings"][:3] if (x["concept"], x["predicted"]) == (concept, label)
    ]
    assert len({*finding["files"]} & marked) >= 0.9 * finding["count"]


def test_shuffled_concept_scores_give_no_finding(planted):
    bundle = read_bundle(planted[0] / "bundle")
    manifest = bundle.manifest
    cases = read_cases(planted[0] / "audited", Labelling(classes=manifest.label_classes))
    images = [*observe(AuditedModel(cfx.load(planted[0] / "bundle", "cpu")), cases)]

    tally = Tally(manifest, manifest.methods["countex"], cases.folder)
    for image in images:
        tally.add(image)
    counts, entries = (
        np.array(tally.indicator_counts),
        np.array([tally.indicators, tally.strengths]),
    )
    rows = np.split(entries, counts.cumsum()[:-1], axis=1)

    def findings(order):
        indicators, tally.strengths = np.hstack([rows[x] for x in order])
        tally.indicators, tally.indicator_counts = indicators.astype(int), counts[order]
        return find(tally, bundle.prevalence)[0]

    assert findings(np.arange(len(images)))
    labels, anywhere, in_class = [image.truth[0] for image in images], 0, 0
    assert labels == sorted(labels)
    for random in map(np.random.default_rng, range(500)):
        anywhere += bool(findings(random.permutation(len(images))))
        in_class += bool(findings(np.lexsort([random.random(len(images)), labels])))
    print(
        f"of 500 trials, {anywhere} shuffled anywhere and {in_class} within classes had a finding"
    )
    assert anywhere + in_class <= 20


def test_a_ray_job_on_a_table_gives_the_same_audit(tiny, tmp_path):
    images, labels = shapes(90, seed=5)
    labels[:30:3] = "post"
    files = write_class_folders(tmp_path / "images", images, labels)
    rows = [f"{file.relative_to(tmp_path)},{file.parent.name}" for file in files]
    (table := tmp_path / "val.csv").write_text("\n".join(["file,label", *rows]))
    flags = ["--target-from-labels", "--out", tmp_path / "job", "--device", "cpu", "--actors", "1"]
    home = os.environ | {"HOME": str(tmp_path)}
    subprocess.run([CFX, "ray", tiny.concepts, table, *flags], check=True, env=home)
    explainer = cfx.load(tiny.concepts, "cpu")
    local = cfx.audit(explainer, table, tmp_path / "local")
    found = cfx.audit(explainer, tmp_path / "job", tmp_path / "out", tmp_path / "local")
    assert found["baseline"]["passed"]
    assert found["classes"] == local["classes"]
    assert {*found["findings"][0]["files"]} == {*local["findings"][0]["files"]}
