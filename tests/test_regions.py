"""`region`, `mask` and `box`, for a classifier that crops, through every way in."""

import base64
import io
import json

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image, ImageOps

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.inputs.images import Reading
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.inputs.regions import fitted, read_region
from cfx_runtime.ray import Explain
from tests.commands import cfx_command
from tests.explainers import DRIVERS, open_with, same_answers
from tests.server.servers import edited_bundle, encoded, outputs, serving, tensor
from tests.shapes import shapes

FRAME = (18, 22)
INSIDE = np.s_[2:-2, 2:-2]


@pytest.fixture(scope="module")
def bundle(shapes_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions")
    cfx_export.export(shapes_run, folder / "whole", methods=["edit"])

    def crop(manifest):
        manifest["preprocessing"]["resize"] = FRAME

    return edited_bundle(folder / "whole", folder / "cropping", crop)


@pytest.fixture(scope="module")
def asked(bundle):
    """Images of three sizes, each with its own region."""
    images = [shapes(3, 18 * n, 22 * n, seed=n)[0][n - 1] for n in (1, 2, 3)]
    regions = [np.ones(image.shape[:2], bool) for image in images]
    regions[0][:6], regions[1][:, :13], regions[2][40:] = False, False, False
    expected = cfx.load(bundle).explain_batch(images, region=regions)
    assert all(result.mask.any() for result in expected)
    return images, regions, expected


@pytest.fixture(scope="module")
def server(bundle):
    with serving(bundle) as running:
        yield running


def as_file(region, kind="PNG"):
    return encoded(region.astype(np.uint8) * 255, kind)


@pytest.mark.parametrize("seed", range(30))
def test_a_model_pixel_may_change_only_if_all_that_it_covers_may(seed):
    random = np.random.default_rng(seed)
    resize = [None, 9, (10, 13)][seed % 3]
    width, height = map(int, random.integers(4, 40, 2))
    blocks = Image.fromarray(random.random((3, 3)) < 0.7)
    region = np.asarray(blocks.resize((width, height), Image.Resampling.NEAREST))
    _, view = Preprocessing(6, 8, 1, resize).read(Image.new("L", (width, height)))
    # On a grid that both sizes divide, each new pixel is a whole block.
    across, down = view.scaled
    fine = region.repeat(down, 0).repeat(across, 1).reshape(down, height, across, width)
    left, top, right, bottom = view.crop
    assert (fitted("region", region, view) == fine.all((1, 3))[top:bottom, left:right]).all()


@pytest.mark.parametrize("resize", [None, 40, (48, 64)])
def test_the_box_is_what_the_model_saw(resize):
    x, y = np.meshgrid(np.arange(240), np.arange(150))
    image = np.dstack([x, y, x]).astype(np.uint8)
    pixels, view = Preprocessing(32, 32, 3, resize, "bilinear").read(image)
    again = Image.fromarray(image).crop(view.box).resize((32, 32), Image.Resampling.BILINEAR)
    assert np.abs(np.asarray(again).astype(int) - pixels).max() <= 1


def test_masks_as_people_save_them_are_the_same_region():
    region = np.zeros((32, 48), bool)
    region[8:24, 16:40] = True
    grey = Image.fromarray(region.astype(np.uint8) * 255)
    labels = Image.fromarray(region.astype(np.uint8))
    palette = labels.copy()
    palette.putpalette([0, 0, 0, 128, 0, 0])
    layer = Image.new("RGBA", grey.size, "white")
    layer.putalpha(grey)
    deep = Image.fromarray(region.astype(np.uint16))
    forms = [grey, labels, palette, layer, deep, grey.convert("1")]
    forms.append(ImageOps.colorize(grey, "black", "blue"))
    for picture in forms[:]:
        picture.save(file := io.BytesIO(), "PNG")
        forms.append(file.getvalue())
    forms += [as_file(region, "JPEG"), region.tolist(), region * 1.0, region * 255, region]
    for form in forms:
        assert (read_region("region", form, Reading()) == region).all()


@pytest.mark.parametrize("driver", DRIVERS)
def test_nothing_changes_outside_the_region_or_the_mask(bundle, asked, driver):
    images, regions, expected = asked
    explainer = open_with(driver, bundle)
    alone = [explainer.explain(x, region=as_file(r)) for x, r in zip(images, regions, strict=True)]
    assert same_answers(alone, expected).all()
    for scale, (image, region, result) in enumerate(zip(images, regions, alone, strict=True), 1):
        assert result.box == tuple(scale * edge for edge in (2, 2, 20, 16))
        assert (result.mask.shape, result.mask.dtype) == (FRAME, np.float32)
        assert not result.mask.repeat(scale, 0).repeat(scale, 1)[~region].any()
        assert result.mask[INSIDE].sum() == pytest.approx(result.mask.sum())
        given = np.asarray(Image.fromarray(image).resize(FRAME[::-1]))
        assert (result.image == given)[result.mask == 0].all()
        assert (result.image != given).any()
        assert json.loads(json.dumps(result.to_dict()))["mask"] == result.mask.tolist()
        assert cfx.Explanation.from_dict(result.to_dict()).mask.dtype == np.float32
        assert result.options["region"] is True
    assert not explainer.explain(images[0], alone[0].source).mask.any()


def test_a_region_covers_the_image_as_its_exif_tag_turns_it(bundle, asked):
    (_, image, _), (_, region, _), (_, expected, _) = asked
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(image)).save(file, "PNG", exif=exif)
    result = cfx.load(bundle).explain(file.getvalue(), region=region)
    assert same_answers([result], [expected]).all()
    assert result.box == expected.box
    with pytest.raises(ValueError, match="44 wide and 36 high, with its EXIF tag handled"):
        cfx.load(bundle).explain(file.getvalue(), region=np.rot90(region))


