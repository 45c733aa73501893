import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import cfx_runtime as cfx
from cfx_runtime.datasets.walking import find_images
from cfx_runtime.inputs.preprocessing import Preprocessing

RANDOM = np.random.default_rng(0)
COLOUR = RANDOM.integers(0, 256, (12, 20, 3), np.uint8)
GREY = COLOUR[..., 0]


def encoded(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    image = Image.fromarray(COLOUR)
    image.save(path := tmp_path / "a.PNG")
    exif = Image.Exif()
    exif[0x0112] = 6
    sources = [
        *(COLOUR, np.asfortranarray(COLOUR), image, path, str(path), path.read_bytes()),
        *(np.str_(path), bytearray(path.read_bytes()), torch.tensor(COLOUR)),
        transforms.functional.pil_to_tensor(image),
        encoded(image, "WEBP", lossless=True),
        encoded(image.convert("CMYK"), "TIFF"),
        encoded(image.convert("RGBA")),
        encoded(image.quantize(256)),
        encoded(image.rotate(90, expand=True), exif=exif),
    ]
    for source in sources:
        assert np.array_equal(Preprocessing(12, 20, 3).apply(source), COLOUR)


def test_an_open_file_can_be_read_twice_and_stays_open(tmp_path):
    Image.fromarray(COLOUR).save(path := tmp_path / "a.png")
    with path.open("rb") as file:
        for source in (file, file, io.BytesIO(path.read_bytes())):
            assert np.array_equal(Preprocessing(12, 20, 3).apply(source), COLOUR)
        assert not file.closed
    with pytest.raises(cfx.Error, match="closed file"):
        Preprocessing(12, 20, 3).apply(file)
    with path.open() as file, pytest.raises(cfx.Error, match="mode 'rb'"):
        Preprocessing(12, 20, 3).apply(file)


def test_a_batch_may_be_one_tensor(mnist_bundle, digits):
    explainer, stacked = cfx.load(mnist_bundle), torch.tensor(digits)
    for batch in (stacked, stacked[:, None], stacked[..., None], list(stacked[:, None])):
        assert np.array_equal(explainer.predict(batch), explainer.predict(digits))
    for batch, message in (
        (stacked[:3], "one channels-first image"),
        ((stacked / 255).bfloat16().requires_grad_(), "preprocessed=True"),
        (io.BytesIO(b"one\nfile"), "single image in a list"),
    ):
        with pytest.raises(cfx.Error, match=message):
            explainer.predict(batch)


def test_grey_is_the_same_in_any_depth_or_number_of_channels():
    deep = encoded(Image.fromarray(GREY.astype(np.uint16) * 257))
    for source in (GREY, GREY[..., None], np.dstack([GREY] * 3), deep):
        for channels in (1, 3):
            expected = np.dstack([GREY] * channels)
            assert np.array_equal(Preprocessing(12, 20, channels).apply(source), expected)


def test_transparency_shows_as_white():
    assert Preprocessing(4, 4, 3).apply(Image.new("RGBA", (4, 4))).min() == 255


@pytest.mark.parametrize("seed", range(20))
def test_resize_and_crop_equal_torchvisions(seed):
    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(0, 256, (*random.integers(9, 90, 2), 3), np.uint8))
    crop = int(random.integers(8, 30))
    shorter = crop + int(random.integers(0, 6))
    kind = str(random.choice(["bilinear", "bicubic"]))
    resized = transforms.Resize(shorter, transforms.InterpolationMode(kind))(image)
    ours = Preprocessing(crop, crop, 3, shorter, kind).apply(image)
    assert np.array_equal(ours, transforms.CenterCrop(crop)(resized))


def test_damaged_files_raise_nothing_but_cfx_errors():
    refused = 0
    for format in ("PNG", "JPEG", "WEBP", "BMP", "GIF"):
        whole = encoded(Image.fromarray(COLOUR), format)
        for cut in RANDOM.integers(1, len(whole) // 2, 10):
            try:
                Preprocessing(8, 8, 3).apply(whole[:cut])
            except cfx.Error:
                refused += 1
    assert refused == 50


def test_a_huge_image_is_refused_from_its_header():
    with pytest.raises(cfx.Error, match="80,000,000 pixels"):
        Preprocessing(8, 8, 3).apply(b"P6 9000 9000 255 ")


def test_stray_and_hidden_files_are_not_images(tmp_path):
    for name in ("b.JPG", "a.png", "notes.txt", "._a.png", ".cache/c.png", "more/d.webp"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in find_images(tmp_path)] == ["a.png", "b.JPG", "d.webp"]
