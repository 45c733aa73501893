"""`--group-by`."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import cfx_runtime as cfx
from tests.commands import cfx_command, succeeded
from tests.flawed_parts import SPOTS, spotted
from tests.shapes import write_class_folders


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """At the site "old", the 10 plates with a bright spot are labelled pass. One has no site."""
    folder = tmp_path_factory.mktemp("sites")
    images, labels = spotted(60, seed=5)
    sites = np.where((np.arange(60) < 30) & (labels > 0), "old", "new, east")
    sites[59] = ""
    labels[(sites == "old") & (labels == 1)] = 0
    files = write_class_folders(folder, images, np.array(SPOTS)[labels])
    rows = [f'{x},{x.parent.name},"{site}"' for x, site in zip(files, sites, strict=True)]
    (folder / "val.csv").write_text("\n".join(["file,label,Site", *rows]))
    return folder / "val.csv"


def test_each_value_has_its_accuracy_and_a_gap_is_told(tiny, table, tmp_path):
    run = cfx_command("audit", tiny.patches, table, "--group-by", "site", "--out", tmp_path)
    sentence = 'Where Site is "old", the model gets 0 of 10 images of pass right, against 20 of 20'
    assert sentence in succeeded(run).stdout
    found = json.loads((tmp_path / "audit.json").read_text())
    sites = found["groups"]["Site"]
    counts = {name: (x["correct"], x["images"]) for name, x in sites.items()}
    assert counts == {"": (1, 1), "new, east": (39, 39), "old": (10, 20)}
    assert sites["old"]["interval"] == pytest.approx([0.299, 0.701], abs=1e-3)
    assert {x: y["accuracy"] for x, y in sites["old"]["classes"].items()} == {"pass": 0, "dark": 1}
    assert len(found["group_gaps"]) == 1


def test_the_report_opens_with_the_gap_and_lists_the_weakest_group_first(
    tiny, table, tmp_path, visit
):
    found = cfx.audit(cfx.load(tiny.patches, "cpu"), table, tmp_path, group_by=["site"])
    page = visit((tmp_path / "report.html").as_uri())
    expect(page.locator("header")).to_contain_text(found["group_gaps"][0]["sentence"])
    expect(page.locator("#not-tested")).not_to_contain_text("--group-by")
    expect(page.locator("#groups tbody th")).to_have_text(["old", "(no value)", "new, east"])
    counts = page.locator("#groups tbody").first.locator("td:nth-child(2)")
    expect(counts).to_have_text(["10 of 20", "0 of 10", "10 of 10"])


def test_a_column_that_is_not_there_is_refused(tiny, table, tmp_path):
    explainer = cfx.load(tiny.patches, "cpu")
    with pytest.raises(ValueError, match="no column 'camera', only file, label, Site"):
        cfx.audit(explainer, table, tmp_path / "out", group_by=["camera"])
    write_class_folders(tmp_path / "val", spotted(3)[0], SPOTS)
    with pytest.raises(ValueError, match="needs a table"):
        cfx.audit(explainer, tmp_path / "val", tmp_path / "out", group_by=["site"])
    with pytest.raises(TypeError, match="a list of columns"):
        cfx.audit(explainer, table, tmp_path / "out", group_by="site")
