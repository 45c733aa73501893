"""Colour profiles, EXIF, deep TIFF, HEIC, and the warnings about a file."""

import io
import struct
import sys
import warnings

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms

import cfx_runtime as cfx
from cfx_runtime.datasets.walking import find_images
from cfx_runtime.inputs.formats import declared_size
from cfx_runtime.inputs.images import read_image
from cfx_runtime.inputs.preprocessed import Preprocessed
from cfx_runtime.inputs.preprocessing import Preprocessing
from tests import profiles
from tests.commands import cfx_command, succeeded
from tests.profiles import tagged
from tests.server.servers import COUNTEX_BUNDLE, edited_bundle

COLOUR = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
GREY = COLOUR[..., 0]
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def read(source, channels=3, kind=Preprocessing, **keys):
    pixels, view = kind(12, 20, channels, **keys).read(source)
    return pixels.squeeze().astype(int), " ".join(x.message for x in view.warnings)


def tiff(*pages, **options):
    with tifffile.TiffWriter(file := io.BytesIO(), byteorder=options.pop("order", "<")) as writer:
        for page in pages:
            writer.write(page, **options)
    return file.getvalue()


def heic(pixels, **options):
    encoded = pillow_heif.from_pillow(Image.fromarray(pixels))
    encoded.save(file := io.BytesIO(), quality=-1, chroma=444, matrix_coefficients=0, **options)
    return file.getvalue()


@pytest.mark.parametrize("kind", [Preprocessing, Preprocessed])
def test_a_profile_is_applied_ignored_or_warned_of(kind):
    files = [
        tagged(COLOUR),
        tagged(COLOUR, format="TIFF"),
        heic(COLOUR, icc_profile=profiles.ADOBE_RGB),
    ]
    for source in (*files, Image.open(io.BytesIO(files[0]))):
        pixels, warning = read(source, kind=kind, colour_profiles="apply")
        assert np.abs(pixels - profiles.from_adobe(COLOUR)).mean() < 0.5
        assert not warning
        for key, warned in (("ignore", False), (None, True)):
            pixels, warning = read(source, kind=kind, colour_profiles=key)
            assert np.array_equal(pixels, COLOUR)
            assert ("far from sRGB" in warning) == warned


def test_grey_and_cmyk_profiles_are_applied():
    for source in (GREY, GREY.astype(np.uint16) * 257):
        pixels, _ = read(tagged(source, profiles.LINEAR_GREY), 1, colour_profiles="apply")
        assert np.abs(pixels - profiles.srgb_levels(GREY / 255)).max() <= 1
    (cyan := Image.new("CMYK", (20, 12))).paste((255, 0, 0, 0), (0, 0, 10, 12))
    file = tagged(cyan, profiles.GREY_INKS, format="TIFF")
    assert read(file)[0][0, [0, -1]].tolist() == [[0, 255, 255], [255] * 3]
    assert read(file, colour_profiles="apply")[0][0, [0, -1]].tolist() == [[0] * 3, [255] * 3]


def test_srgb_changes_nothing_and_a_profile_near_it_draws_no_warning():
    assert np.array_equal(read(tagged(COLOUR, SRGB), colour_profiles="apply")[0], COLOUR)
    assert not any(read(tagged(COLOUR, each))[1] for each in (SRGB, profiles.NEARLY_SRGB))


@pytest.mark.parametrize(
    "profile", [b"junk", profiles.ADOBE_RGB[:150], profiles.GREY_INKS], ids=len
)
def test_a_profile_that_cannot_be_applied_is_reported(profile):
    pixels, warning = read(tagged(COLOUR, profile), colour_profiles="apply")
    assert np.array_equal(pixels, COLOUR)
    assert "damaged or is for another kind" in warning


