"""16-bit scans reach the model whole and come back whole, or are refused."""

import base64
import io
import json
import re
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from playwright.sync_api import expect

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.answers.pngs import as_png, from_png
from cfx_runtime.inputs.normalisation import Normalisation
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_training.data.sources import read_data
from tests.commands import cfx_command, succeeded
from tests.server.servers import serving
from tests.server.test_page import downloaded, drawn
from tests.small_models import CLASSES, balanced_model, blotches, described, saved
from tests.tiny_clip import tiny_clip

NOISE = np.random.default_rng(0).integers(0, 65536, (12, 20, 4), np.uint16)
SCANS = (blotches(40, 30, 30) * 4095).astype(np.uint16)
SCANS[:, 15, 15] = 65535  # A marker.


def deep(height=12, width=20, channels=3, white=65535, **keys):
    return Preprocessing(height, width, channels, bits=16, white_level=white, **keys)


def tiff(levels, **options):
    tifffile.imwrite(file := io.BytesIO(), levels, **options)
    return file.getvalue()


def by_opencv(suffix, levels):
    order = [2, 1, 0, 3][: levels.shape[2]] if levels.ndim == 3 else slice(None)
    return cv2.imencode(suffix, np.ascontiguousarray(levels[..., order]))[1].tobytes()


def in_production(scans):
    """Three equal channels, cropped from 30 to 24, over 4095."""
    return torch.tensor(scans[:, None, 3:27, 3:27].astype("f4")).repeat(1, 3, 1, 1) / 4095


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("deep"), balanced_model(in_production(SCANS))
    expected = model(in_production(SCANS)).softmax(1).numpy()
    files = saved(folder / "scans", SCANS, expected.argmax(1))
    spec = described(model, resize=30, scale=65535, std=4095)
    cfx_export.build(folder / "scans", folder / "deep", spec)
    return SimpleNamespace(
        folder=folder,
        bundle=folder / "deep",
        explainer=cfx.load(folder / "deep", "cpu"),
        model=model,
        spec=spec,
        files=files,
        expected=expected,
    )


@pytest.mark.parametrize("levels", [NOISE[..., 0], NOISE[..., :3], NOISE], ids=np.shape)
def test_every_bit_of_a_file_is_read(levels):
    photometric = "rgb" if levels.ndim == 3 else None
    sources = [levels, levels.astype(">u2"), by_opencv(".png", levels)]
    for order in "<>":
        for compression in (None, "zlib"):
            how = {"photometric": photometric, "byteorder": order, "compression": compression}
            sources.append(tiff(levels, **how))
    if levels is not NOISE:
        sources.append(by_opencv(".pnm", levels))
    expected = np.broadcast_to(np.atleast_3d(levels)[..., :3], (12, 20, 3))
    for source in sources:
        assert np.array_equal(deep(transparency="drop").apply(source), expected)


