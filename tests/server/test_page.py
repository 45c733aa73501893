"""The page, in Chromium. Screenshots go to each test's temporary folder."""

import base64
import io
import json
import os
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import cfx_runtime as cfx
from cfx_runtime.figure_maps import figure
from tests.explainers import same_answer
from tests.server.servers import COUNTEX_BUNDLE, PREFIX, edited_bundle, encoded, serving
from tests.tiny_runs import shape_cases

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture
def page(browser, tmp_path):
    yield from watched(browser.new_page(viewport={"width": 960, "height": 720}), tmp_path)


@pytest.fixture
def phone(browser, tmp_path):
    screen = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
    yield from watched(browser.new_page(**screen), tmp_path)


def watched(page, tmp_path):
    problems = []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or problems.append(request))
    yield page
    page.screenshot(path=tmp_path / "page.png", full_page=True)
    page.close()
    assert problems == []


def drop(page, name, content, count=1):
    expect(page.locator("#drop")).to_be_visible()
    make = """([name, bytes, count]) => {
        const transfer = new DataTransfer();
        while (count--) transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    transfer = page.evaluate_handle(make, [name, list(content), count])
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})


def expect_answer(page, source, target=None):
    answer = f"It would be {re.escape(target)} " if target else ""
    pattern = re.compile(f"^Called {re.escape(source)}[ .].*{answer}")
    expect(page.locator("#sentence")).to_have_text(pattern)


def drag(page, start, end, **button):
    """Between two places of the original, as shares of its width and height."""
    (picture := page.get_by_role("img", name="original")).scroll_into_view_if_needed()
    box = picture.bounding_box()
    places = np.array([start, end]) * (box["width"], box["height"]) + (box["x"], box["y"])
    page.mouse.move(*places[0])
    page.mouse.down(**button)
    page.mouse.move(*places[1])
    page.mouse.up(**button)


def swipe(page, start, end):
    """As `drag`, with a finger."""
    box = page.get_by_role("img", name="original").bounding_box()
    places = np.linspace(start, end, 6) * (box["width"], box["height"]) + (box["x"], box["y"])
    touches = [[{"x": x, "y": y}] for x, y in places.tolist()]
    session = page.context.new_cdp_session(page)
    for kind, points in zip(["Start", *["Move"] * 5, "End"], [*touches, []], strict=True):
        session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})


def edit_a_three(page, server, digits):
    """Into an 8. Returns the list that each later search's address is added to."""
    page.goto(f"http://{server.address}{server.prefix}/")
    page.get_by_label("Method").select_option("edit")
    page.get_by_label("Target").select_option("8")
    drop(page, "three.png", encoded(digits[3]))
    expect_answer(page, "3", "8")
    searches = []
    page.on("request", lambda request: "/explain/" in request.url and searches.append(request.url))
    return searches


def as_file(name, content):
    return {"name": name, "mimeType": "image/png", "buffer": content}


