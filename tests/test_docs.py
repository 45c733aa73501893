"""The tutorial runs as printed, and the pages' links and generated tables hold."""

import io
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from cfx_runtime.commands.main import main as cfx
from reproduce.page import Page

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def session(page):
    """Each command of the page's console blocks, with the lines that it is shown to print."""
    text = "".join(body for kind, body in BLOCK.findall(page.read_text()) if kind == "console")
    return [step.splitlines() for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def run(command, monkeypatch):
    """The exit status and the output. Python's commands run here, to import torch only once."""
    program, *arguments = shlex.split(command)
    with redirect_stdout(output := io.StringIO()):
        try:
            if program == "cd":
                monkeypatch.chdir(*arguments)
            elif program == "cfx":
                cfx(arguments)
            elif program == "python":
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0], run_name="__main__")
            else:
                subprocess.run([program, *arguments], check=True)
        except SystemExit as stop:
            return stop.code, output.getvalue()
    return 0, output.getvalue()


def without_numbers(text):
    """Training gives slightly other weights on another processor."""
    return re.sub(r"(over )?\d+(\.\d+)?", "N", text)


def test_the_tutorial_runs_as_printed(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    statuses = []
    for command, *shown in session(ROOT / "docs" / "tutorial.md"):
        status, output = run(command, monkeypatch)
        statuses.append(status)
        print(f"$ {command}\n{output}")
        for line in shown:
            assert without_numbers(line.removesuffix(" ...")) in without_numbers(output), command
    assert statuses == [0] * (len(statuses) - 1) + [1]

    before, after = (json.loads(Path(f"audit-v{n}/audit.json").read_text()) for n in (1, 2))
    finding = before["findings"][0]
    with_a_sticker = {f"apples/val/fresh/{number:02}.png" for number in range(0, 40, 4)}
    assert (finding["predicted"], {*finding["files"]}) == ("bruised", with_a_sticker)
    assert finding["erased"]["flipped"] >= 8
    assert finding["erased"]["control"] <= 2
    assert before["accuracy"] < 0.85 < 0.95 < after["accuracy"]
    assert not after["findings"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_a_generated_table_replaces_only_its_own_place(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- a -->\nold\n<!-- end -->\n<!-- b -->\nkept\n<!-- end -->\n")
    Page(page).table("a", [{"name": "x|y", "ms": 1234.5}, {"name": "z", "ms": None}])
    assert page.read_text() == (
        "<!-- a -->\nname | ms\n---|---\nx\\|y | 1,234\nz | -\n<!-- end -->\n"
        "<!-- b -->\nkept\n<!-- end -->\n"
    )
