"""Each control moves its own measure by the amount asked."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from cfx_runtime.adjustments.controls import CONTROLS, adjusted, controls_for, in_words, measure


def scene(seed, channels=3, dtype=np.uint8, size=(61, 80)):
    """Detail at every scale, as a photograph has, and clear of black and white."""
    noise = np.random.default_rng(seed).normal(size=(channels + 1, *size))
    frequency = np.hypot(np.fft.fftfreq(size[0])[:, None], np.fft.fftfreq(size[1]))
    fields = np.fft.ifft2(np.fft.fft2(noise) / (frequency + 0.02) ** (1 + seed % 3 / 4)).real
    picture = fields[0] + 0.5 * fields[1:]
    picture = 0.4 + 0.07 * (picture - picture.mean()) / picture.std()
    return np.rint(picture.transpose(1, 2, 0) * np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("amount", [-0.3, -0.05, 0.05, 0.3])
def test_a_control_moves_its_measure_by_its_amount(amount, channels, dtype):
    for seed in range(3):
        picture = scene(seed, channels, dtype)
        for name in controls_for(channels):
            changed = adjusted(picture, {name: amount})
            assert (changed.shape, changed.dtype) == (picture.shape, picture.dtype)
            moved = measure(changed)[name] - measure(picture)[name]
            allowed = (0.15 if name == "sharpness" else 0.03) * abs(amount)
            if dtype == np.uint8:  # Rounding loses whatever is under half a level.
                allowed += 0.03 if name in ("sharpness", "saturation") else 0.003
            assert moved == pytest.approx(amount, abs=allowed), name


def test_controls_move_their_measures_together():
    picture = scene(0, dtype=np.uint16)
    amounts = {"brightness": 0.1, "tint": -0.05, "warmth": 0.08, "sharpness": -0.2}
    before, after = measure(picture), measure(adjusted(picture, amounts))
    assert {x: after[x] - before[x] for x in amounts} == pytest.approx(amounts, rel=0.15)


@pytest.mark.parametrize(
    ("name", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_the_measures_see_pillows_changes_at_their_size(name, enhancer):
    picture = scene(1)
    changed = np.asarray(enhancer(Image.fromarray(picture)).enhance(0.7))
    assert measure(changed)[name] - measure(picture)[name] == pytest.approx(np.log(0.7), abs=0.02)


def test_a_blurred_picture_measures_softer():
    picture = scene(0)
    blurred = np.asarray(Image.fromarray(picture).filter(ImageFilter.GaussianBlur(1)))
    assert measure(blurred)["sharpness"] < measure(picture)["sharpness"] - 0.5


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_no_amount_changes_nothing(dtype):
    picture = scene(0, dtype=dtype)
    assert np.array_equal(adjusted(picture, dict.fromkeys(CONTROLS, 0.0)), picture)


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 9, 1), (16, 16, 3), (16, 16)])
@pytest.mark.parametrize("level", [0, 255])
def test_blank_and_tiny_pictures_have_finite_measures(shape, level):
    picture = np.full(shape, level, np.uint8)
    measures = measure(picture)
    assert np.isfinite(list(measures.values())).all()
    assert adjusted(picture, dict.fromkeys(measures, 0.2)).shape == shape


def test_a_grey_picture_has_no_colour_controls():
    with pytest.raises(ValueError, match="no control 'tint'"):
        adjusted(scene(0, channels=1), {"tint": 0.1})


def test_the_words_say_what_the_pixels_do():
    assert in_words("tint", -0.04) == "4% pinker"
    assert in_words("vignette", -0.7) == "50% darker in the corners"
    assert in_words("warmth", 0.004) == "0.4% warmer"
    grey = np.full((9, 9, 3), 100, np.uint8)
    red, green, blue = adjusted(grey, {"tint": -0.1})[0, 0]
    assert green < red == blue
    red, green, blue = adjusted(grey, {"warmth": 0.1})[0, 0]
    assert red > green > blue
    vignetted = adjusted(grey, {"vignette": -0.3})
    assert vignetted[0, 0, 0] < 100 < vignetted[4, 4, 0]
