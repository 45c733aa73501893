"""Maps, and what an image shows, on each route."""

from urllib.parse import urlencode

import numpy as np
import pytest

import cfx_runtime as cfx
from cfx_runtime.answers.pngs import from_base64
from tests.server.servers import encoded, json_request, outputs
from tests.tiny_runs import shape_cases


@pytest.fixture(scope="module")
def asked(library):
    images, targets = shape_cases(6)
    expected = library["grounded"].explain_batch(images, targets, maps=True)
    assert any(result.maps for result in expected)
    return images, targets, expected


def assert_same_maps(served, expected):
    assert [*served] == [*expected.maps]
    for name, each in served.items():
        np.testing.assert_allclose(each, expected.maps[name], atol=1e-4)


@pytest.mark.parametrize("form", ["arrays", "png"])
def test_instances_have_the_librarys_maps(server, asked, form):
    images, targets, expected = asked
    instances = [{"image": x, "target": y} for x, y in zip(images.tolist(), targets, strict=True)]
    request = {"instances": instances, "parameters": {"maps": True, "pictures": form}}
    answer = server.call("/v1/models/grounded:explain", request)[1]
    for stored, wanted in zip(answer["explanations"], expected, strict=True):
        served = cfx.Explanation.from_dict(stored)
        assert (str(served), dict(served.seen).keys()) == (str(wanted), dict(wanted.seen).keys())
        assert_same_maps(served.maps, wanted)


def test_a_tensor_holds_maps_as_png(server, asked):
    images, targets, expected = asked
    request = json_request(images, targets, maps=True, pictures="png")
    answer = outputs(server.call("/v2/models/grounded/infer", request)[1])
    names, files = (np.reshape(answer[name], (len(images), -1)) for name in ("mapped", "maps"))
    for row, wanted in enumerate(expected):
        pairs = zip(names[row], files[row], strict=True)
        assert_same_maps({x: from_base64(y, np.float32) for x, y in pairs if x}, wanted)


def test_a_query_takes_flags_as_python_clients_write_them(server, asked):
    query = urlencode({"maps": True, "grounded": False, "originals": True})
    code, answer = server.call(f"/explain/grounded?{query}", encoded(asked[0][0]))
    assert code == 200
    assert (answer["options"]["maps"], answer["options"]["grounded"]) == (True, False)
    assert "original" in answer


@pytest.mark.parametrize("own", [{"maps": True}, {"method": "countex"}, {"pictures": "png"}])
def test_an_instance_is_told_what_holds_for_the_whole_request(server, asked, own):
    request = {"instances": [{"image": asked[0][0].tolist()} | own] * 2}
    code, answer = server.call("/v1/models/grounded:explain", request)
    assert (code, "put it in the parameters" in answer["error"]) == (400, True)
