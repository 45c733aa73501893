"""The report, in Chromium."""

import csv
import io
import re
import shutil
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

import cfx_runtime as cfx
from tests.server.servers import edited_bundle
from tests.shapes import write_class_folders

MARKUP = """<img src=x onerror='document.title=1'>"&amp;"""
BAR, BOX, POST = (name + MARKUP for name in ("bar", "box", "post"))
JARGON = "method countex|corrected p|error rate|rest on|called so|windows? turn|its control|mends"
CAUTION = f"the words cannot be trusted; {MARKUP}"


@pytest.fixture(scope="module")
def report(tiny, mislabelled, tmp_path_factory):
    """Every name has markup in it, and the page lies alone in its folder."""

    def rename(manifest):
        manifest["classes"] = [name + MARKUP for name in manifest["classes"]]
        concepts = manifest["methods"]["countex"]["concepts"]
        concepts[:] = [f"{name}</script></select>{MARKUP}" for name in concepts]
        manifest["methods"]["countex"] |= {"cautions": [CAUTION], "caution_codes": ["other"]}

    folder = tmp_path_factory.mktemp("report")
    data = folder / f"val{MARKUP}"
    for file in mislabelled[0].glob("*/*"):
        (place := data / (file.parent.name + MARKUP)).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, place / f"{MARKUP}{'long' * 30}{file.name}")
    shutil.copy(mislabelled[0] / "post" / "002.png", data / f"box{MARKUP}" / "caf\udce9.png")
    (place / f"bad{MARKUP}.png").touch()
    explainer = cfx.load(edited_bundle(tiny.concepts, folder / "shapes-model", rename), "cpu")
    found = cfx.audit(explainer, data, folder / "out")
    return found, (folder / "out" / "report.html").rename(folder / "sent.html").as_uri()


@pytest.fixture
def page(visit, report):
    return visit(report[1])


def listed_files(page):
    return page.locator("#rows li:visible .file").all_text_contents()


def files_of(found, **wanted):
    rows = [row for row in found["errors"] if row.items() >= wanted.items()]
    assert rows
    return [row["file"].removeprefix(f"{found['folder']}/") for row in rows]


def test_it_has_its_parts_in_order_and_names_stay_text(page, report):
    found = report[0]
    titles = ["Findings", "Accuracy by class", "Labels to check", "Files left out", "Every error"]
    expect(page.locator("main h2")).to_contain_text(titles)
    expect(page.locator("nav a")).to_have_text(page.locator("main h2").all_text_contents())
    assert MARKUP in page.title()
    rows = [f"Labelled {x['label']}. Called {x['predicted']} (" for x in found["errors"]]
    expect(page.locator("#rows li")).to_contain_text(rows)
    expect(page.locator("#skipped li")).to_contain_text(f"bad{MARKUP}.png")
    expect(page.locator("img:not([src^='data:'])")).to_have_count(0)
    assert page.evaluate(
        "Promise.all([...document.images].map((x) => (x.loading = '', x.decode())))"
    )


def test_it_names_the_model_and_the_date_and_leaves_no_jargon_unexplained(page, report):
    expect(page.locator("h1")).to_have_text(f"Audit of shapes-model on val{MARKUP}")
    made = datetime.fromisoformat(page.locator("time").get_attribute("datetime"))
    assert abs(datetime.now().astimezone() - made) < timedelta(hours=1)
    expect(page.locator("time")).to_contain_text(f"{made.day} {made:%B %Y}")
    expect(page.locator("#about")).to_contain_text(report[0]["bundle_id"])
    text = page.locator("body").inner_text()
    assert re.search(r"bundle[^.]*a bundle is a folder", text).start() == text.index("bundle")
    assert not re.search(JARGON, text, re.IGNORECASE)
    assert "Chance alone would give" in text


def test_the_bundles_warning_stands_at_the_top_and_above_the_findings(page):
    for part in ("header", "#findings"):
        expect(page.locator(f"{part} .warning")).to_have_text([f"Warning: {CAUTION}."])
    expect(page.get_by_text("cannot be trusted")).to_have_count(2)