def test_a_bad_region_fails_its_own_row_alone(bundle, asked):
    images, regions, expected = asked
    given = [regions[1], b"junk", np.full(FRAME, 0.5), np.ones((*FRAME, 3)), regions[0], None]
    results = cfx.load(bundle).explain_batch([images[0]] * 6, region=given, on_error="return")
    reasons = ("give region the size of the image", "not a picture", "threshold", "(height, width)")
    assert all(reason in result.error for reason, result in zip(reasons, results, strict=False))
    assert same_answers(results[4:5], expected[:1]).all()
    assert results[5].error is None
    shared = cfx.load(bundle).explain_batch(images, region=regions[1], on_error="return")
    assert [result.error is None for result in shared] == [False, True, False]


def test_a_method_without_a_region_says_how_to_get_one(digits):
    explainer = cfx.load("tests/fixtures/v1/clarity-bundle")
    result = explainer.explain(digits[0])
    assert (result.mask, result.box) == (None, (0, 0, 28, 28))
    with pytest.raises(ValueError, match="export its Clarity run again"):
        explainer.explain(digits[0], region=digits[0] > 0)
    with pytest.raises(ValueError, match="cfx build, whose method patch"):
        cfx.load("tests/fixtures/v2/countex-bundle").explain(digits[0], region=digits[0] > 0)


def test_the_command_takes_a_file_or_a_folder(bundle, asked, tmp_path):
    images, regions, expected = asked
    for folder in ("in/deep", "masks/deep"):
        (tmp_path / folder).mkdir(parents=True)
    for row, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"in/deep/{row}.bmp")
    Image.fromarray(regions[0]).save(tmp_path / "masks/deep/0.PNG")
    Image.fromarray(regions[1]).save(tmp_path / "masks/deep/1.bmp")
    np.save(tmp_path / "masks/deep/2.npy", regions[2])
    for given, mask, wanted in (
        ("in", "masks", expected),
        ("in/deep/0.bmp", "masks/deep/0.PNG", expected[:1]),
    ):
        flags = ("--region", tmp_path / mask, "--json", "--out", tmp_path / "out")
        lines = cfx_command("explain", bundle, tmp_path / given, *flags).stdout.splitlines()
        for line, result in zip(lines, wanted, strict=True):
            np.testing.assert_allclose(json.loads(line)["mask"], result.mask, atol=1e-4)
    (tmp_path / "masks/deep/1.bmp").unlink()
    failed = cfx_command("explain", bundle, tmp_path / "in", "--region", tmp_path / "masks")
    assert "there is no file" in failed.stderr


def assert_served(answer, expected):
    for name, atol in (("image", 1), ("mask", 1e-4)):
        wanted = np.array([getattr(result, name) for result in expected], float)
        np.testing.assert_allclose(np.reshape(answer[name], wanted.shape), wanted, atol=atol)
    assert np.reshape(answer["box"], (-1, 4)).tolist() == [[*result.box] for result in expected]


def test_the_server_takes_files_and_tensors(server, asked):
    images, regions, expected = asked
    files = {"image": [*map(encoded, images)], "region": [*map(as_file, regions)]}
    inputs = [
        tensor(name, "BYTES", [3], [base64.b64encode(file).decode() for file in each])
        for name, each in files.items()
    ]
    assert_served(
        outputs(server.call("/v2/models/cropping/infer", {"inputs": inputs})[1]), expected
    )
    inputs = [
        triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array)
        for name, datatype, array in (
            ("image", "UINT8", np.array([images[1]] * 2)),
            ("region", "BOOL", regions[1][None]),
        )
    ]
    answer = triton.InferenceServerClient(server.address).infer("cropping", inputs)
    assert_served({x: answer.as_numpy(x) for x in ("image", "mask", "box")}, [expected[1]] * 2)
    image, region = files["image"][2], files["region"][2]
    route = f"/explain/cropping?region_bytes={len(region)}"
    assert_served(server.call(route, image + region)[1], expected[2:])
    instances = [
        {name: base64.b64encode(each[row]).decode() for name, each in files.items()}
        for row in (0, 2)
    ]
    instances.insert(1, {"image": images[1].tolist(), "region": regions[1].tolist()})
    request = {"instances": instances, "parameters": {"pictures": "png"}}
    stored = server.call("/v1/models/cropping:explain", request)[1]["explanations"]
    for each, wanted in zip(stored, expected, strict=True):
        assert_served(vars(cfx.Explanation.from_dict(each)), [wanted])
    code, answer = server.call(route, files["image"][0] + region)
    assert code == 400
    assert "the size of the image" in answer["error"]


def test_the_server_takes_no_path_for_a_region(server, asked, tmp_path):
    (tmp_path / "mask.png").write_bytes(as_file(asked[1][0]))
    code, answer = server.call(
        f"/explain/cropping?region={tmp_path}/mask.png", encoded(asked[0][0])
    )
    assert code == 400
    assert "region is no parameter" in answer["error"]


def test_the_ray_stage_reads_regions_from_a_column(bundle, asked):
    images, regions, expected = asked
    stage = Explain(bundle, option_columns={"region": "mask"}, device="cpu")
    files = {"image": [*map(encoded, images), b"junk"], "mask": [*map(as_file, regions), b""]}
    *rows, bad = stage({name: np.array(each, object) for name, each in files.items()}).to_pylist()
    np.testing.assert_allclose([row["mask"] for row in rows], [x.mask for x in expected], atol=1e-4)
    assert [tuple(row["box"]) for row in rows] == [result.box for result in expected]
    assert (bad["mask"], bad["box"]) == (None, None)
