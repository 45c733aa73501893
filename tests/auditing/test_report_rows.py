"""What the report says and shows of one error, for each kind of answer, in Chromium."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import cfx_runtime as cfx
from cfx_runtime.drawing.whole_pictures import ADDED, CHANGED
from tests.flawed_parts import source_of, spotted
from tests.shapes import write_class_folders

PLATES = spotted(6, seed=5)[0]  # Clean, bright and dark, and the same again.


@pytest.fixture
def plates(tmp_path):
    """Two spots to erase, a spot to add, and a plate that is right."""
    labels = ["pass", "pass", "dark", "dark"]
    return write_class_folders(tmp_path / "plates", PLATES[[1, 4, 3, 2]], labels)


def row_of(page, file):
    return page.locator("#rows li", has=page.locator(".file", has_text=file.name))


def outline_colours(row):
    """Of each of the row's pictures."""

    def colours(image):
        jpeg = base64.b64decode(image.get_attribute("src").partition(",")[2])
        pixels = np.asarray(Image.open(io.BytesIO(jpeg)).convert("RGB"), int)
        return [x for x in (CHANGED, ADDED) if (abs(pixels - x).max(2) < 70).sum() > 20]

    return [*map(colours, row.locator("img").all())]


def test_a_digits_row_says_what_it_is_labelled_and_called_and_what_the_edit_does(
    mnist_bundle, digits, tmp_path, audited
):
    write_class_folders(tmp_path / "digits", digits[[9, 1]], ["8", "1"])
    found, page = audited(mnist_bundle, tmp_path / "digits")
    words = (
        r"^Labelled 8\. Called 9 \(.*%\)\. It would be 8 \(.*%\) with \d+% of the picture edited"
    )
    expect(page.locator("#rows figcaption")).to_contain_text(re.compile(words))
    expect(page.locator("#rows .pictures small")).to_have_text(["The image", "Edited: called 8"])
    assert found["errors"][0]["sentence"].startswith("Called 9")


def test_patches_say_what_was_erased_or_added_and_only_erasing_shows_a_place(tiny, plates, audited):
    (train := plates[0].parents[2] / "train").symlink_to(tiny.folder / "plates")
    found, page = audited(tiny.patches, plates[0].parents[1])
    assert (found["method"], len(found["errors"])) == ("patch", 3)
    erased, added = row_of(page, plates[0]), row_of(page, plates[2])
    expect(erased).to_contain_text(re.compile(r"Labelled pass\. Called bright.* 1 place erased\."))
    captions = ["The image", "Erased: called pass", *["Training: bright"] * 3]
    expect(erased.locator(".pictures small")).to_have_text(captions)
    assert outline_colours(erased) == [[], [CHANGED], [], [], []]
    (change,) = cfx.load(tiny.patches, "cpu").explain(plates[2], "dark").changes
    (donor,) = (x for x in train.glob("*/*") if source_of(Image.open(x)) == change.source)
    expect(added).to_contain_text(f"not why it said pass. It comes from train/dark/{donor.name}.")
    captions = ["The image", "Added: called dark", *[re.compile("Training: ")] * 3]
    expect(added.locator(".pictures small")).to_have_text(captions)
    assert outline_colours(added) == [[], [ADDED], [], [], []]
    assert [(x["predicted"], x["count"]) for x in found["places"]] == [("bright", 2)]
    expect(page.locator("#places .pictures small")).to_have_text(
        ["Average image", "Where it changes"]
    )


def test_a_bundle_with_words_and_patches_gives_both(tiny, plates, audited):
    found, page = audited(tiny.words_and_patches, plates[0].parents[1])
    explainer, row = cfx.load(tiny.words_and_patches, "cpu"), row_of(page, plates[0])
    edit, words = (explainer.explain(plates[0], "pass", method=x) for x in ("patch", "countex"))
    _, rest = words.sentence.split(". ", 1)
    expect(row).to_contain_text(f"Labelled pass. {edit.sentence} In words: {rest}")
    expect(row.locator(".pictures small")).to_have_text(["The image", "Erased: called pass"])
    assert found["pairs_tried"] is not None


def test_each_wrong_label_has_its_own_edit(tiny, tmp_path, audited):
    write_class_folders(tmp_path / "plates", PLATES[[1]], ["dark"])
    rows = audited(tiny.label_patches, tmp_path / "plates")[1].locator("#rows li")
    captions = rows.locator(".pictures span:last-child small").all_text_contents()
    assert sorted(captions) == ["Added: called dark", "Erased: called no bright"]