def test_each_accuracy_says_what_it_leaves_out_if_that_is_much(
    page, mnist_bundle, digits, tmp_path, audited
):
    expect(page.locator(".summary")).to_contain_text(re.compile("of 121 images.* 1 file"))
    expect(page.get_by_text(re.compile("leaves? out"))).to_have_count(0)
    write_class_folders(tmp_path / "digits", digits, [*"012xxxxxxx"])
    page = audited(mnist_bundle, tmp_path / "digits")[1]
    expect(page.locator(".summary")).to_contain_text(re.compile("of 3 images.* 7 files"))
    for part in (".summary", "#accuracy"):
        expect(page.locator(part)).to_contain_text("out 70% of the pictures, including all of x")
    page.locator("#skipped summary").click()
    expect(page.locator("#skipped li:visible")).to_contain_text([f"x/00{n}" for n in range(3, 10)])
    expect(page.locator("#errors p")).to_have_text(["None."])


def test_the_saved_list_has_every_label_to_check_and_no_formula(
    tiny, mislabelled, tmp_path, audited
):
    classes = {"bar": "=1+1", "box": "box", "post": '@pöst, "x";-2'}
    with (table := tmp_path / "labels.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file", "label"])
        for number, source in enumerate(sorted(mislabelled[0].glob("*/*"))):
            name = shutil.copy(source, tmp_path / f"{'+-=@'[number % 4]}{source.name}").name
            rows.writerow([name, classes[source.parent.name]])
    renamed = {"classes": [*classes.values()]}
    bundle = edited_bundle(tiny.concepts, tmp_path / "bundle", lambda x: x.update(renamed))
    found, page = audited(bundle, table)
    with page.expect_download() as saving:
        page.locator("#labels").get_by_text("Save the list").click()
    assert saving.value.suggested_filename == "labels-to-check.csv"
    text = Path(saving.value.path()).read_bytes().decode()
    assert text[0] == "\ufeff"  # Without it, Excel takes UTF-8 for the local code page.
    saved = [*csv.DictReader(io.StringIO(text[1:]))]
    assert len(saved) == page.locator("#suspects figure").count() > 0
    assert [[x[key].replace("'", "") for key in ("file", "label", "predicted")] for x in saved] == [
        [Path(x["file"]).name, x["label"], x["predicted"]] for x in found["labels_to_check"]
    ]
    reasons = [x["reason"] for x in found["labels_to_check"]]
    assert [x["reason"].replace("'", "") for x in saved] == reasons
    expect(page.locator("#suspects figcaption")).to_contain_text(reasons)
    for separator in ",;":
        cells = [x for row in csv.reader(io.StringIO(text[1:]), delimiter=separator) for x in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]


def test_labels_past_the_first_rows_unfold(page, report):
    figures = page.locator("#suspects figure:visible")
    assert figures.count() < len(report[0]["labels_to_check"])
    page.locator("#suspects summary").click()
    expect(figures).to_have_count(len(report[0]["labels_to_check"]))


@pytest.mark.parametrize("part", [".finding", "#labels", "#rows"])
def test_a_click_or_a_key_enlarges_a_picture(page, part):
    small, large = page.locator(f"{part} img").first, page.locator("dialog img").first
    small.click()
    assert large.get_attribute("src") == small.get_attribute("src")
    assert large.bounding_box()["width"] > 2 * small.bounding_box()["width"]
    page.get_by_role("button", name="Close").click()
    expect(large).to_be_hidden()
    page.wait_for_function("() => !history.state")
    page.locator(f"{part} .pictures").first.press("Enter")
    expect(large).to_be_visible()
    page.keyboard.press("Escape")
    expect(large).to_be_hidden()


def test_every_picture_has_alt_text_and_a_map_follows_its_untouched_image(page, report):
    assert all(page.evaluate("[...document.images].map((x) => x.alt)"))
    concept = report[0]["findings"][0]["concept"]
    figure = page.locator(".finding figure").first
    name = figure.locator(".file").text_content()
    image, lit = figure.locator("img").all()
    assert image.get_attribute("alt") == f"The image: {name}"
    assert lit.get_attribute("alt") == f'Map of "{concept}": {name}'
    in_the_list = page.locator("#rows li", has_text=name).locator("img").first
    assert (
        in_the_list.get_attribute("src") == image.get_attribute("src") != lit.get_attribute("src")
    )


def test_a_class_a_confusion_and_a_finding_each_list_their_errors(page, report):
    for text, wanted in {
        POST: {"label": POST},
        f"Labelled {BOX}, predicted as {POST}": {"label": BOX, "predicted": POST},
        f"List its {report[0]['findings'][0]['count']} errors": {"finding": 1},
    }.items():
        page.locator("main").get_by_role("link", name=text, exact=True).click()
        assert listed_files(page) == files_of(report[0], **wanted)
        expect(page.locator("#rows li:visible").first).to_be_in_viewport()


