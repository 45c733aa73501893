"""The report, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect

import cfx_runtime as cfx
from tests.server.servers import edited_bundle

MARKUP = """<img src=x onerror='document.title=1'>"&amp;"""


@pytest.fixture(scope="module")
def report(tiny, mislabelled, tmp_path_factory):
    """Every name has markup in it, and the page lies alone in its folder."""

    def rename(manifest):
        manifest["classes"] = [name + MARKUP for name in manifest["classes"]]
        concepts = manifest["methods"]["countex"]["concepts"]
        concepts[:] = [f"{name}</script></select>{MARKUP}" for name in concepts]

    folder = tmp_path_factory.mktemp("report")
    data = folder / f"val{MARKUP}"
    for file in mislabelled[0].glob("*/*"):
        (place := data / (file.parent.name + MARKUP)).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, place / f"{MARKUP}{'long' * 30}{file.name}")
    shutil.copy(mislabelled[0] / "post" / "002.png", data / f"box{MARKUP}" / "caf\udce9.png")
    (place / f"bad{MARKUP}.png").touch()
    explainer = cfx.load(edited_bundle(tiny.concepts, folder / "bundle", rename), "cpu")
    found = cfx.audit(explainer, data, folder / "out")
    return found, (folder / "out" / "report.html").rename(folder / "sent.html").as_uri()


@pytest.fixture
def page(browser, report):
    page, problems = browser.new_page(viewport={"width": 1100, "height": 800}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: problems.append(line.text))
    page.on("request", lambda x: x.url.startswith(("data:", report[1])) or problems.append(x))
    page.goto(report[1])
    yield page
    page.close()
    assert problems == []


def test_it_has_the_four_parts_in_order_and_names_stay_text(page, report):
    found = report[0]
    titles = ["Findings", "Accuracy by class", "Labels to check", "Every error"]
    expect(page.locator("h2")).to_contain_text(titles)
    assert MARKUP in page.title()
    first = page.locator(".finding").first
    expect(first.locator("h3")).to_contain_text(found["findings"][0]["sentence"])
    expect(first.locator("figure").first.locator("img")).to_have_count(2)
    expect(page.locator("#rows li")).to_contain_text([row["sentence"] for row in found["errors"]])
    expect(page.locator("#rows .skipped")).to_contain_text(f"bad{MARKUP}.png")
    expect(page.locator("img:not([src^='data:'])")).to_have_count(0)
    assert page.evaluate(
        "Promise.all([...document.images].map((x) => (x.loading = '', x.decode())))"
    )


def test_errors_are_filtered_by_class_concept_and_finding(page, report):
    errors, shown = report[0]["errors"], page.locator("#rows li:visible")

    def choose(name, value, matches):
        count = sum(map(matches, errors))
        page.select_option(f"[name={name}]", label=f"{value} ({count})")
        expect(shown).to_have_count(count)
        assert 0 < count < len(errors)

    choose("label", f"post{MARKUP}", lambda row: row["label"] == f"post{MARKUP}")
    page.select_option("[name=label]", "")
    concept = report[0]["findings"][0]["concept"]
    choose("concept", concept, lambda row: concept in [*row["seen"], *dict(row["concepts"])])
    page.select_option("[name=label]", label=f"box{MARKUP} (1)")
    page.get_by_text("List all").first.click()
    expect(shown).to_have_count(report[0]["findings"][0]["count"])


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
    expect(page.locator("#rows li:visible")).to_have_count(len(report[0]["errors"]) + 1)
    expect(page.locator("#filters")).to_be_hidden()
    page.close()
