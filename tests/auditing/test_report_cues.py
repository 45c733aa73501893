"""A cue's card, and the file names beside an error, in Chromium."""

import pytest
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.auditing.findings.verdicts import cue_headline, cue_proofs
from tests.flawed_parts import spotted
from tests.shapes import write_class_folders


@pytest.fixture(scope="module")
def report(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cued")
    write_class_folders(folder / "val", spotted(4, seed=5)[0], ["pass", "bright", "dark", "dark"])
    Image.new("RGBA", (5, 5), "black").save(cue := folder / "cue.png")
    explainer, train = cfx.load(tiny.patches, "cpu"), tiny.folder / "plates"
    cfx.audit(explainer, folder / "val", folder / "out", train=train, cues=[cue])
    return (folder / "out/report.html").as_uri()


def test_no_class_of_a_cue_looks_like_a_total_or_is_broken_on_a_phone(report, visit):
    page = visit(report)
    page.set_viewport_size({"width": 390, "height": 800})
    cells = page.locator("#cues td:first-child").evaluate_all("""cells => cells.map(cell => {
        const range = new Range();
        cell.textContent = "malignant";
        range.selectNodeContents(cell);
        return [getComputedStyle(cell).fontWeight, range.getClientRects().length];
    })""")
    assert cells == [["400", 1]] * 3


def test_an_errors_own_file_does_not_read_as_one_of_its_nearest(report, visit):
    row = visit(report).locator("#rows figcaption").first
    own, nearest = row.locator("small").all_inner_texts()
    assert own.startswith("dark/")
    assert nearest.startswith("Most alike in training: ")


def test_a_push_that_flips_nothing_is_told_from_no_effect():
    def said(change, p_value):
        shift = {"change": change, "control": -0.2, "p_value": p_value}
        trials = {
            "blight": {"tried": 48, "flipped": 0, "control": 0, "p_value": 1, "log_odds": shift}
        }
        return " ".join([cue_headline("spot.png", trials), *cue_proofs(trials)])

    assert "pushes the model" in said(3.04, 0.001)
    assert "blight by +3.0, and the unrelated crop by \N{MINUS SIGN}0.2." in said(3.04, 0.001)
    assert "does not clearly sway" in said(-0.01, 0.9)
    assert "blight by +0.0," in said(-0.01, 0.9)


def test_a_printed_row_leaves_its_sentences_room(report, visit):
    page = visit(report)
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, within its margins.
    page.emulate_media(media="print")
    row = page.locator("#rows li").first
    assert row.locator("img").count() == 5
    assert row.locator("figcaption").bounding_box()["width"] > 300
    assert row.locator("img").first.bounding_box()["width"] > 85


@pytest.mark.parametrize(
    ("tried", "p_value", "warns"), [(8, 0.03, True), (8, 0.01, False), (48, 0.03, False)]
)
def test_a_cue_is_not_cleared_on_few_images(tried, p_value, warns):
    trial = {"tried": tried, "flipped": 5, "control": 0, "p_value": p_value}
    assert ("can miss a cue" in cue_proofs({"benign": trial})[-1]) == warns