def test_a_findings_table_adds_up_and_says_what_it_counts(page, report):
    found, card = report[0], page.locator(".finding").first
    expect(card.locator("h3")).to_have_text(f"Finding 1: {found['findings'][0]['sentence']}.")
    heads = [f"Images not labelled {BAR}", f"Predicted as {BAR}", "Share (95% interval)"]
    expect(card.locator("th")).to_have_text(heads)
    cells = card.locator("td:nth-child(2)").all_text_contents()
    *parts, whole = counts = [[*map(int, text.split(" of "))] for text in cells]
    assert [*map(sum, zip(*parts, strict=True))] == whole
    others = sum(len(x["files"]) for x in found["files"] if x["labels"] != [BAR])
    assert whole == [len(files_of(found, predicted=BAR)), others]
    for (count, of), text in zip(counts, card.locator(".rate").all_text_contents(), strict=True):
        assert float(text.partition("%")[0]) == pytest.approx(100 * count / of, abs=0.5)


def test_an_option_counts_the_errors_that_the_other_filters_leave(page, report):
    errors, concept = report[0]["errors"], report[0]["findings"][0]["concept"]
    having = [row for row in errors if concept in [*row["seen"], *dict(row["concepts"])]]
    assert 0 < len(having) < len(errors)
    page.select_option("[name=concept]", label=f"{concept} ({len(having)})")
    expect(page.locator("#rows li:visible")).to_have_count(len(having))
    counts = Counter(row["label"] for row in having)
    names = sorted({row["label"] for row in errors})
    options = page.locator("[name=label] option").all_text_contents()
    assert options == ["any", *(f"{name} ({counts[name]})" for name in names)]


def test_a_filter_is_cleared_undone_by_back_and_named_on_paper(page, report):
    everything, clear = listed_files(page), page.get_by_text("Clear the filters")
    expect(clear).to_be_hidden()
    page.get_by_role("link", name=POST, exact=True).click()
    page.go_back()
    assert listed_files(page) == everything
    expect(page.locator("[name=label]")).to_have_value("")
    page.go_forward()
    page.reload()
    posts = files_of(report[0], label=POST)
    assert listed_files(page) == posts
    page.emulate_media(media="print")
    words = f"{len(posts)} of {len(report[0]['errors'])} errors: labelled {POST}"
    assert page.locator("#filters").inner_text().strip() == words
    page.emulate_media(media="screen")
    clear.click()
    assert listed_files(page) == everything


def test_a_link_followed_by_keyboard_takes_the_focus_along(page):
    page.get_by_role("link", name=POST, exact=True).press("Enter")
    expect(page.locator("#rows")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#rows li:visible .pictures").first).to_be_focused()
    page.get_by_text("Clear the filters").press("Enter")
    expect(page.locator("#filters select").first).to_be_focused()
    page.locator("nav").get_by_text("Accuracy by class").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#accuracy a").first).to_be_focused()


@pytest.mark.parametrize("way", ["Back", "Close", "Escape"])
def test_closing_a_picture_stays_in_the_report_and_leaves_no_step_to_go_back(page, report, way):
    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_role("link", name=POST, exact=True).click()
    picture = page.locator("#rows li:visible img").first
    picture.click()
    expect(page.locator("dialog")).to_be_visible()
    if way == "Back":
        page.go_back()
    elif way == "Close":
        page.get_by_role("button", name="Close").click()
    else:
        page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    page.wait_for_function("() => !history.state")
    expect(picture).to_be_in_viewport()
    assert listed_files(page) == files_of(report[0], label=POST)
    page.go_back()
    assert page.url == report[1]


def test_nothing_is_cut_off_on_a_phone(page):
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert all(x.bounding_box()["height"] >= 44 for x in page.locator("select").all())
    assert page.locator(".finding img").first.bounding_box()["width"] >= 70
    assert page.locator(".bar").first.bounding_box()["width"] >= 60


def test_print_keeps_the_bars_and_pictures_and_drops_the_controls(page, report):
    page.emulate_media(media="print")
    expect(page.locator("select:visible")).to_have_count(0)
    expect(page.locator(".bar b").first).to_have_css("print-color-adjust", "exact")
    pictures = set(page.evaluate("[...document.images].map((x) => x.src)"))
    assert page.pdf().count(b"/Subtype /Image") >= len(pictures) > len(report[0]["errors"])


def test_it_reads_without_scripts(browser, report):
    page = browser.new_page(java_script_enabled=False)
    page.goto(report[1])
    expect(page.locator("#rows li:visible")).to_have_count(len(report[0]["errors"]))
    expect(page.locator("#filters")).to_be_hidden()
    page.close()
