"""Every route gives the library's answer, also behind nginx, and leaves a line in the log."""

import base64
import io
import json
import os
import select
import socket
import threading

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.server import request_log
from cfx_runtime.server.served_models import open_models
from tests.explainers import same_answers
from tests.server.servers import (
    ENDLESS,
    INFER,
    PREFIX,
    encoded,
    json_request,
    outputs,
    serving,
    tensor,
    wait_until,
)

EXPLAIN, PREDICT = "/v1/models/mnist:explain", "/v1/models/mnist:predict"


def b64(file):
    return base64.b64encode(file).decode()


def by_upload(server, model, files, form):
    query = f"/explain/{model}?target_index=2&pictures={form}"
    return [cfx.Explanation.from_dict(server.call(query, file)[1]) for file in files]


def by_instances(server, model, files, form):
    instances = [{"b64": b64(file)} for file in files]
    request = {"instances": instances, "parameters": {"target": 2, "pictures": form}}
    answer = server.call(f"/v1/models/{model}:explain", request)[1]
    return [*map(cfx.Explanation.from_dict, answer["explanations"])]


@pytest.mark.parametrize("form", ["arrays", "png"])
@pytest.mark.parametrize("model", ["framed", "cropping"])
@pytest.mark.parametrize("route", [by_upload, by_instances])
def test_a_cropping_model_answers_as_the_library_does(proxy, library, pictures, route, model, form):
    files = [*map(encoded, pictures[model][:3]), encoded(pictures[model][0] * 0)]
    served, expected = route(proxy, model, files, form), library[model].explain_batch(files, 2)
    assert same_answers(served, expected).all()
    for name in ("box", "warnings", "method", "options", "bundle_id"):
        assert [getattr(r, name) for r in served] == [getattr(r, name) for r in expected]


def test_a_found_picture_sent_back_has_the_target(proxy, library, pictures):
    images, route = pictures["framed"], "/v2/models/framed/infer"
    answer = proxy.call(route, json_request(images))[1]
    declared = {x["name"]: x["shape"] for x in proxy.call("/v2/models/framed")[1]["outputs"]}
    assert declared["image"] == [-1, 36, 36]
    found = np.reshape(outputs(answer)["image"], (-1, 36, 36))
    assert set(outputs(answer)["status"]) == {"found"}
    back = proxy.call("/v1/models/framed:predict", {"instances": found.tolist()})[1]["predictions"]
    assert np.argmax(back, 1).tolist() == outputs(answer)["target_index"]
    assert np.max(back, 1) == pytest.approx(outputs(answer)["probability"], abs=1e-4)
    crops = proxy.call(route, json_request(pictures["mnist"], preprocessed=True))[1]
    assert len(outputs(crops)["image"]) == pictures["mnist"].size


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
def test_png_tensors_hold_the_same_pixels(proxy, library, digits, binary):
    image = triton.InferInput("image", digits.shape, "UINT8").set_data_from_numpy(digits)
    wanted = [triton.InferRequestedOutput("image", binary_data=binary)]
    with triton.InferenceServerClient(proxy.address + PREFIX) as client:
        files, arrays = (
            client.infer("mnist", [image], outputs=wanted, parameters=given).as_numpy("image")
            for given in ({"pictures": "png"}, {})
        )
    files = files if binary else map(base64.b64decode, files)
    assert (np.array([Image.open(io.BytesIO(file)) for file in files]) == arrays).all()


def test_instances_take_each_form_with_options_of_their_own(server, library, digits):
    file = b64(encoded(digits[3]))
    instances = [
        digits[3].tolist(),
        digits[3, ..., None].tolist(),
        {"image": {"b64": file}, "target": "5", "confidence": 0.5},
        {"image_bytes": {"b64": file}, "max_steps": 0},
        {"data": file, "target": "cat"},
    ]
    answer = server.call(EXPLAIN, {"instances": instances, "parameters": {"target": 8}})[1]
    each = {"confidence": [None, None, 0.5, None, None], "max_steps": [None, None, None, 0, None]}
    targets = [8, 8, "5", 8, "cat"]
    expected = library["mnist"].explain_batch([digits[3]] * 5, targets, on_error="return", **each)
    served = [*map(cfx.Explanation.from_dict, answer["explanations"])]
    assert same_answers(served, expected).all()
    assert [(r.options, r.error) for r in served] == [(r.options, r.error) for r in expected]


def test_predict_takes_the_models_own_floats(server, library, pictures):
    crops, route = pictures["countex-bundle"][:2], "/v1/models/cropping:predict"
    floats = (crops.transpose(0, 3, 1, 2) / 255 - 0.5).tolist()
    answer = server.call(route, {"instances": floats, "parameters": {"preprocessed": True}})[1]
    np.testing.assert_allclose(
        answer["predictions"], library["countex-bundle"].predict(crops), 1e-4
    )
    assert "preprocessed" in server.call(route, {"instances": floats})[1]["error"]
    both = {"instances": [crops[0].tolist(), [[0]]]}
    assert "item 0: this array has the model's own size" in server.call(route, both)[1]["error"]
    warnings = server.call(route, both | {"parameters": {"preprocessed": False}})[1]["warnings"]
    assert warnings[1] == [*library["cropping"].explain(np.zeros((1, 1), np.uint8)).warnings] != []


