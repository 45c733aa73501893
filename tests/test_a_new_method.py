"""A method that the runtime has never heard of, with an input, an option and outputs of its own."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import tritonclient.http as triton
from PIL import Image

import cfx_export
import cfx_runtime as cfx
from cfx_export import exporting
from cfx_export.graphs.values import Port
from cfx_export.search.restriction import restricted
from cfx_runtime.bundle.declarations import Input, Option, Output
from cfx_runtime.ray import Explain
from tests.commands import cfx_command
from tests.explainers import DRIVERS, open_with, same_answers
from tests.server.servers import serving
from tests.tiny_runs import shape_cases

LATENT = 16
FREE = Input("array", "free", (LATENT,), help="1 for each latent that may move.")


def held(clarity):
    """Clarity on the latents that the caller frees. It counts those that moved noticeably."""

    def outcome(offset):
        moved = (abs(offset) > Port("noticeable", (1,))).to_float().sum(1)
        return with_extras(clarity.outcome(offset), offset=offset, moved=moved)

    def outcome_in_torch(pixels, offset, answer):
        moved = (offset.abs() > 0.25).sum(1, keepdim=True)
        ended = clarity.outcome_in_torch(pixels, offset, answer)
        return with_extras(ended, offset=offset, moved=moved)

    def with_extras(ended, **extras):
        return replace(ended, extras=ended.extras | extras)

    search = clarity.rules["adaptive"]
    search = replace(search, defaults=search.defaults | {"noticeable": 0.25}, fallback=None)
    return replace(
        clarity,
        rules={"adaptive": restricted(search, FREE)},
        fallbacks={},
        inputs={"free": FREE},
        options={"noticeable": Option("non_negative", "noticeable", help="The least move.")},
        outputs=clarity.outputs
        | {"offset": Output("array", "offset", shape=(LATENT,)), "moved": Output("count", "moved")},
        outcome=outcome,
        outcome_in_torch=outcome_in_torch,
    )


@pytest.fixture(scope="module")
def bundle(shapes_run, tmp_path_factory):
    plan_run = exporting.plan_run

    def with_the_method(*arguments):
        plan = plan_run(*arguments)
        return replace(plan, methods={"held": lambda: held(plan.methods["clarity"]())})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exporting, "plan_run", with_the_method)
        cfx_export.export(shapes_run, path := tmp_path_factory.mktemp("new") / "held")
    return path


@pytest.fixture(scope="module")
def asked(bundle):
    images, targets = shape_cases(6)
    free = np.random.default_rng(0).random((6, LATENT)) < 0.7
    noticeable = np.linspace(0, 0.5, 6, dtype=np.float32)
    options = {"free": free, "noticeable": noticeable}
    return images, targets, options, cfx.load(bundle).explain_batch(images, targets, **options)


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_library_gives_each_image_its_own_input_and_option(bundle, asked, driver):
    images, targets, options, expected = asked
    explainer = open_with(driver, bundle)
    alone = [
        explainer.explain(image, target, free=free, noticeable=least)
        for image, target, free, least in zip(images, targets, *options.values(), strict=True)
    ]
    assert same_answers(alone, expected).all()
    for result, free, least in zip(alone, *options.values(), strict=True):
        offset = result.extras["offset"]
        assert offset[free].any()
        assert not offset[~free].any()
        assert result.extras["moved"] == (abs(offset) > least).sum()
        assert json.dumps(result.to_dict()["extras"], allow_nan=False)


def test_a_bad_input_fails_its_own_row_alone(bundle, asked):
    images, explainer = asked[0][:4], cfx.load(bundle)
    free = [np.ones(LATENT), np.ones(3), None, np.full(LATENT, np.nan)]
    errors = [x.error for x in explainer.explain_batch(images, free=free, on_error="return")]
    assert errors == [
        None,
        "free must have shape (16,), not (3,)",
        None,
        "free holds NaN or infinity",
    ]
    with pytest.raises(ValueError, match="got 2 values of free for 4 inputs"):
        explainer.explain_batch(images, free=np.ones((2, LATENT)))
    with pytest.raises(TypeError, match="did you mean 'noticeable'"):
        explainer.explain(images[0], noticable=1)


def test_the_command_has_flags_for_them(bundle, asked, tmp_path):
    images, _, options, _ = asked
    for folder in ("in/deep", "free/deep"):
        (tmp_path / folder).mkdir(parents=True)
    for row, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"in/deep/{row}.png")
        np.save(tmp_path / f"free/deep/{row}.npy", options["free"][row])
    assert "1 for each latent that may move" in cfx_command("explain", bundle, "--help").stdout
    for given, free in (("free", options["free"]), ("free/deep/2.npy", options["free"][2])):
        flags = ("--noticeable", "0.1", "--free", tmp_path / given, "--json")
        lines = cfx_command("explain", *flags, bundle, tmp_path / "in").stdout.splitlines()
        expected = cfx.load(bundle).explain_batch(images, free=free, noticeable=0.1)
        assert [json.loads(x)["extras"] for x in lines] == [x.to_dict()["extras"] for x in expected]
    (tmp_path / "free/deep/4.npy").unlink()
    failed = cfx_command("explain", bundle, tmp_path / "in", "--free", tmp_path / "free")
    assert "there is no file" in failed.stderr
    assert not failed.stdout


@pytest.mark.parametrize("binary", [True, False])
def test_the_server_takes_and_gives_them_as_tensors(server, asked, binary):
    images, targets, options, expected = asked
    client = triton.InferenceServerClient(server.address)
    inputs = []
    for name, array in {"image": images, "target": np.array(targets), **options}.items():
        inputs.append(triton.InferInput(name, array.shape, triton.np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, binary)
    outputs = [triton.InferRequestedOutput(name, binary) for name in ("offset", "moved")]
    answer = client.infer("held", inputs, outputs=outputs)
    for name in ("offset", "moved"):
        wanted = [result.extras[name] for result in expected]
        np.testing.assert_allclose(answer.as_numpy(name), wanted, atol=1e-4)
    described = client.get_model_metadata("held")
    assert {"name": "free", "datatype": "FP32", "shape": [-1, LATENT]} in described["inputs"]
    assert {"name": "moved", "datatype": "INT64", "shape": [-1]} in described["outputs"]


@pytest.fixture(scope="module")
def server(bundle):
    with serving(bundle) as running:
        yield running


def test_the_ray_stage_reads_them_from_columns(bundle, asked):
    images, targets, options, expected = asked
    columns = {"free": "may_move", "noticeable": "least"}
    stage = Explain(bundle, target_column="wanted", option_columns=columns, device="cpu")
    batch = {"image": images, "wanted": np.array(targets)}
    table = stage(batch | {columns[name]: values for name, values in options.items()})
    assert table["extras"].to_pylist() == [result.to_dict()["extras"] for result in expected]
    assert table.schema.field("extras").type.field("moved").type == pa.int64()
