"""The method `patch` on each route, and the examples that its bundle offers."""

import asyncio
import io
import json
import math
import threading

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.answers.pngs import from_base64
from cfx_runtime.server.patch_queue import PatchQueue
from cfx_runtime.server.served_models import open_models
from tests.explainers import same_answer
from tests.flawed_parts import spotted
from tests.server.servers import encoded, json_request, outputs

IMAGES, TARGETS = spotted(3, seed=5)[0], [2, 0, 0]


@pytest.fixture(scope="module")
def explainer(tiny):
    return cfx.load(tiny.patches, device="cpu")


@pytest.fixture(scope="module")
def expected(explainer):
    results = explainer.explain_batch(IMAGES, TARGETS)
    assert [result.changes[-1].kind for result in results] == ["added", "erased", "erased"]
    return results


def steps(changes):
    return [(each["kind"], each["box"], each["source"]) for each in changes]


def assert_served(stored, wanted):
    served = cfx.Explanation.from_dict(stored)
    assert same_answer(served, wanted)
    assert served.sentence == wanted.sentence
    assert steps(stored["changes"]) == steps(wanted.to_dict()["changes"])


@pytest.mark.parametrize("form", ["arrays", "png"])
def test_instances_have_the_librarys_changes(plates, expected, form):
    instances = [{"image": x, "target": y} for x, y in zip(IMAGES.tolist(), TARGETS, strict=True)]
    request = {"instances": instances, "parameters": {"pictures": form}}
    answer = plates.call("/v1/models/plates:explain", request)[1]
    for stored, wanted in zip(answer["explanations"], expected, strict=True):
        assert_served(stored, wanted)


def test_a_real_client_gets_the_changes_as_json_and_a_bad_row_has_none(plates, expected):
    image, target = (
        triton.InferInput("image", IMAGES.shape, "UINT8"),
        triton.InferInput("target", [3], "INT64"),
    )
    image.set_data_from_numpy(IMAGES), target.set_data_from_numpy(np.array([*TARGETS[:2], 9]))
    with triton.InferenceServerClient(plates.address) as client:
        answer = client.infer("plates", [image, target])
    *changes, none = map(json.loads, answer.as_numpy("changes"))
    assert [*map(steps, changes)] == [steps(x.to_dict()["changes"]) for x in expected[:2]]
    assert none == []
    assert np.array_equal(answer.as_numpy("image")[:2], [x.image for x in expected[:2]])
    assert np.array_equal(answer.as_numpy("mask")[:2], [x.mask for x in expected[:2]])


def test_adding_can_be_forbidden(plates):
    answer = plates.call("/v2/models/plates/infer", json_request(IMAGES, TARGETS, add=False))[1]
    assert [status == "found" for status in outputs(answer)["status"]] == [False, True, True]
    assert "added" not in str(outputs(answer)["changes"])


def test_an_upload_keeps_to_its_region_and_has_the_figure_of_the_library(plates, explainer):
    (region := np.zeros((24, 30), np.uint8))[:, 15:] = 255
    file, mask = encoded(IMAGES[0]), encoded(region)
    path = f"/explain/plates?target=dark&figure=&pictures=png&region_bytes={len(mask)}"
    answer, wanted = plates.call(path, file + mask)[1], explainer.explain(file, 2, region=region)
    assert_served(answer, wanted)
    assert wanted.changes[0].box[0] >= 15
    assert np.array_equal(from_base64(answer["figure"], np.uint8), wanted.figure())


def test_a_flat_folder_of_examples_leaves_a_bundles_own_in_place(plates, explainer, tiny):
    own, other = (plates.call(f"/examples/{x}")[1]["examples"] for x in ("plates", "cropping"))
    assert [each["name"] for each in other] == ["bar.png"]
    files = [plates.call(f"/examples/plates/{each['id']}")[1] for each in own]
    assert explainer.predict(files).argmax(1).tolist() == [0, 1, 2] * 3 + [0]
    assert [each["name"] for each in own] == [f"example-{number}.png" for number in range(10)]
    training = (Image.open(file) for file in (tiny.folder / "plates" / "pass").iterdir())
    assert any(np.array_equal(Image.open(io.BytesIO(files[0])), each) for each in training)


def test_a_new_request_has_the_next_step_and_leaves_when_its_own_rows_end(tiny):
    (model,) = open_models([tiny.patches], "cpu", 1, shares_pixels=True)
    order, queue = [], PatchQueue(model, lambda rows: None)
    take, joined = queue._turns.take, threading.Event()

    def once_both_are_there():
        joined.wait()
        return take()

    async def ask(name, images):
        question = model.question(images, ["pass"] * len(images), {}, {})
        await queue.explain(question, [*question.rows(lambda: False)[0].values()], math.inf)
        order.append(name)

    async def both():
        asked = asyncio.gather(ask("large", IMAGES.repeat(20, 0)), ask("small", IMAGES[1:2]))
        await asyncio.sleep(0)
        joined.set()
        await asked

    queue._turns.take = once_both_are_there
    asyncio.run(both())
    assert order == ["small", "large"]
