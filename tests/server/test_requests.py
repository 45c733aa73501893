"""The upload route, malformed and oversized requests, metrics, and the command itself."""

import base64
import copy
import gzip
import signal
import socket

import numpy as np
import pytest
from click.testing import CliRunner

from cfx_runtime.commands.main import main
from cfx_runtime.server.admission import MAX_BODY_BYTES, MAX_JSON_BYTES
from tests.profiles import tagged
from tests.server.servers import (
    INFER,
    blank_png,
    encoded,
    json_request,
    outputs,
    read_answer,
    serving,
    tensor,
    wait_until,
)

IMAGE = tensor("image", "UINT8", [1, 2, 2, 1], [0, 1, 2, 3])
LENGTH = "Inference-Header-Content-Length"


def test_an_upload_gives_the_librarys_dictionary(server, library, pictures):
    file = encoded(pictures["mnist"][3])
    status, answer = server.call("/explain/mnist?target=8&confidence=0.9&max_steps=50", file)
    assert (status, answer.pop("seconds") > 0) == (200, True)
    assert answer == library["mnist"].explain(file, 8, confidence=0.9, max_steps=50).to_dict()

    file = encoded(pictures["countex-bundle"][0])
    _, answer = server.call("/explain/countex-bundle?target_index=2&exclude=red&exclude=tall", file)
    expected = library["countex-bundle"].explain(file, 2, exclude=["red", "tall"])
    assert answer["concepts"] == expected.to_dict()["concepts"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("target=cat", "unknown class 'cat'"),
        ("target=1&target=2", "given twice"),
        ("target=1&target_index=2", "takes the place of target"),
        ("max_step=1", "did you mean 'max_steps'"),
        ("max_steps=100001", "from 0 to 100,000"),
        ("time_limit=nan", "0 or more seconds"),
        ("radius=wide", "must be a finite number"),
        ("on_error=return", "unknown option"),
        ("exclude=red&exclude=tall", "does not use exclude"),
    ],
)
def test_a_bad_upload_says_what_is_wrong(server, digits, query, message):
    status, answer = server.call(f"/explain/mnist?{query}", encoded(digits[3]))
    assert status == 400
    assert message in answer["error"]


def test_a_form_upload_is_told_the_fix(server):
    status, answer = server.call("/explain/mnist", b"--x", {"Content-Type": "multipart/form-data"})
    assert (status, "--data-binary" in answer["error"]) == (400, True)


def test_nested_data_is_read_like_flat_data(server, digits):
    nested = {"inputs": [tensor("image", "UINT8", digits.shape, digits.tolist())]}
    assert server.call(INFER, nested) == server.call(INFER, json_request(digits))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"datatype": "FP32"}, "scale pixels to 0..255"),
        ({"data": [0, 1, 2, 0.5]}, "whole numbers"),
        ({"data": [0, 1, 2, 256]}, "outside the range"),
        ({"data": [0, 1, 2]}, "has 4 values, not 3"),
        ({"data": [[[0], [1, 2, 3]]]}, "neither flat nor nested"),
        ({"shape": [2, 2]}, "[N, H, W]"),
        ({"shape": [1, 3, 8, 8], "data": [0] * 192}, "channels-first"),
        ({"shape": [28, 28, 3], "data": [0] * 2352}, "a single image"),
        ({"parameters": {"binary_data_size": 4}}, "must be 0 to 0"),
        ({"name": "imgae"}, "did you mean 'image'"),
    ],
)
def test_a_malformed_tensor_says_what_is_wrong(server, change, message):
    status, answer = server.call(INFER, {"inputs": [IMAGE | change]})
    assert status == 400
    assert message in answer["error"]


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"", {}),
        (b"\xff\xfe\xfd", {}),
        (b"[" * 100_000, {}),
        (b'{"id": ' + b"9" * 5000 + b"}", {}),
        (b"{}", {LENGTH: "3"}),
        (b"{}", {LENGTH: "-1"}),
        (b"{}", {"Content-Encoding": "gzip"}),
        (gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}),
    ],
    ids=range(8),
)
def test_a_malformed_body_is_a_400(server, body, headers):
    status, answer = server.call(INFER, body, headers)
    assert (status, set(answer)) == (400, {"error"})


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def infer_request():
    options = {"time_limit": 9, "max_steps": 5, "concepts": ["red"], "method": "countex"}
    return {
        "id": "a",
        "inputs": [IMAGE | {"parameters": {}}, tensor("target", "BYTES", [1], ["bar"])],
        "outputs": [{"name": "status", "parameters": {"binary_data": False}}],
        "parameters": options | {"binary_data_output": False, "timeout": 0, "confidence": 0.5},
    }