def log_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Connect").click()


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def drawn(page, name):
    url = page.get_by_role("img", name=name).evaluate("canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))), int)[..., :3]


def test_a_dropped_digit_shows_the_counterfactual_and_its_difference(page, server, library, digits):
    page.goto(f"http://{server.address}")
    page.get_by_label("Target").select_option("8")
    drop(page, "three.png", encoded(digits[3]))
    expect_answer(page, "3", "8")
    expect(page.locator("#facts")).to_contain_text("ms on the server")
    answer = library["mnist"].explain(digits[3], 8).image
    rebuilt = library["mnist"].reconstruct(digits[[3]])[0]
    panels = {"original": digits[3], "reconstruction": rebuilt, "counterfactual": answer}
    for name, pixels in panels.items():
        assert (drawn(page, name)[..., 0] == pixels).all()
    change = answer.astype(int) - rebuilt
    red, _, blue = drawn(page, "difference").transpose(2, 0, 1)
    assert (np.sign(red - blue) == np.sign(change))[abs(change) > 10].all()


def test_an_edit_is_shown_against_the_input_and_keeps_to_a_dragged_region(page, server, digits):
    edit_a_three(page, server, digits)
    expect(page.get_by_role("img", name="reconstruction")).to_have_count(0)
    change = drawn(page, "counterfactual")[..., 0].astype(int) - digits[3]
    assert not np.ptp(drawn(page, "difference"), axis=2)[change == 0].any()
    assert change[:, 16:].any()
    assert (drawn(page, "original")[..., 0] == digits[3]).all()
    assert (abs(drawn(page, "where it changes") - (255, 170, 0)) < 16).all(2).any()
    expect(page.locator("#evidence")).to_contain_text("orange: edited")

    drag(page, (16 / 28, 0.995), (-0.03, -0.03))
    expect(page.locator("#evidence")).to_contain_text("green: allowed")
    change = drawn(page, re.compile("counterfactual|best attempt"))[..., 0] != digits[3]
    assert change[:, :16].any()
    assert not change[:, 16:].any()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (b"", "m.png is empty"),
        (b"junk", "The mask cannot be used"),
        (encoded(np.ones((5, 28), np.uint8)), "Choose a mask of the picture's size"),
        (bytes(1 << 21), "The mask is larger than the server accepts"),
    ],
    ids=["empty", "junk", "small", "huge"],
)
def test_after_a_bad_mask_the_next_file_is_a_mask_too(page, proxy, digits, mask, message):
    edit_a_three(page, proxy, digits)
    page.set_input_files("#region", as_file("m.png", mask))
    expect(page.get_by_role("alert")).to_contain_text(message)
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose another mask").click()
    chooser.value.set_files(as_file("left.png", encoded(np.tile(np.arange(28) < 16, (28, 1)))))
    expect(page.locator("#evidence")).to_contain_text("green: allowed")
    assert (drawn(page, "original")[..., 0] == digits[3]).all()


@pytest.mark.parametrize(("number", "target"), [(0, "post"), (2, "bar")])
def test_a_chosen_file_shows_concept_bars(page, server, library, pictures, number, target):
    file = encoded(pictures["cropping"][number])
    expected = library["cropping"].explain(file, target)
    page.goto(f"http://{server.address}")
    page.get_by_label("Model").select_option("cropping")
    page.get_by_label("Target").select_option(label=target)
    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": file})
    expect(page.locator("#sentence")).to_have_text(expected.sentence)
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
    expect(page.locator("#sentence")).to_contain_text("the target already")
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
        expect(page.get_by_label("Token")).to_be_visible()
        expect(page.get_by_role("alert")).to_be_hidden()
        for token, message in (("wrong", "That token is wrong."), ("芝麻", "only ASCII")):
            log_in(page, token)
            expect(page.get_by_role("alert")).to_contain_text(message)
        log_in(page, "sesame")
        page.get_by_label("Target").select_option(label="0")
        drop(page, MARKUP, encoded(pictures["countex-bundle"][0]))
        expect_answer(page, MARKUP, "0")
    expect(page.locator("#model option")).to_have_text([bundle.name])
    expect(page.locator("#file-name")).to_contain_text(MARKUP)
    expect(page.locator(".concept").first).to_contain_text("<b>")
    assert page.locator("img, i, .concept b").count() == 0


def test_behind_a_proxy_an_example_is_explained_and_kept(page, proxy, library):
    page.goto(f"http://{proxy.address}{PREFIX}")
    page.get_by_label("Model").select_option("framed")
    page.get_by_label("Target").select_option("8")
    page.get_by_role("button", name="example-3.png").click()
    expect_answer(page, "3", "8")
    expected = library["framed"].explain(proxy.call("/examples/framed/3")[1], 8)
    name, picture = downloaded(page, "Download the counterfactual")
    assert name == "example-3-to-8.png"
    assert library["framed"].predict([picture]).argmax() == 8
    assert (drawn(page, "counterfactual")[..., 0] == expected.image[4:-4, 4:-4]).all()
    stored = json.loads(downloaded(page, "Download the JSON")[1])
    assert stored.keys() == {"file", "seconds", *expected.to_dict()}
    assert same_answer(cfx.Explanation.from_dict(stored), expected)
    assert Image.open(io.BytesIO(downloaded(page, "Download the figure")[1])).width > 500

    page.set_input_files("#file", {"name": "a", "mimeType": "image/png", "buffer": bytes(1 << 21)})
    expect(page.get_by_role("alert")).to_contain_text("larger than the server accepts")