def test_colour_in_planes_is_refused_by_name():
    file = tiff(NOISE[..., :3].transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    with pytest.raises(cfx.Error, match="in planes"):
        deep().apply(file)


def test_a_turned_colour_file_keeps_its_bits():
    file = tiff(np.rot90(NOISE[..., :3]), photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert np.array_equal(deep().apply(file), NOISE[..., :3])


def test_an_answers_png_is_what_opencv_reads():
    file = as_png(NOISE[..., :3])
    theirs = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    assert np.array_equal(theirs[..., ::-1], NOISE[..., :3])
    assert np.array_equal(from_png(file, np.uint8), NOISE[..., :3])


@pytest.mark.parametrize("size", [(7, 9), (20, 31)])
def test_a_resize_keeps_the_bits(size):
    levels = NOISE[..., :3] // 16
    ours = deep(*size, resizer="opencv", interpolation="bilinear", antialias=False).apply(levels)
    assert np.abs(ours.astype(int) - cv2.resize(levels, size[::-1])).max() <= 1
    grey = Image.fromarray(levels[..., 0])
    theirs = np.asarray(grey.resize(size[::-1], Image.Resampling.BILINEAR))
    ours = deep(*size, 1, interpolation="bilinear").apply(grey)[..., 0]
    assert np.abs(ours.astype(int) - theirs).max() <= 1


def test_padding_has_its_colour_in_the_datas_range():
    padded = deep(20, 20, white=4095, aspect="pad", pad_colour=(255, 0, 51)).apply(NOISE[..., 0])
    assert padded[0, 0].tolist() == [4095, 0, 819]
    assert np.array_equal(padded[4:16, :, 1], NOISE[..., 0])


@pytest.mark.parametrize("channels", [1, 3])
def test_eight_bits_refuse_only_what_they_would_harm(channels):
    fine = np.random.default_rng(0).random((90, 90, channels)).squeeze()
    marked = fine * 4095
    marked[0], marked[1] = np.linspace(0, 65535, 180).reshape(2, 90, *[1] * (channels == 3))
    eight = Preprocessing(90, 90, channels)
    for levels in (fine * 255, fine * 4095, fine * 2**14, fine * 9000 + 30000, marked):
        with pytest.raises(cfx.Error, match="would lose its detail"):
            eight.apply(by_opencv(".png", levels.astype(np.uint16)))
    for levels in (fine * 65535, (fine * 30).round() * 257):
        pixels = eight.apply(by_opencv(".png", levels.astype(np.uint16)))
        assert np.abs(pixels.squeeze() - levels / 257).max() <= 1


def test_an_eight_bit_picture_is_taken_only_where_its_white_is_plain():
    picture = (NOISE[..., :3] >> 8).astype(np.uint8)
    assert np.array_equal(deep().apply(picture), picture.astype(int) * 257)
    with pytest.raises(cfx.Error, match="pass the 16-bit original"):
        deep(white=4095).apply(picture)


def test_the_model_gets_what_production_gives_it(built):
    predict = built.explainer.predict
    for actual in (
        predict(built.files),
        predict(SCANS),
        predict(torch.from_numpy(SCANS)[:, None]),
        predict(SCANS[:, 3:27, 3:27], preprocessed=True),
        predict(in_production(SCANS), preprocessed=True),
    ):
        assert np.abs(actual - built.expected).max() < 1e-3
    succeeded(cfx_command("inspect", built.bundle, "--check"))


def test_an_answer_keeps_every_bit_that_it_does_not_change(built):
    results = built.explainer.explain_batch(built.files[:8])
    found = [(x, scan) for x, scan in zip(results, SCANS, strict=False) if x.status == "found"]
    assert len(found) >= 4
    for result, scan in found:
        assert result.image.dtype == np.uint16
        answer = result.image[..., 0]
        assert np.array_equal(answer[result.mask == 0], scan[result.mask == 0])
        assert np.median(answer[result.mask > 0]) > 255
        assert built.model(in_production(answer[None])).argmax() == result.target_index
        assert result.distance < 3 * (result.mask > 0).sum() + 48
        stored = cfx.Explanation.from_dict(json.loads(json.dumps(result.to_dict())))
        assert np.array_equal(stored.image, result.image)
        for figure in (result.figure(), stored.figure(), stored.figure(scan)):
            assert 40 < np.asarray(figure)[90:240, 30:220].mean() < 215


def test_the_command_writes_sixteen_bits(built, tmp_path):
    run = succeeded(
        cfx_command("explain", built.bundle, built.files[0], "--json", "--out", tmp_path)
    )
    written = np.asarray(Image.open(json.loads(run.stdout)["output"]))
    assert np.array_equal(written, built.explainer.explain(built.files[0]).image[..., 0])


def test_an_audit_scores_and_shows_the_scans(built, tmp_path):
    labels = built.expected.argmax(1)
    labels[:3] = (labels[:3] + 1) % 3
    saved(tmp_path / "val", SCANS, labels)
    Image.new("L", (4, 4), 255).save(tmp_path / "cue.png")
    found = cfx.audit(
        built.explainer, tmp_path / "val", tmp_path / "a", cues=[tmp_path / "cue.png"]
    )
    assert (found["images"], found["correct"]) == (40, 37)
    shown = re.findall(
        r"data:image/jpeg;base64,([\w+/=]+)", (tmp_path / "a/report.html").read_text()
    )
    means = [np.asarray(Image.open(io.BytesIO(base64.b64decode(x)))).mean() for x in shown]
    assert 60 < np.median(means) < 200


def test_the_server_takes_and_gives_sixteen_bits(built):
    scan, expected = SCANS[0], built.explainer.explain(SCANS[0], borrow=False).image
    image = {"name": "image", "datatype": "UINT16", "shape": [1, 30, 30], "data": [scan.tolist()]}
    with serving(built.bundle) as server:
        _, answer = server.call("/v2/models/deep/infer", {"inputs": [image]})
        _, said = server.call("/v1/models/deep:predict", {"instances": [scan.tolist()]})
        path = "/explain/deep?pictures=png&originals=true"
        _, upload = server.call(path, built.files[0].read_bytes())
    (output,) = (x for x in answer["outputs"] if x["name"] == "image")
    assert (output["datatype"], output["data"]) == ("UINT16", expected.ravel().tolist())
    assert np.allclose(said["predictions"], built.expected[:1], atol=1e-3)
    assert np.array_equal(cfx.Explanation.from_dict(upload).image, expected)
    viewable = from_png(base64.b64decode(upload["viewable"]), np.uint8)
    assert np.abs(viewable - (expected / 4095 * 255).clip(0, 255)).max() <= 0.51


def test_the_page_shows_twelve_bits_in_their_greys_and_saves_all_sixteen(built, browser):
    expected = built.explainer.explain(SCANS[0], borrow=False)
    with serving(built.bundle) as server, browser.new_page() as page:
        page.goto(f"http://{server.address}")
        page.get_by_text("Drop an image here").wait_for()
        page.set_input_files("#file", built.files[0])
        expect(page.locator("#sentence")).to_have_text(expected.sentence)
        seen, answer, change = (
            drawn(page, re.compile(name))
            for name in ("what the model saw", "counterfactual|best attempt", "difference")
        )
        _, saved_file = downloaded(page, re.compile("counterfactual|best attempt"))
    scan, edited = SCANS[0, 3:27, 3:27, None], expected.image[3:27, 3:27]
    for shown, levels in ((seen, scan), (answer, edited)):
        assert np.abs(shown - (levels / 4095 * 255).clip(0, 255)).max() <= 0.51
    is_coloured, moved = np.ptp(change, axis=2) > 0, np.abs(edited.astype(int) - scan).max(2)
    assert (is_coloured[moved == moved.max()].all(), is_coloured[moved == 0].any()) == (True, False)
    assert np.array_equal(from_png(saved_file, np.uint8), expected.image)


def test_the_ray_stage_takes_and_gives_sixteen_bits(built):
    from cfx_runtime.ray import Explain

    rows = Explain(built.bundle, device="cpu")({"image": SCANS[:2]}).to_pylist()
    for row, result in zip(rows, built.explainer.explain_batch(SCANS[:2]), strict=True):
        assert np.array_equal(cfx.Explanation.from_dict(row).image, result.image)


def test_a_build_asks_what_twelve_bits_are_divided_by(built, tmp_path):
    with pytest.raises(cfx.Error, match="std = 4095 if it divides by 4095"):
        cfx_export.build(built.folder / "scans", tmp_path / "b", described(built.model))


def test_a_fitted_head_stretches_twelve_bits_itself(built, tmp_path):
    cfx_export.build(built.folder / "scans", tmp_path / "b", described(built.model), fit_head=True)
    said = cfx.load(tmp_path / "b", "cpu").predict(built.files).argmax(1)
    assert (said == built.expected.argmax(1)).mean() > 0.6


def test_a_data_sets_floats_keep_sixteen_bits():
    tensors = [torch.tensor(scan.astype("f4"))[None] / 65535 for scan in SCANS[:2]]
    assert np.array_equal(np.array(read_data(tensors).train.images)[..., 0], SCANS[:2])


def test_eight_bits_refuse_floats_of_twelve():
    floats = SCANS[0, None, :12, :12].astype("f4")
    for normalisation, tensor in (
        (Normalisation(std=(4095,), scale=65535), floats / 4095),
        (Normalisation(), floats / 65535),
    ):
        with pytest.raises(cfx.Error, match="would lose its detail"):
            normalisation.pixels(tensor, (12, 12, 1))


def test_the_server_and_ray_take_an_array_of_the_models_size_only_as_stated(built):
    from cfx_runtime.ray import Explain

    crop = SCANS[0, 3:27, 3:27]
    for stated, error in ((None, True), (False, False), (True, False)):
        stage = Explain(built.bundle, device="cpu", preprocessed=stated, max_steps=0)
        assert bool(stage({"image": crop[None]})["error"][0].as_py()) == error
    with serving(built.bundle) as server:
        silent, whole, cropped = (
            server.call("/v1/models/deep:predict", {"instances": [crop.tolist()], "parameters": x})
            for x in ({}, {"preprocessed": False}, {"preprocessed": True})
        )
    assert (silent[0], whole[0]) == (400, 200)
    assert np.allclose(cropped[1]["predictions"], built.expected[:1], atol=1e-3)
    assert whole[1]["predictions"] != cropped[1]["predictions"]


def test_words_come_from_sixteen_bits_too(built, tmp_path):
    how = {"words": True, "clip": tiny_clip(tmp_path / "clip"), "concepts": [*CLASSES, "dark"]}
    cfx_export.build(built.folder / "scans", tmp_path / "b", built.spec, **how)
    results = cfx.load(tmp_path / "b", "cpu").explain_batch(built.files[:8], method="countex")
    chances = [result.source_probability for result in results]
    assert np.allclose(chances, built.expected[:8].max(1), atol=1e-3)
