"""What the report says and shows of one error, for each kind of answer, in Chromium."""

import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import cfx_runtime as cfx
from cfx_runtime.drawing.whole_pictures import ADDED, CHANGED
from tests.auditing.report_pictures import pixels_of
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
        pixels = pixels_of(image)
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
    captions = ["The image", "Edited: called 8", "Red: ink added. Blue: ink removed"]
    expect(page.locator("#rows .pictures small")).to_have_text(captions)
    before, after, key = map(pixels_of, page.locator("#rows img").all())
    ink, redness = (after - before).mean(2), key[..., 0] - key[..., 2]
    assert np.median(redness[ink > 100]) > 50
    assert np.median(redness[ink < -100]) < -50
    assert np.median(abs(redness[abs(ink) < 5])) < 5
    assert found["errors"][0]["sentence"].startswith("Called 9")


def test_patches_say_what_was_erased_or_added_and_only_erasing_shows_a_place(tiny, plates, audited):
    (train := plates[0].parents[2] / "train").symlink_to(tiny.folder / "plates")
    found, page = audited(tiny.patches, plates[0].parents[1])
    assert (found["method"], len(found["errors"])) == ("patch", 3)
    erased, added = row_of(page, plates[0]), row_of(page, plates[2])
    expect(erased).to_contain_text(
        re.compile(r"Labelled pass\. Called bright.* of the picture erased")
    )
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
        ["Average image", "Where the edits are"]
    )


def test_an_average_says_how_many_of_the_errors_behind_its_link_it_has(tiny, tmp_path, audited):
    """The third error needs a patch added, which says nothing of a place."""
    plates = spotted(9, seed=5)[0][[1, 4, 7]]
    write_class_folders(tmp_path / "plates", plates, ["pass", "pass", "dark"])
    page = audited(tiny.patches, tmp_path / "plates")[1]
    expect(page.locator("#places figcaption")).to_contain_text("average of 2 of the 3 images")
    page.locator("#places a").click()
    expect(page.locator("#rows li:visible")).to_have_count(3)


def test_every_confusion_is_shown_or_counted(mnist_bundle, digits, tmp_path, audited):
    labels = [str((digit + shift) % 10) for shift in (1, 2, 3) for digit in range(10)]
    write_class_folders(tmp_path / "digits", np.tile(digits, (3, 1, 1)), labels)
    found, page = audited(mnist_bundle, tmp_path / "digits")
    page.locator("#confusions summary").click()
    expect(page.locator("#confusions a:visible")).to_have_count(len(found["confusions"]))
    expect(page.locator("#confusions")).to_contain_text("20 confusions hold 20 of the 30 errors")


def test_a_long_name_never_breaks_within_a_number(mnist_bundle, digits, tmp_path, audited):
    (file,) = write_class_folders(tmp_path / "digits", digits[[9]], ["8"])
    file.rename(file.with_name("ISIC_0024306_scan20240131_v1.25_exp1num123456.png"))
    name = audited(mnist_bundle, tmp_path / "digits")[1].locator("#rows .file")
    broken_numbers = """(name, width) => {
        name.style.width = `${width}px`;
        const texts = [...name.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE);
        const lines = texts.flatMap((text) => [...text.data].map((_, place) => {
            const range = new Range();
            range.setStart(text, place);
            range.setEnd(text, place + 1);
            return range.getBoundingClientRect().top;
        }));
        const numbers = [...name.textContent.matchAll(/\\d[\\d.]*\\d/g)];
        const broken = numbers.filter((x) => lines[x.index] !== lines[x.index + x[0].length - 1]);
        return [numbers.length, new Set(lines).size > 1, broken.map((x) => x[0])];
    }"""
    for width in range(90, 250, 20):
        assert name.evaluate(broken_numbers, width) == [4, True, []]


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
