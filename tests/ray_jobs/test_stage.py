"""The stage in a user's pipeline, and the command on a Ray that is already running."""

import contextlib
import os
import subprocess
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.ray import Explain, folder_job
from cfx_runtime.ray.clusters import Pool, connected, plan_pool
from tests.explainers import same_answer
from tests.flawed_parts import spotted
from tests.server.servers import CFX, COUNTEX_BUNDLE, edited_bundle, encoded
from tests.shapes import shapes
from tests.test_stored_formats import FIXTURES


@pytest.fixture(scope="module")
def address():
    with connected(None):
        yield ray.get_runtime_context().gcs_address


def test_the_stage_explains_arrays_and_keeps_other_columns(address, mnist_bundle, digits):
    items = [{"id": n, "image": digits[n], "wanted": (n + 1) % 11} for n in range(10)]
    explained = ray.data.from_items(items, override_num_blocks=2).map_batches(
        Explain,
        fn_constructor_args=[mnist_bundle],
        fn_constructor_kwargs={"target_column": "wanted", "confidence": 0.9},
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    *rows, bad = sorted(explained.take_all(), key=lambda row: row["id"])
    expected = cfx.load(mnist_bundle).explain_batch(digits[:9], range(1, 10), confidence=0.9)
    assert [*map(same_answer, map(cfx.Explanation.from_dict, rows), expected)] == [True] * 9
    assert "unknown class 10" in bad["error"]


def test_the_stage_patches_with_each_rows_own_region_and_leave_to_add(tiny, tmp_path):
    sound, bright, dark = spotted(3, seed=5)[0]
    whole, left = np.ones((24, 30), bool), np.tile(np.arange(30) < 12, (24, 1))
    cases = [
        (bright, "pass", whole, False),
        (dark, "bright", whole, True),
        (sound, "dark", left, True),
        (sound, "dark", whole, False),
        (bright, "pass", ~whole, True),
    ]
    items = [
        {"image": encoded(image), "wanted": target, "where": region.tolist(), "may": add}
        for image, target, region, add in cases
    ]
    columns = {"target_column": "wanted", "option_columns": {"region": "where", "add": "may"}}
    table = pa.Table.from_pylist([*items, items[0] | {"image": b"junk"}])
    pq.write_table(Explain(tiny.patches, **columns)(table), file := tmp_path / "out.parquet")
    *rows, bad = pq.read_table(file).to_pylist()
    assert (bad["status"], bad["changes"], bad["mask"]) == ("invalid_input", [], None)
    kinds = [[change["kind"] for change in row["changes"]] for row in rows]
    assert kinds == [["erased"], ["erased", "added"], ["added"], [], []]
    explainer = cfx.load(tiny.patches)
    for row, (image, target, region, add) in zip(rows, cases, strict=True):
        stored = cfx.Explanation.from_dict(row)
        assert not stored.mask[~region].any()
        expected = explainer.explain(image, target, region=region, add=add)
        assert stored.to_dict() == expected.to_dict()
        assert stored.changes == expected.changes


def test_the_stage_takes_preprocessed_images(tmp_path):
    def crop(manifest):
        manifest["preprocessing"] |= {"resize": 20, "normalisation": {}}

    bundle, crops = edited_bundle(COUNTEX_BUNDLE, tmp_path / "bundle", crop), shapes(3)[0]
    expected = cfx.load(COUNTEX_BUNDLE).explain_batch(crops)
    for images in (crops, crops.transpose(0, 3, 1, 2) / 255):
        rows = Explain(bundle, preprocessed=True)({"image": images}).to_pylist()
        assert [*map(same_answer, map(cfx.Explanation.from_dict, rows), expected)] == [True] * 3


def test_a_batch_of_bad_images_has_the_same_schema_as_any_other(mnist_bundle, digits):
    stage = Explain(mnist_bundle, column="bytes", target=8, time_limit=60)
    good = stage(pa.table({"bytes": [encoded(digits[3]), encoded(digits[4])]}))
    bad = stage({"bytes": np.array([b"junk", None], object)})
    assert good.schema == bad.schema
    assert good["status"].to_pylist() == ["found"] * 2
    assert bad["status"].to_pylist() == ["invalid_input"] * 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["images"], "did you mean 'images'"),
        (["image", "source", "cfx_source"], "overwrite the column 'cfx_source'"),
    ],
)
def test_a_wrong_column_is_named(mnist_bundle, columns, message):
    with pytest.raises(cfx.Error, match=message):
        Explain(mnist_bundle)(pa.table({name: [b""] for name in columns}))


