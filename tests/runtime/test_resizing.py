"""Each resizer against the library whose arithmetic it matches."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

import cfx_runtime as cfx
from cfx_runtime.bundle import records
from cfx_runtime.inputs.preprocessing import Preprocessing

OPENCV = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "lanczos": cv2.INTER_LANCZOS4,
    "area": cv2.INTER_AREA,
}


def cases():
    """Noise, so that any shift shows, made larger, smaller, or one of each."""
    random = np.random.default_rng(0)
    sizes = [(64, 48, 32, 24), (8, 8, 32, 24), (150, 200, 32, 32), (20, 9, 20, 30), (1, 1, 3, 2)]
    for index, (*old, height, width) in enumerate([*sizes, *random.integers(2, 70, (60, 4))]):
        image = random.integers(0, 256, (*old, 3 if index % 2 else 1), np.uint8)
        yield image, (int(height), int(width))


def ours(image, size, *how):
    return Preprocessing(*size, image.shape[2], None, *how).apply(image).astype(float)


@pytest.mark.parametrize(
    ("interpolation", "antialias"),
    [(kind, False) for kind in OPENCV if kind != "lanczos"] + [(kind, True) for kind in OPENCV],
)
def test_torchs_resize(interpolation, antialias):
    smooths = antialias and interpolation not in ("nearest", "area")
    for image, size in cases():
        batch = torch.tensor(image).permute(2, 0, 1)[None].float()
        theirs = functional.interpolate(batch, size, mode=interpolation, antialias=smooths)
        expected = theirs[0].permute(1, 2, 0).clip(0, 255).numpy()
        assert np.abs(ours(image, size, interpolation, antialias, "torch") - expected).max() < 0.51


@pytest.mark.parametrize("interpolation", OPENCV)
def test_opencvs_resize(interpolation):
    """OpenCV computes in fixed point, so it may round the other way."""
    for image, size in cases():
        expected = np.atleast_3d(cv2.resize(image, size[::-1], interpolation=OPENCV[interpolation]))
        error = np.abs(ours(image, size, interpolation, False, "opencv") - expected).max()
        assert error <= (interpolation != "nearest"), (image.shape, size)


@pytest.mark.parametrize("interpolation", OPENCV)
def test_pillows_resize(interpolation):
    resample = Image.Resampling[interpolation.replace("area", "box").upper()]
    for image, size in cases():
        picture = Image.fromarray(image if image.shape[2] == 3 else image[..., 0])
        expected = np.atleast_3d(picture.resize(size[::-1], resample))
        assert np.array_equal(ours(image, size, interpolation, True, "pillow"), expected)


@pytest.mark.parametrize(
    ("interpolation", "row"),
    [
        ("nearest", [200, 90, 170, 5]),
        ("bilinear", [175, 152, 129, 19]),
        ("bicubic", [191, 183, 136, 0]),
    ],
)
def test_a_stored_description_without_a_resizer_keeps_its_arithmetic(interpolation, row):
    """The rows are what the release that had no `resizer` gave."""
    stored = {"height": 1, "width": 4, "channels": 1, "resize": None, "antialias": False}
    preprocessing = records.parse(Preprocessing, stored | {"interpolation": interpolation}, "")
    image = np.array([[0, 200, 30, 255, 90, 10, 170, 60, 240, 5, 120]], np.uint8)
    assert preprocessing.apply(image).ravel().tolist() == row


def test_the_text_that_stored_runs_digest_stays_the_same():
    assert repr(Preprocessing(8, 8, 3)) == (
        "Preprocessing(height=8, width=8, channels=3, resize=None, interpolation='bicubic', "
        "antialias=True)"
    )


@pytest.mark.parametrize(
    ("how", "advice"),
    [(("lanczos", False, "pillow"), 'resizer = "opencv"'), (("bilinear", True, "opencv"), "area")],
)
def test_a_resize_that_a_library_lacks_is_refused(how, advice):
    with pytest.raises(cfx.Error, match=advice):
        Preprocessing(8, 8, 3, None, *how)
