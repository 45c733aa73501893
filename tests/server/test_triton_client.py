"""NVIDIA's client, unmodified, against the library."""

import base64

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import cfx_runtime as cfx
from tests.explainers import same_answer
from tests.server.servers import encoded


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def infer(client, model, binary=True, wanted=None, extra=None, **tensors):
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, binary_data=binary
        )
        for name, array in tensors.items()
    ]
    if not (binary or wanted):
        wanted = [output["name"] for output in client.get_model_metadata(model)["outputs"]]
    outputs = wanted and [triton.InferRequestedOutput(name, binary_data=binary) for name in wanted]
    return client.infer(model, inputs, outputs=outputs, **(extra or {}))


def explanations(response):
    def text(value):
        return value.decode() if isinstance(value, bytes) else value

    columns = {o["name"]: response.as_numpy(o["name"]) for o in response.get_response()["outputs"]}
    for index in range(len(columns["status"])):
        row = {name: text(column[index]) for name, column in columns.items()}
        pairs = zip(map(text, row.pop("concepts", [])), row.pop("weights", []), strict=True)
        row["concepts"] = tuple((name, weight) for name, weight in pairs if name)
        row |= {name: tuple(row[name].splitlines()) for name in ("warnings", "warning_codes")}
        yield cfx.Explanation(**row)


def assert_same(response, expected):
    for got, wanted in zip(explanations(response), expected, strict=True):
        assert same_answer(got, wanted)
        assert [name for name, _ in got.concepts] == [name for name, _ in wanted.concepts]
        for name in ("source", "source_index", "target_index", "warnings", "warning_codes"):
            assert getattr(got, name) == getattr(wanted, name)
        numbers = (wanted.probability, wanted.distance)
        assert (got.probability, got.distance) == pytest.approx(numbers, abs=1e-3)


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
@pytest.mark.parametrize("model", ["mnist", "countex-bundle", "cropping"])
class TestSameAnswersAsTheLibrary:
    def test_pixels_with_an_index_each(self, client, library, pictures, model, binary):
        images = pictures[model]
        targets = (np.arange(len(images)) + 1) % len(library[model].classes)
        expected = library[model].explain_batch(images, targets)
        assert any(result.status == "found" for result in expected)
        assert_same(infer(client, model, binary, image=images, target=targets), expected)

    def test_files_with_one_name(self, client, library, pictures, model, binary):
        files, name = (
            [encoded(image, "JPEG") for image in pictures[model]],
            library[model].classes[1],
        )
        sent = np.array(files if binary else [*map(base64.b64encode, files)], object)
        response = infer(client, model, binary, image=sent, target=np.array([name], object))
        assert_same(response, library[model].explain_batch(files, name))

    def test_the_runner_up_with_options(self, client, library, pictures, model, binary):
        options = {"step_rule": "sgd", "max_steps": 3, "learning_rate": 0.002}
        response = infer(
            client, model, binary, extra={"parameters": options}, image=pictures[model]
        )
        assert_same(response, library[model].explain_batch(pictures[model], **options))


@pytest.mark.parametrize("sent", [["wide", "tall"], '["wide", "tall"]'])
def test_concepts_are_a_list_or_a_list_in_a_string(client, library, pictures, sent):
    images, extra = pictures["countex-bundle"], {"parameters": {"concepts": sent}}
    expected = library["countex-bundle"].explain_batch(images, concepts=["wide", "tall"])
    assert_same(infer(client, "countex-bundle", extra=extra, image=images), expected)


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
def test_an_answer_with_no_concepts_keeps_its_shape(client, library, pictures, binary):
    images = pictures["countex-bundle"]
    sources = library["countex-bundle"].predict(images).argmax(1)
    response = infer(client, "countex-bundle", binary, image=images, target=sources)
    assert response.as_numpy("concepts").shape == response.as_numpy("weights").shape == (9, 0)


@pytest.mark.parametrize("compression", ["gzip", "deflate"])
def test_the_clients_own_arguments_work(client, library, digits, compression):
    extra = {"model_version": "1", "request_id": "é", "priority": 1, "timeout": 20_000_000}
    extra |= {"request_compression_algorithm": compression}
    response = infer(client, "mnist", extra=extra, image=digits[..., None])
    assert response.get_response()["id"] == "é"
    assert_same(response, library["mnist"].explain_batch(digits))


def test_the_largest_request_is_answered_in_order(client, library, test_digits):
    images = test_digits[0][np.arange(1024) % 1000]
    response = infer(client, "mnist", wanted=["source_index"], image=images)
    assert (response.as_numpy("source_index") == library["mnist"].predict(images).argmax(1)).all()
    assert response.as_numpy("image") is None


def test_a_bad_image_or_target_fails_only_its_row(client, library, digits):
    files = np.array([encoded(digits[3]), b"junk", encoded(digits[4]), encoded(digits[5])], object)
    targets = np.array(["8", "8", "cat", "8"], object)
    good, junk, cat, last = explanations(infer(client, "mnist", image=files, target=targets))
    assert same_answer(good, library["mnist"].explain(digits[3], 8))
    assert same_answer(last, library["mnist"].explain(digits[5], 8))
    assert junk.status == cat.status == "invalid_input"
    assert "not a picture" in junk.error
    assert "unknown class 'cat'" in cat.error


@pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])
def test_bytes_are_never_a_path(client, digits, tmp_path, binary):
    (tmp_path / "3.png").write_bytes(encoded(digits[3]))
    with pytest.raises(InferenceServerException, match=r"\[400\].*(not a picture|base64)"):
        infer(client, "mnist", binary, image=np.array([str(tmp_path / "3.png")], object))


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("mnist")
    assert not client.is_model_ready("mnist", "2")
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("countex-bundle")["inputs"][0]["shape"] == [-1, 14, 18, 3]
