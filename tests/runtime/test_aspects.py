"""Padding, and cropping before resizing. Pillow's ImageOps and OpenCV are the references."""

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import cfx_runtime as cfx
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.regions import fitted, outside_padding
from tests.server.servers import edited_bundle

RANDOM = np.random.default_rng(0)
SIZES = [*RANDOM.integers(9, 90, (40, 2)).tolist(), [24, 16], [48, 32], [30, 20]]
PICTURES = [Image.fromarray(RANDOM.integers(0, 256, (h, w, 3), np.uint8)) for w, h in SIZES]
COLOUR = (114, 20, 200)


def preprocessing(aspect, channels=3, resize=None, **keys):
    keys |= {"aspect": aspect, "pad_colour": COLOUR if aspect == "pad" else None}
    return Preprocessing(16, 24, channels, resize, "bilinear", **keys)


@pytest.mark.parametrize("resize", [None, (20, 30), (19, 27)])
@pytest.mark.parametrize("aspect", ["pad", "crop"])
def test_the_pixels_are_pillows_and_a_framed_picture_gives_them_again(aspect, resize):
    ours, (height, width) = preprocessing(aspect, resize=resize), resize or (16, 24)
    left, top = round((width - 24) / 2), round((height - 16) / 2)
    for picture in PICTURES:
        given = picture, (width, height), Image.Resampling.BILINEAR
        theirs = ImageOps.pad(*given, COLOUR) if aspect == "pad" else ImageOps.fit(*given)
        pixels, view = ours.read(picture)
        assert np.array_equal(pixels, theirs.crop((left, top, left + 24, top + 16)))
        assert np.array_equal(ours.apply(ours.framed(pixels[None])[0]), pixels)
        assert resize is None or np.array_equal(view.frame, theirs)


def test_opencvs_letterbox_and_slice_round_down():
    keys = {"resizer": "opencv", "antialias": False, "rounding": "down"}
    for picture in map(np.asarray, PICTURES):
        height, width = picture.shape[:2]
        scale = min(16 / height, 24 / width)
        small = cv2.resize(picture, (round(width * scale), round(height * scale)))
        down, across = 16 - small.shape[0], 24 - small.shape[1]
        margins = down // 2, down - down // 2, across // 2, across - across // 2
        padded = cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, value=COLOUR)
        assert preprocessing("pad", **keys).apply(picture) == pytest.approx(padded + 0.0, abs=1)
        side = min(height, width)
        square = picture[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        ours = Preprocessing(16, 16, 3, None, "bilinear", aspect="crop", **keys).apply(picture)
        assert ours == pytest.approx(cv2.resize(square, (16, 16)) + 0.0, abs=1)


@pytest.mark.parametrize("resize", [None, (20, 30)])
@pytest.mark.parametrize("aspect", ["pad", "crop"])
def test_the_box_and_a_region_land_where_the_pixels_do(aspect, resize):
    ours = preprocessing(aspect, 1, resize)
    for width, height in np.multiply(SIZES, 4).tolist():
        region = np.zeros((height, width), bool)
        region[height // 3 :, : width * 3 // 5] = True
        pixels, view = ours.read(picture := Image.fromarray(region * np.uint8(255)))
        inside = fitted("region", region, view)
        shown = outside_padding(view)
        assert (pixels[inside] > 128).all()
        assert not (inside & ~shown).any()
        assert inside[(pixels[..., 0] == 255) & shown].all()
        assert np.array_equal(fitted("region", region | True, view), shown)
        grey = Image.new("RGB", (1, 1), COLOUR).convert("L").getpixel((0, 0))
        assert (pixels[~shown] == grey).all()
        boxed = picture.crop(view.box).resize((24, 16), Image.Resampling.BOX)
        assert np.asarray(boxed)[inside].min(initial=255) > 128
        assert np.asarray(boxed)[pixels[..., 0] == 0].max(initial=0) < 128


def test_padding_does_not_hide_a_blank_picture_nor_fail_on_a_thin_one():
    for size in ((50, 10), (5000, 1)):
        _, view = preprocessing("pad").read(Image.new("RGB", size, "white"))
        assert [warning.code for warning in view.warnings] == ["blank"]


def test_an_edit_leaves_the_padding_as_it_is(mnist_bundle, digits, tmp_path):
    keys = {"aspect": "pad", "pad_colour": [0, 0, 0]}
    bundle = edited_bundle(mnist_bundle, tmp_path / "b", lambda m: m["preprocessing"].update(keys))
    explainer, narrow = cfx.load(bundle), digits[:, :, 9:19]
    padded = np.pad(narrow, [(0, 0), (0, 0), (9, 9)])
    results = explainer.explain_batch([*narrow, *padded], 0, method="edit")
    kept, free = np.split(np.array([result.image for result in results]), 2)
    assert free[..., :9].any()
    assert results[0].box == (-9, 0, 19, 28)
    assert not np.array_equal(kept, padded)
    assert not np.delete(kept, range(9, 19), 2).any()
