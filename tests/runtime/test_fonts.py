import unicodedata

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from cfx_runtime.drawing import fonts
from tests.commands import cfx_command, succeeded


def drawn(text, width=300, anchor="la"):
    image = Image.new("L", (700, 60), 255)
    fonts.write(ImageDraw.Draw(image), (350, 20), text, width, 0, anchor)
    return np.asarray(image)


@pytest.fixture
def system_fonts():
    if fonts._home("猫") is None:
        pytest.skip("the system has no CJK font; install fonts-wqy-microhei")


@pytest.mark.parametrize("letters", ["éñłőß", "αβγΩά", "жщыЯї", "猫犬鸟ねネ한"])
def test_each_letter_has_a_shape_of_its_own(system_fonts, letters):
    shapes = {drawn(letter).tobytes() for letter in letters}
    codes = {drawn(ascii(letter).strip("'")).tobytes() for letter in letters}
    assert len(shapes - codes) == len(letters)


def test_a_name_is_drawn_alike_however_its_accents_are_stored():
    assert np.array_equal(drawn("café"), drawn(unicodedata.normalize("NFD", "café")))


@pytest.mark.parametrize("anchor", ["la", "ra", "ma", "lm", "rm"])
def test_text_keeps_to_its_place_and_width(system_fonts, anchor):
    image = Image.new("L", (700, 60), 255)
    ImageDraw.Draw(image).text((350, 20), "0.5 for cat", 0, ImageFont.load_default(14), anchor)
    places = [
        np.argwhere(x < 128).min(0) for x in (np.asarray(image), drawn("0.5 for cat", 300, anchor))
    ]
    assert np.abs(places[0] - places[1]).max() <= 1
    assert 80 < np.ptp((drawn("猫 ő кот " * 9, 100, anchor) < 255).any(0).nonzero()) <= 101


def test_a_letter_in_no_font_is_shown_as_its_code(caplog):
    fonts._say_once_that_a_font_is_missing.cache_clear()
    assert np.array_equal(drawn("a\udce9\U0010fffd"), drawn(r"a\udce9\U0010fffd"))
    assert caplog.text.count("install DejaVu Sans") == 1


def test_figures_tell_two_file_names_apart(system_fonts, mnist_bundle, digits, tmp_path):
    figures = set()
    for name in ("кот", "пёс", "猫", "犬"):
        Image.fromarray(digits[3]).save(file := tmp_path / f"{name}.png")
        succeeded(cfx_command("explain", mnist_bundle, file, "--out", out := tmp_path / name))
        figures.add((out / "figure.png").read_bytes())
    assert len(figures) == 4
