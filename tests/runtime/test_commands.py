import json

import numpy as np
import pytest
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.drawing import strips
from tests.commands import cfx_command


@pytest.fixture
def folder(tmp_path, digits):
    for name, digit in (("a/x.png", 3), ("b/x.png", 4)):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        Image.fromarray(digits[digit]).save(tmp_path / "in" / name)
    return tmp_path / "in"


def test_a_bad_file_fails_the_command_but_not_the_other_files(mnist_bundle, folder):
    (folder / "bad.png").write_text("junk")
    run = cfx_command("explain", mnist_bundle, folder, "--target", 8, "--json")
    bad, *good = map(json.loads, run.stdout.splitlines())
    assert run.exit_code == 1
    assert set(bad) == {"file", "error"}
    assert [(line["source"], line["status"]) for line in good] == [("3", "found"), ("4", "found")]


def test_an_error_starts_with_its_file_whatever_its_words(mnist_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("F", (28, 28)).save("image", "TIFF")  # Its error speaks of "the image".
    lines = cfx_command("explain", mnist_bundle, "image", "gone.png").stderr.splitlines()
    assert [line.split(": ")[:2] for line in lines] == [["Error", "image"], ["Error", "gone.png"]]


def test_out_holds_every_counterfactual_and_overwrites_nothing(mnist_bundle, folder, tmp_path):
    out = tmp_path / "out"
    for _ in range(2):
        run = cfx_command("explain", mnist_bundle, folder, "--target", 8, "--out", out)
        assert run.exit_code == 0
    assert cfx.load(mnist_bundle).predict(list(out.glob("x-*"))).argmax(1).tolist() == [8] * 4
    assert len(list(out.glob("figure*.png"))) == 2


@pytest.mark.parametrize("method", ["edit", "clarity"])
def test_a_figure_subtracts_what_its_method_starts_from(
    mnist_bundle, test_digits, tmp_path, method, monkeypatch
):
    pairs, difference, digit = [], strips.difference, test_digits[0][0]
    monkeypatch.setattr(strips, "difference", lambda *x: pairs.append(x) or difference(*x))
    Image.fromarray(digit).save(file := tmp_path / "x.png")
    cfx_command("explain", mnist_bundle, file, "--method", method, "--out", tmp_path / "out")
    start = digit if method == "edit" else cfx.load(mnist_bundle).reconstruct([digit])[0]
    assert (pairs[0][1] == start).all()
    outline = (np.asarray(Image.open(tmp_path / "out/figure.png")) == (255, 170, 0)).all(2)
    assert outline.any() == (method == "edit")


def test_a_failed_search_is_not_saved_or_printed_as_an_answer(mnist_bundle, folder, tmp_path):
    arguments = ("--target", 8, "--max-steps", 0, "--out", tmp_path / "out")
    run = cfx_command("explain", mnist_bundle, folder / "a", *arguments)
    assert "No way to 8 at 99% was found: the search ran out of steps" in run.stdout
    assert (tmp_path / "out" / "x-to-8-step_limit.png").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "cat"], "unknown class 'cat'"),
        (["--method", "countex"], "unknown method"),
        (["--device", "cuda:999"], "cannot use"),
        (["--learning-rate", "1"], "does not use"),
        (["--out", "."], "already holds something else"),
    ],
)
def test_bad_input_is_one_line(mnist_bundle, folder, arguments, message):
    run = cfx_command("explain", mnist_bundle, folder, *arguments)
    (line,) = run.stderr.splitlines()
    assert message in line
    assert (run.exit_code, run.stdout) == (1, "")


def test_inspect_vouches_only_for_matching_answers(mnist_bundle, monkeypatch):
    assert "reference answers match" in cfx_command("inspect", mnist_bundle, "--check").stdout
    monkeypatch.setattr(
        cfx.Explainer, "predict", lambda _, images, **__: np.zeros((len(images), 10))
    )
    assert "probabilities are off" in cfx_command("inspect", mnist_bundle, "--check").stderr


def test_each_input_names_its_own_output(mnist_bundle, folder, tmp_path):
    run = cfx_command("explain", mnist_bundle, folder, "--out", tmp_path / "out", "--json")
    lines = [*map(json.loads, run.stdout.splitlines())]
    assert len({line["output"] for line in lines}) == 2
    for line in lines:
        assert np.asarray(Image.open(line["output"])).tolist() == line["image"]


@pytest.mark.parametrize("step", ["open", "fromarray"])
def test_running_out_of_memory_is_named(mnist_bundle, folder, tmp_path, monkeypatch, step):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr(Image, step, exhausted)
    run = cfx_command("explain", mnist_bundle, folder, "--out", tmp_path / "out")
    assert run.exit_code == 1
    assert "not enough memory" in run.stderr
