"""The method `adjust` on each route, and on the page."""

import numpy as np
import pytest
import tritonclient.http as triton
from playwright.sync_api import expect

import cfx_runtime as cfx
from cfx_runtime.drivers import loop
from cfx_runtime.server.served_models import Model
from tests.adjust.casts import cast_pictures
from tests.explainers import same_answer
from tests.server.servers import encoded, serving
from tests.server.test_page import drawn, drop, watched

IMAGES, TARGETS = cast_pictures(3, seed=1)[0], [1, 2, 0]


@pytest.fixture(scope="module")
def casts(tiny, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("served") / "casts").symlink_to(tiny.casts)
    with serving(folder) as running:
        yield running


@pytest.fixture(scope="module")
def expected(tiny):
    return cfx.load(tiny.casts, device="cpu").explain_batch(IMAGES, TARGETS, method="adjust")


@pytest.fixture
def page(browser, tmp_path):
    yield from watched(browser.new_page(viewport={"width": 960, "height": 720}), tmp_path)


def test_instances_get_the_librarys_answers(casts, expected):
    instances = [{"image": x, "target": y} for x, y in zip(IMAGES.tolist(), TARGETS, strict=True)]
    request = {"instances": instances, "parameters": {"method": "adjust"}}
    answer = casts.call("/v1/models/casts:explain", request)[1]
    for stored, wanted in zip(answer["explanations"], expected, strict=True):
        served = cfx.Explanation.from_dict(stored)
        assert (same_answer(served, wanted), served.sentence) == (True, wanted.sentence)


def test_a_real_client_gets_the_picture_and_the_amounts(casts, expected):
    image = triton.InferInput("image", IMAGES.shape, "UINT8").set_data_from_numpy(IMAGES)
    target = triton.InferInput("target", [3], "INT64").set_data_from_numpy(np.array(TARGETS))
    with triton.InferenceServerClient(casts.address) as client:
        answer = client.infer("casts", [image, target], parameters={"method": "adjust"})
    names, amounts = zip(*(each.concepts[0] for each in expected), strict=True)
    assert [name.decode() for name in answer.as_numpy("concepts")[:, 0]] == [*names]
    assert answer.as_numpy("weights")[:, 0] == pytest.approx(amounts, abs=1e-3)
    assert np.abs(answer.as_numpy("image").astype(int) - [x.image for x in expected]).max() <= 1


@pytest.mark.parametrize("binary", [True, False])
def test_a_client_may_always_ask_for_the_outputs_of_both_methods(casts, binary):
    image = triton.InferInput("image", IMAGES.shape, "UINT8").set_data_from_numpy(IMAGES)
    names = "concepts", "weights", "changes", "mask"
    asked = {"outputs": [triton.InferRequestedOutput(name, binary) for name in names]}
    with triton.InferenceServerClient(casts.address) as client:
        patch, adjust = (
            client.infer("casts", [image], parameters={"method": method}, **asked)
            for method in ("patch", "adjust")
        )
    assert patch.as_numpy("concepts").size == patch.as_numpy("weights").size == 0
    assert [len(text) for text in adjust.as_numpy("changes")] == [0, 0, 0]
    assert not adjust.as_numpy("mask").any()


def test_warming_up_leaves_its_sessions_closed(tiny, monkeypatch):
    opened, real = [], loop.open_session
    monkeypatch.setattr(loop, "open_session", lambda *x: opened.append(x[1]) or real(*x))
    Model("casts", tiny.casts, "cpu", 1, shares_pixels=False).warm_up()
    assert opened
    assert not [name for name in opened if "adjust" in name]


def test_the_page_shows_the_adjusted_picture_and_its_controls(page, casts, expected):
    page.goto(f"http://{casts.address}")
    page.get_by_label("Method").select_option("adjust")
    page.get_by_label("Target").select_option(label="pink")
    drop(page, "green.png", encoded(IMAGES[0]))
    expect(page.locator("#sentence")).to_have_text(expected[0].sentence)
    expect(page.locator("#bars")).to_contain_text("tint")
    expect(page.locator("#meaning")).to_contain_text("Any change can tip a close call")
    assert np.abs(drawn(page, "counterfactual").astype(int) - expected[0].image).max() <= 1
