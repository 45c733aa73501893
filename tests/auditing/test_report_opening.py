"""What the report and the terminal open with, with a finding and without."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from cfx_runtime.auditing import overview
from cfx_runtime.auditing.findings import pattern_use
from tests.commands import cfx_command, succeeded
from tests.flawed_parts import mislabelled_plates

PHONE = {"width": 390, "height": 750}


def audit_of(bundle, data):
    out = data.parent / "out"
    printed = succeeded(cfx_command("audit", bundle, data, "--out", out)).stdout
    return json.loads((out / "audit.json").read_text()), printed, (out / "report.html").as_uri()


@pytest.fixture(scope="module")
def with_a_finding(tiny, tmp_path_factory):
    return audit_of(tiny.patches, mislabelled_plates(tmp_path_factory.mktemp("found") / "val")[0])


@pytest.fixture(scope="module")
def without_one(tiny, tmp_path_factory):
    """The spots sway the model, but one error is too few to prove anything."""
    data, _ = mislabelled_plates(tmp_path_factory.mktemp("none") / "val", wrong=1)
    return audit_of(tiny.patches, data)


@pytest.mark.parametrize("name", ["with_a_finding", "without_one"])
def test_the_problem_and_what_to_do_are_on_a_phones_first_screen(name, request, visit):
    found, printed, url = request.getfixturevalue(name)
    page = visit(url)
    page.set_viewport_size(PHONE)
    main = overview.points(found)[0]
    for text in (main.problem, "What to do."):
        expect(page.locator("header").get_by_text(text, exact=True)).to_be_in_viewport(ratio=1)
    assert main.problem in printed.splitlines()[3]
    assert f"What to do: {main.next_step}" in printed
    for text in ('The weakest class is "pass".', "What was not tested", "--group-by"):
        assert text in printed
        expect(page.locator("header")).to_contain_text(text)


def test_a_finding_comes_first_and_its_link_leads_to_it(with_a_finding, visit):
    found, _, url = with_a_finding
    main = visit(url).locator("#main-point")
    expect(main).to_contain_text(found["findings"][0]["sentence"])
    main.get_by_role("link").click()
    expect(main.page.locator("#finding-1")).to_be_focused()


def test_without_a_finding_it_is_no_all_clear_while_a_pattern_sways_the_model(without_one, visit):
    found, printed, url = without_one
    assert not found["findings"]
    pasted = [x["pasted"] for x in found["patterns"] if x["pasted"]["p_value"] <= 0.02]
    strongest = max(pasted, key=lambda x: x["flipped"] / x["tried"])
    size = f"into {strongest['tried']} images of other classes flips {strongest['flipped']} "
    assert size in printed
    page = visit(url)
    expect(page.locator("#main-point")).to_contain_text(re.compile("may be a shortcut"))
    expect(page.locator("#main-point")).to_contain_text(size)
    expect(page.locator("#main-point #swaying li")).to_have_count(len(pasted))


def test_a_pattern_without_an_effect_is_folded_away(tiny, tmp_path, audited, monkeypatch):
    monkeypatch.setattr(pattern_use, "MOST_TESTED", 1)
    page = audited(tiny.patches, mislabelled_plates(tmp_path / "val")[0])[1]
    expect(page.locator("#swaying li a")).to_have_text(["bright pattern 1"])
    titles = ["bright pattern 1 sways the model", "dark pattern 1 not tested"]
    expect(page.locator(".pattern h3:visible")).to_have_text(titles[:1])
    page.locator("#weak-patterns > summary").click()
    expect(page.locator(".pattern h3:visible")).to_have_text(titles)


def test_a_pattern_leads_to_its_images_and_its_errors(with_a_finding, visit):
    found, _, url = with_a_finding
    page = visit(url)
    page.locator("#swaying").get_by_role("link", name="bright pattern 1").click()
    row = page.locator(".pattern", has_text="bright pattern 1")
    expect(row).to_be_focused()
    (pattern,) = [x for x in found["patterns"] if x["name"] == "bright pattern 1"]
    row.get_by_text(f"Show its {len(pattern['files'])} images").click()
    files = [Path(found["folder"], x) for x in row.locator(".file:visible").all_inner_texts()]
    assert sorted(map(str, files)) == pattern["files"]
    assert {x.parent.name for x in files[: pattern["errors"]]} == {"pass"}
    row.get_by_text(f"List its {pattern['errors']} errors").click()
    expect(page.locator("#rows li:visible")).to_have_count(pattern["errors"])


def test_a_tiny_class_is_not_taken_for_the_weakest(without_one):
    found = without_one[0]
    rare = {"rare": {"images": 1, "correct": 0, "accuracy": 0.0}}
    points = overview.points(found | {"classes": found["classes"] | rare})
    assert 'The weakest class with at least 5 images is "pass".' in [x.problem for x in points]


def test_a_warning_about_the_set_up_comes_before_any_finding(with_a_finding):
    main = overview.points(with_a_finding[0] | {"warnings": ["the accuracy is near chance"]})[0]
    assert "description of the model" in main.problem