@pytest.mark.parametrize("route", [EXPLAIN, PREDICT])
@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"instances": []}, "one image or more"),
        ({"instance": [[[0]]]}, "did you mean 'instances'"),
        ({"instances": [[[0, 1], [2]]]}, "neither flat nor nested"),
        ({"instances": [[[256]]]}, "outside the range"),
        ({"instances": [{"b64": "/etc/hosts.png"}]}, "base64"),
        ({"instances": [{"b64": b64(b"junk")}]}, "not a picture"),
        ({"instances": [{"picture": [[0]]}]}, "instance 0 must be nested lists"),
        ({"instances": [{"image": [[0]], "max_step": 1}]}, "did you mean 'max_steps'"),
        ({"instances": [[[0]]], "parameters": {"pictures": "jpeg"}}, "arrays, png"),
    ],
)
def test_a_malformed_instance_says_what_is_wrong(server, route, request_, message):
    status, answer = server.call(route, request_)
    assert (status, message in answer["error"]) == (400, True), answer


def test_the_probes_of_protocol_v1(proxy):
    assert proxy.call("/", headers={"Accept": "application/json"}) == (200, {"status": "alive"})
    assert proxy.call("/v1/models/mnist") == (200, {"name": "mnist", "ready": True})
    assert "mnist" in proxy.call("/v1/models")[1]["models"]


def test_a_hang_up_passes_through_the_proxy(proxy, server, digits):
    connection = proxy.connect()
    body = json.dumps(json_request(digits, **ENDLESS))
    connection.request("POST", PREFIX + INFER, body, {"X-Request-ID": "leaves"})
    wait_until(lambda: server.metric("cfx_requests_in_flight"))
    connection.close()
    assert server.logged("leaves")["code"] == 499


def echoed(server, path, body=None, **headers):
    connection = server.connect()
    connection.request("GET" if body is None else "POST", server.prefix + path, body, headers)
    name = connection.getresponse().headers["X-Request-ID"]
    connection.close()
    return name


def test_every_answer_has_an_id_that_finds_its_line(proxy, server, digits):
    files = [b64(encoded(digits[3])), b64(b"junk")]
    body = json.dumps({"inputs": [tensor("image", "BYTES", [2], files)]})
    assert echoed(proxy, INFER, body, **{"X-Request-ID": 'a "b" \\'}) == 'a "b" \\'
    line = server.logged('a "b" \\')
    assert line.items() >= {"verb": "POST", "path": INFER, "code": 200, "images": 2}.items()
    assert (line["model"], line["statuses"]) == ("mnist", {"found": 1, "invalid_input": 1})
    made = [echoed(proxy, "/nowhere"), echoed(proxy, "/v2", **{"X-Request-ID": "x" * 201})]
    assert [server.logged(name)["code"] for name in made] == [404, 200]
    assert [*map(len, made)] == [32, 32]


def test_the_log_holds_no_token_and_no_image(mnist_bundle, digits, tmp_path):
    (log := tmp_path / "log").write_text("{}\n")
    file, header = encoded(digits[3]), {"Authorization": "Bearer sesame"}
    with serving(mnist_bundle, "--request-log", log, token="sesame") as server:
        server.call("/explain/mnist", file, {"Authorization": "Bearer sesame2"})
        server.call("/explain/mnist?target=sesame", file, header)
        server.call(EXPLAIN, {"instances": [{"data": b64(file), "target": b64(file)}]}, header)
    text = log.read_text()
    assert [json.loads(line).get("code") for line in text.splitlines()] == [None, 401, 400, 400]
    assert "sesame" not in text
    assert b64(file)[:12] not in text


def test_a_log_that_takes_nothing_costs_only_lines(monkeypatch):
    monkeypatch.setattr(request_log, "_MOST_UNWRITTEN", 5)
    (reader, writer), lost, counted = os.pipe(), [], threading.Event()
    with request_log.writing_to(writer, lambda n: (lost.append(n), counted.set())) as record:
        while not counted.is_set():
            record({"time": 0, "path": "x" * 100_000})
        os.close(reader)
    os.close(writer)
    assert sum(lost) > 5


def test_kserves_arguments_name_the_model_and_port_and_leave_the_predictor_alone(
    mnist_bundle, digits
):
    with socket.create_server(("127.0.0.1", 0)) as predictor:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        arguments = ["--model_name", "digits", "--http_port", port, "--workers", 4]
        arguments += ["--predictor_host", f"127.0.0.1:{predictor.getsockname()[1]}"]
        with serving(mnist_bundle, *arguments, port=None) as server:
            assert (server.port, server.call("/v1/models")[1]) == (port, {"models": ["digits"]})
            for verb in ("explain", "predict"):
                request = {"instances": digits[:1].tolist()}
                assert server.call(f"/v1/models/digits:{verb}", request)[0] == 200
        assert select.select([predictor], [], [], 0)[0] == []


def test_a_model_name_must_be_usable_and_tell_which_bundle(bundles):
    two = [bundles["mnist"], bundles["framed"]]
    assert [model.name for model in open_models(two, "cpu", 1, "framed")] == ["mnist", "framed"]
    with pytest.raises(cfx.Error, match="'digits' is none of mnist, framed"):
        open_models(two, "cpu", 1, "digits")
    for name in ("", "a/b"):
        with pytest.raises(cfx.Error, match="pass another --model_name"):
            open_models(two[:1], "cpu", 1, name)