def test_a_data_sets_own_columns_are_kept_under_their_names(mnist_bundle):
    own = {"box": ["shelf 3"], "mask": [True], "extras": [7], "method": ["scan"], "options": [1]}
    own |= {"source": ["camera 2"], "status": ["new"], "error": ["none"]}
    file = encoded(np.zeros((30, 40), np.uint8))
    (row,) = Explain(mnist_bundle)(pa.table({"image": [file]} | own)).to_pylist()
    assert {name: [row[name]] for name in own} == own
    assert (row["cfx_box"], row["cfx_mask"], row["cfx_extras"]) == ([0, 0, 40, 30], None, None)
    assert (row["cfx_method"], "step_rule" in row["cfx_options"]) == ("clarity", True)
    stored = cfx.Explanation.from_dict(row)
    assert (stored.source, stored.status, stored.error) == (row["cfx_source"], "found", None)
    assert (stored.box, stored.mask, stored.image.shape) == ((0, 0, 40, 30), None, (28, 28))


def test_the_stage_gives_the_evidence_and_the_maps():
    bundle, images = FIXTURES / "v2" / "countex-bundle", shapes(6)[0]
    rows = Explain(bundle, maps=True)({"image": images}).to_pylist()
    expected = cfx.load(bundle).explain_batch(images, maps=True)
    assert any(result.maps for result in expected)
    for row, result in zip(rows, expected, strict=True):
        assert [(x["name"], x["strength"]) for x in row["seen"]] == [*result.seen]
        assert row["ungrounded"] == [*result.ungrounded]
        assert dict(row["maps"]) == result.to_dict()["maps"]
        assert cfx.Explanation.from_dict(row).to_dict() == result.to_dict()


def test_the_pool_fits_the_cluster(monkeypatch):
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 8.0, "GPU": 2.0})
    assert plan_pool("auto", None, local=False) == Pool("cuda", 2)
    assert plan_pool("cpu", None, local=True) == Pool("cpu", 8)
    assert plan_pool("cpu", 20, local=False) == Pool("cpu", 20)
    with pytest.raises(cfx.Error, match="needs a GPU, and Ray has 2 for 3"):
        plan_pool("cuda", 3, local=True)


def test_ray_accepts_the_plan_of_a_job_on_gpus(address, mnist_bundle, tmp_path, monkeypatch):
    (tmp_path / "a.png").touch()
    monkeypatch.setattr(folder_job, "connected", contextlib.nullcontext)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 8.0, "GPU": 2.0})
    monkeypatch.setattr(ray.data.Dataset, "iter_batches", mock.Mock(side_effect=StopIteration))
    real = ray.data.Dataset.map_batches
    with (
        mock.patch.object(ray.data.Dataset, "map_batches", autospec=True, side_effect=real) as plan,
        pytest.raises(StopIteration),  # It would now wait for a GPU.
    ):
        folder_job.explain_folder(
            mnist_bundle, tmp_path, tmp_path / "out", 8, False, {}, "cuda", None, 1
        )
    assert plan.call_args.kwargs["num_gpus"] == 1


def test_on_a_running_cluster_odd_files_get_a_row_and_links_stay_inside(address, tmp_path):
    folder, (image,) = tmp_path / "in", shapes(1)[0]
    folder.mkdir()
    for file in ("in/a.PNG", "in/.hidden.png", os.fsdecode(b"in/\xff.png"), "outside.png"):
        Image.fromarray(image).save(tmp_path / file)
    (folder / "notes.txt").touch()
    (folder / "inside.png").symlink_to("a.PNG")
    (folder / "outside.png").symlink_to(tmp_path / "outside.png")
    (folder / "loop.png").symlink_to("loop.png")
    os.mkfifo(folder / "pipe.png")

    command = [CFX, "ray", COUNTEX_BUNDLE, folder, "--out", tmp_path / "out", "--address", address]
    command += ["--actors", "1", "--target", "post", "--exclude", "tall"]
    # Otherwise Ray swaps a loopback address for the machine's outer one.
    environment = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    run = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    assert "3 found" in run.stdout, run.stderr
    rows = {row["file"]: row for row in pq.read_table(tmp_path / "out").to_pylist()}
    expected = cfx.load(COUNTEX_BUNDLE).explain(image, "post", exclude=["tall"])
    for name in ("a.PNG", "inside.png", "\\udcff.png"):
        assert same_answer(cfx.Explanation.from_dict(rows.pop(name)), expected)
    assert {name: row["error"].removeprefix(name) for name, row in rows.items()} == {
        "outside.png": " is a link that leads outside the folder",
        "loop.png": " is not a readable file",
        "pipe.png": " is not a readable file",
    }
