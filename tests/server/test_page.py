"""The page, in Chromium. Screenshots go to each test's temporary folder."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.servers import COUNTEX_BUNDLE, PATIENCE, edited_bundle, encoded, serving
from tests.shapes import shapes

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[offline, "--disable-quic"])


@pytest.fixture
def page(browser, tmp_path):
    page, problems = browser.new_page(viewport={"width": 960, "height": 720}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or problems.append(request))
    yield page
    page.screenshot(path=tmp_path / "page.png", full_page=True)
    page.close()
    assert problems == []


def drop(page, name, content):
    expect(page.locator("#drop")).to_be_visible()
    make = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(make, [name, list(content)])
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})


def drawn(page, name):
    read = "c => [c.height, [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]]"
    height, values = page.get_by_role("img", name=name).evaluate(read)
    return np.reshape(values, (height, -1, 4))[..., :3]


def test_a_dropped_digit_shows_the_counterfactual_and_its_difference(page, server, library, digits):
    page.goto(f"http://{server.address}")
    page.get_by_label("Target").select_option("8")
    drop(page, "three.png", encoded(digits[3]))
    expect(page.locator("#claim")).to_have_text("8, not 3")
    expect(page.locator("#facts")).to_contain_text("ms on the server")
    answer = library["mnist"].explain(digits[3], 8).image
    rebuilt = library["mnist"].reconstruct(digits[[3]])[0]
    panels = {"original": digits[3], "reconstruction": rebuilt, "counterfactual": answer}
    for name, pixels in panels.items():
        assert (drawn(page, name)[..., 0] == pixels).all()
    change = answer.astype(int) - rebuilt
    red, _, blue = drawn(page, "difference").transpose(2, 0, 1)
    assert (np.sign(red - blue) == np.sign(change))[abs(change) > 10].all()


def test_an_edit_is_shown_against_the_input_and_keeps_to_a_dragged_region(page, tiny):
    image = shapes(3, seed=9)[0][0]
    with serving(tiny.export(tiny.clarity_run, "-page", methods=["clarity", "edit"])) as server:
        page.goto(f"http://{server.address}")
        page.get_by_label("Method").select_option("edit")
        drop(page, "bar.png", encoded(image))
        expect(page.locator("#claim")).to_contain_text(", not bar")
        expect(page.get_by_role("img", name="reconstruction")).to_have_count(0)
        changed = (drawn(page, "counterfactual") != image).any(2)
        assert (drawn(page, "difference")[~changed] == 245).all()
        assert changed[:, 9:].any()
        assert (drawn(page, "whole picture") == (255, 170, 0)).all(2).any()

        box = page.get_by_role("img", name="whole picture").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] - 1)
        page.mouse.down()
        page.mouse.move(box["x"] - 5, box["y"] - 5)
        page.mouse.up()
        expect(page.locator("#evidence")).to_contain_text("green: allowed")
    changed = (drawn(page, re.compile("counterfactual|best attempt")) != image).any(2)
    assert changed[:, :9].any()
    assert not changed[:, 9:].any()


@pytest.mark.parametrize(("number", "target"), [(0, "post"), (2, "bar")])
def test_a_chosen_file_shows_concept_bars(page, server, library, pictures, number, target):
    file = encoded(pictures["cropping"][number])
    expected = library["cropping"].explain(file, target)
    page.goto(f"http://{server.address}")
    page.get_by_label("Model").select_option("cropping")
    page.get_by_label("Target").select_option(label=target)
    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": file})
    expect(page.locator("#claim")).to_have_text(f"{target}, not {expected.source}")
    labels = [text.split(" ", 1) for text in page.locator(".concept").all_text_contents()]
    weights = dict(expected.concepts[:16])
    assert {name: float(amount) for amount, name in labels} == pytest.approx(weights, rel=0.05)
    widths = np.array([bar.bounding_box()["width"] for bar in page.locator(".bar").all()])
    sizes = np.abs([weights[name] for _, name in labels])
    assert widths / widths.max() == pytest.approx(sizes / sizes.max(), abs=0.01)


def test_a_bad_file_replaces_the_answer_with_the_error(page, server, digits):
    page.goto(f"http://{server.address}")
    drop(page, "three.png", encoded(digits[3]))
    page.get_by_label("Target").select_option("3")
    expect(page.locator("#claim")).to_have_text("Already 3")
    drop(page, "notes.png", b"junk")
    expect(page.get_by_role("alert")).to_contain_text("not a picture")
    expect(page.locator("#answer")).to_be_hidden()


def test_behind_a_token_names_stay_text(page, tmp_path, pictures):
    def rename(manifest):
        # "0" is the name of the class at index 2, which the page must not mistake for an index.
        manifest["classes"] = [MARKUP, "2", "0"]
        method = manifest["methods"]["countex"]
        method["concepts"] = [f"<b>{name}</b>" for name in method["concepts"]]

    bundle = edited_bundle(COUNTEX_BUNDLE, tmp_path / '<i>"a" #1?%41', rename)
    with serving(bundle, token="sesame") as server:
        page.goto(f"http://{server.address}")
        for token, message in (("wrong", "needs a token"), ("sesame", "token is wrong")):
            expect(page.get_by_role("alert")).to_contain_text(message)
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Connect").click()
        page.get_by_label("Target").select_option(label="0")
        drop(page, MARKUP, encoded(pictures["countex-bundle"][0]))
        expect(page.locator("#claim")).to_have_text(f"0, not {MARKUP}")
    expect(page.locator("#model option")).to_have_text([bundle.name])
    expect(page.locator("#file-name")).to_contain_text(MARKUP)
    expect(page.locator(".concept").first).to_contain_text("<b>")
    assert page.locator("img, i, .concept b").count() == 0