def test_a_twelve_bit_tiff_has_its_full_range():
    levels = (GREY.astype(int) * 4095 // 255).reshape(-1, 2)
    packed = b"".join(int(a << 12 | b).to_bytes(3) for a, b in levels)
    tags = {256: 20, 257: 12, 258: 12, 259: 1, 262: 1, 273: 8, 278: 12, 279: len(packed)}
    entries = b"".join(struct.pack("<HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    file = struct.pack("<4sI", b"II*", 8 + len(packed)) + packed + struct.pack("<H", len(tags))
    pixels, warning = read(file + entries + bytes(4), 1)
    assert (pixels.tolist(), warning) == (GREY.tolist(), "")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_white_is_zero_tiff_is_read_right_or_refused_by_name(compression):
    how = {"photometric": "miniswhite", "compression": compression}
    for levels in (255 - GREY, 65535 - GREY.astype(np.uint16) * 257):
        assert np.array_equal(read(tiff(levels, **how), 1)[0], GREY)
    with pytest.raises(ValueError, match="WhiteIsZero, 16 bits a sample, big-endian"):
        read(tiff(levels, order=">", **how))


def test_heic_is_read_upright_and_found_under_each_suffix(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    for file in (heic(COLOUR), heic(np.rot90(COLOUR), exif=exif.tobytes())):
        assert np.array_equal(read(file)[0], COLOUR)
        assert np.prod(declared_size(file)) == 240
    for name in ("a.HEIC", "b.heif", "c.hif"):
        (tmp_path / name).touch()
    assert len(find_images(tmp_path)) == 3


def test_heic_without_its_extra_names_the_extra(monkeypatch):
    file = heic(COLOUR)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match="'heic' extra"):
        read(file)


def test_a_cameras_preview_is_no_second_page():
    image = Image.fromarray(COLOUR)
    assert not read(tagged(image, None, format="MPO", save_all=True, append_images=[image]))[1]


@pytest.fixture(scope="module")
def doubtful(digits):
    three = digits[3]
    frames = {"format": "GIF", "save_all": True, "append_images": [Image.fromarray(digits[4])]}
    return [
        ("one colour", tagged(np.full((50, 40, 3), (200, 0, 30), np.uint8), None)),
        ("one colour", np.zeros_like(three)),
        ("nearly black", tagged(three // 16, None)),
        ("nearly black", tagged(np.uint8(three > 127).repeat(2, 0), None)),
        ("nearly black", np.uint8(three > 127)),
        ("several pages", tiff(three, digits[4])),
        ("several pages", tagged(three, None, **frames)),
    ]


def test_a_doubtful_image_is_reported_by_every_call(mnist_bundle, digits, doubtful):
    explainer = cfx.load(mnist_bundle)
    for words, image in doubtful:
        batch = np.array([digits[3], image]) if hasattr(image, "shape") else [digits[3], image]
        plain, second = explainer.explain_batch(batch)
        assert not plain.warnings
        assert words in second.warnings[0]
        assert explainer.explain(image).warnings[0] == second.warnings[0]
        with pytest.warns(UserWarning, match=f"item 1: .*{words}") as caught:
            explainer.predict(batch)
        assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        explainer.predict(digits)


@pytest.mark.parametrize("preprocessed", [False, True])
def test_locate_warns_of_a_doubtful_image(preprocessed):
    explainer = cfx.load(COUNTEX_BUNDLE.parents[1] / "v2" / "countex-bundle")
    with pytest.warns(UserWarning, match="all one colour") as caught:
        explainer.locate(np.zeros((14, 18, 3), np.uint8), ["red"], preprocessed=preprocessed)
    assert [each.filename for each in caught] == [__file__]


def test_a_bundle_of_format_1_reads_as_it_did_and_warns():
    explainer = cfx.load(COUNTEX_BUNDLE.parents[1] / "v1" / "countex-bundle")
    with pytest.warns(UserWarning, match="item 0 and 1 more: .* far from sRGB"):
        said = explainer.predict([tagged(COLOUR), tagged(np.rot90(COLOUR), orientation=6)])
    assert np.array_equal(said, explainer.predict([COLOUR] * 2))


def test_the_command_prints_a_files_warning_once(mnist_bundle, doubtful, tmp_path):
    (file := tmp_path / "dark.png").write_bytes(doubtful[2][1])
    run = succeeded(cfx_command("explain", mnist_bundle, file, "--out", tmp_path / "out"))
    assert run.stderr.count("nearly black") == 1


def test_a_figure_and_a_region_follow_the_bundles_reading(mnist_bundle, digits, tmp_path):
    keys = {"exif": "ignore", "colour_profiles": "apply"}
    bundle = edited_bundle(mnist_bundle, tmp_path / "b", lambda m: m["preprocessing"].update(keys))
    (region := np.zeros_like(digits[3]))[:, :16] = 255
    seen = profiles.srgb_levels(digits[3] / 255).round().astype(np.uint8)
    written = []
    for name, image, profile, turn in (
        ("tagged", digits[3], profiles.LINEAR_GREY, 3),
        ("plain", seen, None, 1),
    ):
        (folder := tmp_path / name).mkdir()
        (folder / "x.png").write_bytes(tagged(image, profile, turn))
        (folder / "region.png").write_bytes(tagged(region, None, turn))
        flags = "--method", "edit", "--region", folder / "region.png", "--out", folder / "out"
        succeeded(cfx_command("explain", bundle, folder / "x.png", "--target", 8, *flags))
        written.append({file.name: file.read_bytes() for file in (folder / "out").iterdir()})
    assert written[0] == written[1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_damaged_exif_entry_costs_neither_the_picture_nor_its_turn(kind):
    def read(exif):
        Image.fromarray(COLOUR).save(file := io.BytesIO(), kind, exif=b"Exif\0\0" + exif)
        return np.asarray(read_image(file, Preprocessing(8, 8, 3).reading)[0])

    # Turned by a quarter, and with the resolution as text.
    entries = struct.pack("<HHI4sHHI4s", 0x0112, 3, 1, b"\x06", 0x011A, 2, 3, b"72")
    turned = read(b"II*\0\x08\0\0\0\x02\0" + entries + bytes(4))
    assert np.array_equal(turned, np.rot90(read(bytes(20)), -1))


def test_dicom_is_refused_by_name_under_any_suffix(mnist_bundle, tmp_path):
    (scan := tmp_path / "scan.png").write_bytes(bytes(128) + b"DICM")
    with pytest.raises(ValueError, match="DICOM; convert it to PNG as production does"):
        cfx.load(mnist_bundle).predict([scan])


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "CYX"}},
        {"ome": True, "metadata": {"axes": "CYX"}, "photometric": "minisblack"},
        {"photometric": "minisblack"},
    ],
)
def test_a_tiff_with_a_page_for_each_channel_is_not_read_as_its_first(options):
    tifffile.imwrite(file := io.BytesIO(), COLOUR.transpose(2, 0, 1), **options)
    with pytest.raises(cfx.Error, match="channels as separate pages"):
        read(file.getvalue())
    assert (read(tiff(COLOUR))[0] == COLOUR).all()