def instances_request():
    own = {"image": [[0, 1]], "target": "bar", "exclude": ["red"], "radius": 1, "region": None}
    options = {"target": 1, "pictures": "png", "preprocessed": False}
    return {"instances": [own, {"b64": "AAAA"}], "parameters": options}


@pytest.mark.parametrize(
    ("route", "make"),
    [("/v2/models/{}/infer", infer_request), ("/v1/models/{}:explain", instances_request)],
)
def test_no_wrong_value_anywhere_in_a_request_gives_a_500(server, route, make):
    request = make()
    wrong = [None, True, -1, 0, 1.5, 10**400, float("nan"), "", "[", "\ud800", [], [[]], {"a": []}]
    statuses = set()
    for *parents, key in list(places(request))[1:]:
        for value in wrong:
            holder = changed = copy.deepcopy(request)
            for parent in parents:
                holder = holder[parent]
            holder[key] = value
            statuses.add(server.call(route.format("countex-bundle"), changed)[0])
    assert statuses == {200, 400}


def test_a_long_body_is_refused_before_it_is_sent(server):
    assert read_answer(server.begin(INFER, MAX_BODY_BYTES + 1))[0] == 413


@pytest.mark.parametrize(
    ("make", "headers", "message"),
    [
        (lambda: (bytes(1 << 20) for _ in range(65)), {}, "bytes in a request"),
        (lambda: gzip.compress(bytes(65 << 20), 1), {"Content-Encoding": "gzip"}, "bytes in a"),
        (lambda: b" " * (MAX_JSON_BYTES + 1), {}, "send tensors as binary"),
        (lambda: {"inputs": [IMAGE | {"shape": [1025, 28, 28]}]}, {}, "1,024 images"),
    ],
    ids=["chunked", "compressed", "json", "images"],
)
def test_what_is_too_large_is_a_413(server, make, headers, message):
    status, answer = server.call(INFER, make(), headers)
    assert status == 413
    assert message in answer["error"]


def test_pixels_are_counted_from_the_headers_of_files(server):
    # Cut short, so that any attempt to decode them would give another message.
    status, answer = server.call("/explain/mnist", blank_png(9000, 9000)[:100])
    assert (status, "80,000,000 pixels" in answer["error"]) == (400, True)
    files = [base64.b64encode(blank_png(8000, 8000)[:100]).decode()] * 7
    status, answer = server.call(INFER, {"inputs": [tensor("image", "BYTES", [7], files)]})
    assert (status, "400,000,000 pixels" in answer["error"]) == (413, True)


def test_metrics_count_answers_and_take_no_label_from_a_caller(server, digits):
    found = server.metric("cfx_explanations_total", model="mnist", status="found")
    statuses = outputs(server.call(INFER, json_request(digits))[1])["status"]
    found += statuses.count("found")
    assert server.metric("cfx_explanations_total", model="mnist", status="found") == found
    assert [server.call(f"/v2/models/m{n}/infer", {})[0] for n in range(3)] == [404] * 3
    labels = {sample.labels.get("model", "") for sample in server.samples()}
    assert labels == {"", "mnist", "countex-bundle", "cropping", "framed", "grounded"}