def test_a_cropped_picture_is_shown_whole_and_its_bars_print(page, server, pictures):
    page.goto(f"http://{server.address}")
    page.get_by_label("Model").select_option("cropping")
    expect(page.locator("#examples")).to_contain_text("no examples")
    drop(page, "a.png", encoded(pictures["cropping"][0]), count=2)
    expect(page.locator("#notice")).to_contain_text("You dropped 2 files")
    height, width, _ = drawn(page, "original").shape
    assert height / width == pytest.approx(40 / 50, abs=0.01)

    page.emulate_media(media="print")
    page.evaluate("for (const x of document.querySelectorAll('*')) x.style.background = 'none'")
    expect(page.locator("#question")).to_be_hidden()
    longest = max(page.locator(".bar").all(), key=lambda bar: bar.bounding_box()["width"])
    assert np.median(Image.open(io.BytesIO(longest.screenshot())).convert("L")) < 150


def test_another_model_is_a_fresh_start_also_on_a_phone(page, server, digits):
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"http://{server.address}")
    page.get_by_label("Already resized").check()
    drop(page, "big.png", encoded(digits[3].repeat(2, 0)))
    expect(page.get_by_role("alert")).to_contain_text("28x56 pixels, and the model takes 28x28")
    drop(page, "three.png", encoded(digits[3]))
    expect(page.locator("#answer")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for name in ("Model", "Target"):
        box = page.get_by_label(name).bounding_box()
        assert (box["width"] > 300, box["height"] >= 44) == (True, True)
    page.get_by_label("Model").select_option("cropping")
    page.get_by_label("Target").select_option(label="post")
    expect(page.locator("#busy")).to_be_hidden()
    expect(page.locator("#answer")).to_be_hidden()
    expect(page.locator("#drop")).not_to_contain_text("three.png")
    expect(page.get_by_label("Already resized")).not_to_be_checked()


def test_a_silent_server_shows_as_busy_until_a_timeout(page, server, digits):
    page.clock.install()
    page.goto(f"http://{server.address}")
    page.route("**/explain/**", lambda route: None, times=1)
    with page.expect_request("**/explain/**"):
        drop(page, "three.png", encoded(digits[3]))
    page.clock.fast_forward(20_000)
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.clock.fast_forward(25_000)
    expect(page.get_by_role("alert")).to_have_text("The server has not answered in 45 seconds.")
    page.get_by_role("button", name="Try again").click()
    expect_answer(page, "3")
    expect(page.get_by_role("progressbar")).to_be_hidden()


def test_a_file_edited_since_it_was_chosen_is_asked_for_again(page, server, digits, tmp_path):
    (file := tmp_path / "digit.png").write_bytes(encoded(digits[3]))
    page.goto(f"http://{server.address}")
    page.get_by_label("Target").select_option("7")
    page.set_input_files("#file", file)
    expect_answer(page, "3")
    file.write_bytes(encoded(digits[5]))
    os.utime(file, (0, 1e9))
    page.get_by_label("Target").select_option("8")
    expect(page.get_by_role("alert")).to_contain_text("digit.png has changed")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose a file").click()
    chooser.value.set_files(file)
    expect_answer(page, "5", "8")


def test_the_question_outlasts_a_restart_and_a_new_token(page, bundles, pictures, tmp_path):
    (folder := tmp_path / "examples" / "cropping").mkdir(parents=True)
    (folder / "bar.jpg").write_bytes(encoded(pictures["cropping"][0], "JPEG"))
    (folder / "broken.png").write_bytes(b"junk")
    served = COUNTEX_BUNDLE, bundles["cropping"], "--examples", folder.parent
    with serving(*served) as server:
        page.goto(f"http://{server.address}")
        expect(page.locator("#examples")).to_contain_text("no examples")
        page.get_by_label("Model").select_option("cropping")
        page.get_by_role("button", name="bar.jpg").click()
        expect_answer(page, "bar")
        expect(page.locator("#examples button")).to_have_count(1)
    page.get_by_label("Target").select_option(label="post")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")
    with serving(*served, token="sesame", port=server.port):
        page.get_by_role("button", name="Try again").click()
        log_in(page, "sesame")
        expect_answer(page, "bar", "post")
    expect(page.get_by_label("Model")).to_have_value("cropping")


def test_maps_lie_over_the_picture_and_words_without_evidence_are_marked(page, server, library):
    explainer, (images, targets) = library["grounded"], shape_cases(16)
    results = explainer.explain_batch(images, targets, maps=True)
    mapped = max(range(16), key=lambda n: max(map(np.ptp, results[n].maps.values()), default=0))
    marked = next(n for n in range(16) if results[n].ungrounded and results[n].status == "found")
    page.goto(f"http://{server.address}")
    page.get_by_label("Model").select_option("grounded")
    for index in (marked, mapped):
        page.get_by_label("Target").select_option(str(targets[index]))
        drop(page, f"{index}.png", encoded(images[index]))
        expect(page.locator("#facts")).to_contain_text(f"{index}.png")
        expect(page.locator("#sentence")).to_have_text((result := results[index]).sentence)
        expect(page.locator(".bar.ungrounded")).to_have_count(len(result.ungrounded))
        expect(page.get_by_role("img", name="where:")).to_have_count(len(result.maps))
    expect(page.locator("#meaning")).to_contain_text("Do not rely on it for a part")
    expect(page.locator("#seen")).to_contain_text(", ".join(dict(result.seen)))
    name = max(result.maps, key=lambda name: np.ptp(result.maps[name]))
    change = abs(drawn(page, f'where: "{name}"') - drawn(page, "original")).sum(2)
    shade = np.asarray(Image.fromarray(change.astype(np.float32)).resize((18, 14), Image.BOX))
    assert shade.flat[result.maps[name].argmax()] < shade.mean() / 2

    page.get_by_label("Prefer words with evidence").uncheck()
    plain = explainer.explain(images[mapped], targets[mapped], grounded=False)
    expect(page.locator("#answer")).to_have_attribute("aria-busy", "false")
    stored = cfx.Explanation.from_dict(json.loads(downloaded(page, "Download the JSON")[1]))
    assert (str(stored), stored.options["grounded"]) == (str(plain), False)


def test_a_slip_sets_no_region_and_a_region_without_an_answer_is_named(page, server, digits):
    edit_a_three(page, server, digits)
    page.evaluate("""() => {
        const toBlob = HTMLCanvasElement.prototype.toBlob;
        window.masks = 0;
        HTMLCanvasElement.prototype.toBlob = function (then) { masks++; toBlob.call(this, then); };
    }""")
    drag(page, (0.51, 0.51), (0.525, 0.525))
    drag(page, (0.1, 0.1), (0.9, 0.9), button="right")
    assert page.evaluate("masks") == 0
    drag(page, (0.01, 0.01), (0.1, 0.1))
    expect(page.locator("#sentence")).to_contain_text("was found inside the region")
    assert page.evaluate("masks") == 1
    assert not re.search("step_limit|stalled|out of steps", page.inner_text("body"))
    # That corner is black in any digit, so the search changed nothing.
    expect(page.locator("#answer")).not_to_contain_text("best attempt", use_inner_text=True)
    expect(page.locator("figure canvas")).to_have_count(2)
    expect(page.get_by_role("img", name="the region")).to_be_visible()
    expect(page.get_by_role("button", name="Download")).to_have_text(
        [re.compile("figure"), re.compile("JSON")]
    )
    page.get_by_role("button", name="Clear the region").click()
    expect_answer(page, "3", "8")


def test_a_failed_search_does_not_look_like_an_answer(page, server, digits):
    edit_a_three(page, server, digits)
    expect(page.get_by_text("No answer was found")).to_be_hidden()
    expect(page.get_by_role("img", name="counterfactual")).to_have_css("outline-style", "solid")
    drag(page, (0.3, 0.3), (0.42, 0.42))
    expect(page.get_by_text("No answer was found")).to_be_visible()
    expect(page.get_by_role("img", name="not an answer")).to_have_css("outline-style", "dashed")
    assert "counterfactual" not in page.inner_text("#answer")
    assert downloaded(page, "Download the best attempt")[0] == "three-to-8-no-answer.png"


def test_the_saved_figure_is_of_the_answer_on_screen(page, server, library, digits):
    searches = edit_a_three(page, server, digits)
    name, saved = downloaded(page, "Download the figure")
    result = library["mnist"].explain(digits[3], 8, method="edit")
    expected = figure("three.png", result, digits[3], library["mnist"])
    assert (name, searches) == ("three-to-8-figure.png", [])
    assert np.array_equal(Image.open(io.BytesIO(saved)), expected)


def test_a_finger_scrolls_from_the_original_until_it_is_asked_to_draw(phone, server, digits):
    searches = edit_a_three(phone, server, digits)
    for name in ("original", "counterfactual"):
        expect(phone.get_by_role("img", name=name)).to_be_in_viewport(ratio=1)
    before = phone.evaluate("scrollY")
    swipe(phone, (0.4, 0.1), (0.6, 0.9))
    phone.wait_for_function("before => scrollY < before", arg=before)
    assert searches == []

    phone.get_by_role("button", name="Draw a region").click()
    expect(phone.get_by_role("img", name="original")).to_be_in_viewport(ratio=1)
    swipe(phone, (0.02, 0.02), (0.6, 0.98))
    expect(phone.locator("#evidence")).to_contain_text("green: allowed")
    for part in ("#sentence", "#evidence"):
        expect(phone.locator(part)).to_be_in_viewport(ratio=1)
    expect(phone.get_by_role("button", name="Draw a region", pressed=False)).to_be_visible()


def test_waiting_and_problems_are_in_view_on_a_phone(phone, server):
    phone.set_viewport_size({"width": 360, "height": 400})
    phone.goto(f"http://{server.address}")
    phone.route("**/explain/**", lambda route: None)
    with phone.expect_request("**/explain/**"):
        phone.get_by_role("button", name="example-3.png").click()
    phone.evaluate("scrollTo(0, 0)")
    expect(phone.get_by_role("progressbar")).to_be_in_viewport(ratio=1)
    phone.route("**/explain/**", lambda route: route.abort())
    phone.get_by_label("Target").select_option("8")
    expect(phone.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(phone.locator("#problem")).to_be_in_viewport(ratio=1)


def test_the_keyboard_keeps_its_place(page, server, digits):
    edit_a_three(page, server, digits)
    for button in page.get_by_role("button", name="Download").all():
        with page.expect_download():
            button.press("Enter")
        expect(button).to_be_focused()
    drag(page, (0.02, 0.02), (0.6, 0.98))
    expect(page.locator("#evidence")).to_contain_text("green: allowed")
    page.route("**/explain/**", lambda route: route.abort(), times=1)
    # Each of these buttons is gone once it has been pressed.
    page.get_by_role("button", name="Clear the region").press("Enter")
    expect(page.get_by_role("button", name="Try again")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#sentence")).to_be_focused()


def test_a_time_has_the_unit_that_suits_it(page, server, digits):
    edit_a_three(page, server, digits)
    answer = server.call("/explain/mnist?originals=true&pictures=png", encoded(digits[3]))[1]
    for seconds, shown in ((0.00123, "1.2 ms"), (0.35, "350 ms"), (0.999, "1 s"), (18.2, "18 s")):
        timed = answer | {"seconds": seconds}
        page.route("**/explain/**", lambda route, _, timed=timed: route.fulfill(json=timed))
        drop(page, "three.png", encoded(digits[3]))
        expect(page.locator("#facts")).to_contain_text(f"· {shown} on the server")


def test_a_click_on_an_example_outlasts_a_change_of_target(page, server):
    page.goto(f"http://{server.address}")
    page.route("**/examples/mnist/*", lambda route: None, times=1)
    with page.expect_request("**/examples/mnist/*"):
        page.get_by_role("button", name="example-3.png").click()
    page.get_by_label("Target").select_option("8")
    expect_answer(page, "3", "8")


def test_after_a_restart_nothing_old_stands_for_something_new(page, mnist_bundle, digits, tmp_path):
    (folder := tmp_path / "examples").mkdir()
    for name, digit in (("a", 3), ("b", 5)):
        (folder / f"{name}.png").write_bytes(encoded(digits[digit]))
    (link := tmp_path / "digits").symlink_to(mnist_bundle)
    with serving(link, "--examples", folder) as server:
        page.goto(f"http://{server.address}")
        expect(page.locator("#examples button")).to_have_count(2)
    (folder / "a.png").unlink()
    link.unlink()
    edited_bundle(mnist_bundle, link, lambda manifest: manifest["classes"].reverse())
    with serving(link, "--examples", folder, port=server.port):
        page.get_by_role("button", name="a.png").click()
        expect(page.get_by_role("alert")).to_contain_text("no longer has this model or example")
        page.get_by_role("button", name="b.png").click()
        expect(page.get_by_role("alert")).to_contain_text("another version of this model")
        page.get_by_role("button", name="Reload the page").click()
        expect(page.locator("#examples button")).to_have_count(1)
        page.get_by_role("button", name="b.png").click()
        expect_answer(page, "4")


def test_a_visitor_is_told_to_run_and_install_nothing(page, server, library):
    images, targets = shape_cases(16)
    results = library["grounded"].explain_batch(images, targets)
    index = next(n for n, result in enumerate(results) if "cfx-train" in str(result.warnings))
    page.goto(f"http://{server.address}")
    page.get_by_label("Model").select_option("grounded")
    page.get_by_label("Target").select_option(str(targets[index]))
    drop(page, "a.png", encoded(images[index]))
    expect(page.locator("#warnings")).to_contain_text("the search had to use")
    assert not re.search("cfx-|--|no evidence", page.inner_text("body"))
    advice = "; install cfx-runtime with the 'heic' extra"
    for code, error, shown in (
        (400, "cannot read the image: it is HEIC", "This server cannot read HEIC files. Save"),
        (503, "cuDNN was not found", "cannot answer now: cuDNN was not found."),
    ):
        refusal = {"status": code, "json": {"error": error + advice}}
        page.route("**/explain/**", lambda route, _, refusal=refusal: route.fulfill(**refusal))
        drop(page, "a.heic", b"heic")
        expect(page.get_by_role("alert")).to_contain_text(shown)


def test_a_patch_bundle_offers_its_pictures_and_shows_each_change(page, plates, tiny):
    explainer = cfx.load(tiny.patches)
    page.goto(f"http://{plates.address}")
    expect(page.locator("#examples button")).to_have_count(10)
    page.get_by_label("Target").select_option(label="pass")
    page.locator("#examples button").nth(1).click()
    expected = explainer.explain(plates.call("/examples/plates/1")[1], "pass")
    expect(page.locator("#sentence")).to_have_text(expected.sentence)
    expect(page.locator("#steps li")).to_have_text([re.compile("^Erased a place, filled from")])
    expect(page.locator("#evidence")).to_contain_text("orange: erased")
    assert (drawn(page, "counterfactual") == expected.image).all()

    page.get_by_label("Target").select_option(label="dark")
    page.locator("#examples button").first.click()
    expect_answer(page, "pass", "dark")
    expect(page.locator("#sentence")).to_contain_text("patch added from another image")
    expect(page.locator("#steps")).to_contain_text(
        re.compile("from the training image [0-9a-f]{12}:")
    )
    expect(page.locator("#evidence")).to_contain_text("purple: added from another image")
    drag(page, (0.5, 0.01), (1.03, 1.03))
    expect(page.locator("#evidence")).to_contain_text("green: allowed")
    changed = (drawn(page, "counterfactual") != drawn(page, "original")).any((0, 2))
    assert (changed[:15].any(), changed[15:].any()) == (False, True)
    page.get_by_label("Add pixels from other images").uncheck()
    expect(page.locator("#sentence")).to_contain_text("No way to dark")
    expect(page.locator("#answer")).not_to_contain_text("Added")