def test_a_token_guards_all_but_the_probes_and_the_page(mnist_bundle, digits):
    guarded = dict.fromkeys(
        ["/metrics", "/v2", "/v2/models", "/v2/models/mnist/ready", "/v1/models/mnist"]
    )
    guarded |= {INFER: json_request(digits), "/explain/mnist": encoded(digits[0])}
    guarded |= dict.fromkeys(["/examples/mnist", "/examples/mnist/0"])
    for verb in ("explain", "predict"):
        guarded[f"/v1/models/mnist:{verb}"] = {"instances": [digits[0].tolist()]}
    with serving(mnist_bundle, token="sesame") as server:
        for path, body in guarded.items():
            assert server.call(path, body)[0] == 401
            for given, status in {"sesam": 401, "sésame": 401, "sesame": 200}.items():
                assert server.call(path, body, {"Authorization": f"Bearer {given}"})[0] == status
        assert {server.call(p)[0] for p in ("/", "/v2/health/live", "/v2/health/ready")} == {200}


def test_sigterm_finishes_the_requests_already_accepted(mnist_bundle, library, digits):
    files = [encoded(digit) for digit in digits]
    with serving(mnist_bundle) as server:
        accepted = [server.begin("/explain/mnist", len(file)) for file in files]
        wait_until(lambda: server.metric("cfx_requests_in_flight") == len(files))
        idle = server.connect()
        idle.request("GET", "/v2")
        idle.getresponse().read()
        server.process.send_signal(signal.SIGTERM)
        assert idle.sock.recv(1) == b""  # The server has begun to stop.
        for connection, file in zip(accepted, files, strict=True):
            connection.send(file)
        answers = [read_answer(connection)[1] for connection in accepted]
        assert server.process.wait() == 0
    for answer, expected in zip(answers, library["mnist"].explain_batch(digits), strict=True):
        assert np.abs(np.array(answer["image"]) - expected.image).max() <= 1


def refusal(*arguments, **environment):
    run = CliRunner().invoke(main, ["serve", *map(str, arguments)], env=environment)
    (line,) = run.stderr.splitlines()
    assert run.exit_code == 1
    return line


def test_what_cannot_be_served_is_one_line(mnist_bundle, tmp_path):
    (tmp_path / "mnist").symlink_to(mnist_bundle)
    assert "both be served as 'mnist'" in refusal(mnist_bundle, tmp_path / "mnist")
    assert "not a bundle" in refusal(tmp_path)
    assert "not empty" in refusal(mnist_bundle, CFX_TOKEN="")
    assert "above 0" in refusal(mnist_bundle, "--timeout", "nan")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(mnist_bundle, "--port", taken.getsockname()[1])


def test_preprocessed_images_are_not_cropped_and_others_of_that_size_are_refused(
    server, library, pictures
):
    crops, route = pictures["countex-bundle"][:2], "/v2/models/cropping/infer"
    expected = library["countex-bundle"].explain_batch(crops, step_rule="adaptive")
    floats = crops.transpose(0, 3, 1, 2) / 255 - 0.5
    as_floats = {"inputs": [tensor("image", "FP32", floats.shape, floats.tolist())]}
    for request in (json_request(crops), as_floats):
        answer = outputs(server.call(route, request | {"parameters": {"preprocessed": True}})[1])
        assert answer["distance"] == pytest.approx([r.distance for r in expected], rel=1e-4)
        assert answer["warnings"] == ["", ""]
    _, answer = server.call("/explain/cropping?preprocessed=true", encoded(crops[0]))
    assert answer["distance"] == pytest.approx(expected[0].distance, rel=1e-4)
    assert "set preprocessed to true" in server.call(route, json_request(crops))[1]["error"]
    assert server.call(route, json_request(crops, preprocessed="yes"))[0] == 400


def test_an_answer_carries_the_warnings_about_its_file(server, library, pictures):
    file = tagged(pictures["countex-bundle"][0] // 16)
    _, answer = server.call("/explain/countex-bundle", file)
    assert answer["warnings"] == [*library["countex-bundle"].explain(file).warnings]
    assert len(answer["warnings"]) == 2
