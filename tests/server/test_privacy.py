"""What leaves a server of the training data: by default nothing, and never a name."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cfx_export
import cfx_runtime as cfx
from tests.flawed_parts import SPOTS, spot_cnn, spotted
from tests.server.servers import edited_bundle, encoded, json_request, outputs, serving
from tests.test_stored_formats import FIXTURES

IMAGES, LABELS = spotted(9, seed=5)
STORED = FIXTURES / "v3" / "patches-bundle"


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """A bundle, built from files that are named after patients."""
    folder = tmp_path_factory.mktemp("oncology")
    for number, (image, label) in enumerate(zip(*spotted(45), strict=True)):
        (place := folder / "train" / SPOTS[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(place / f"MRN{4_000_000 + number}.png")
    model = {"factory": spot_cnn(), "height": 24, "width": 30, "classes": SPOTS}
    cfx_export.build(folder / "train", folder / "scans", model)
    return folder / "scans"


@pytest.fixture(scope="module")
def with_defects(mnist_bundle, tmp_path_factory):
    def as_stored(manifest):
        manifest["methods"]["edit"]["added_column"] = -5

    return edited_bundle(mnist_bundle, tmp_path_factory.mktemp("bundles") / "defects", as_stored)


@pytest.fixture(scope="module")
def private(scans, with_defects, tiny):
    cfx_export.export(tiny.patches_run, scans.with_name("bare"), pictures=False)
    with serving(scans, scans.with_name("bare"), STORED, with_defects) as running:
        yield running


def everything_said(server, model, images, classes):
    """The bytes of every kind of answer, error and log line."""
    calls = [(path, None) for path in (f"/v2/models/{model}", f"/examples/{model}", "/metrics")]
    calls += [(f"/examples/{model}/{number}", None) for number in range(11)]
    for image in images:
        for query in (*(f"target={name}" for name in classes), "borrow=true", "target=none"):
            calls.append((f"/explain/{model}?originals=true&{query}", encoded(image)))
    calls.append((f"/v2/models/{model}/infer", json_request(images)))
    calls.append((f"/v1/models/{model}:explain", {"instances": images.tolist()}))
    said = [server.call(*call)[1] for call in calls]
    files = [x if isinstance(x, bytes) else json.dumps(x).encode() for x in said]
    return b"".join([*files, server.log.read_bytes(), server.notice.encode()])


def stored_names():
    with np.load(STORED / "patches.npz") as arrays:
        return arrays["sources"].tolist()


@pytest.mark.parametrize("flags", [(), ("--share-training-pixels",)])
def test_no_name_of_a_training_file_leaves_the_server(scans, flags):
    stored = cfx.load(STORED)
    pixels = np.load(STORED / "reference-pixels.npy")[:3]
    with serving(scans, STORED, *flags) as server:
        said = everything_said(server, "scans", IMAGES[:3], SPOTS)
        said += everything_said(server, STORED.name, pixels, stored.classes)
    assert bool(re.search(rb'"source": "[0-9a-f]{12}"', said)) == bool(flags)
    # The stored names are such as "image 3", with which "training image 3f0c..." would begin.
    said = re.sub(rb"\b[0-9a-f]{12}\b", b"DIGEST", said)
    assert b"MRN4" not in said
    assert b"oncology" not in said
    assert not [name for name in stored_names() if name.encode() in said]
    assert not [name for name in stored_names() if f'"{Path(name).name}"'.encode() in said]
    assert ("are shared" if flags else "are not shared") in server.notice
    assert ("--examples" in server.notice) != bool(flags)


def test_by_default_there_are_no_examples_of_the_training_data(private):
    for model in ("scans", STORED.name):
        assert private.call(f"/examples/{model}") == (200, {"examples": []})
        assert private.call(f"/examples/{model}/0")[0] == 404


def test_by_default_an_answer_is_the_librarys_without_borrowing(private, scans):
    explainer, targets = cfx.load(scans), ((LABELS + 1) % 3).tolist()
    instances = [{"image": x, "target": y} for x, y in zip(IMAGES.tolist(), targets, strict=True)]
    answers = private.call("/v1/models/scans:explain", {"instances": instances})[1]["explanations"]
    expected = explainer.explain_batch(IMAGES, targets, borrow=False)
    for served, wanted in zip(map(cfx.Explanation.from_dict, answers), expected, strict=True):
        assert np.array_equal(served.image, wanted.image)
        assert served.options["borrow"] is False
        assert {change.source for change in served.changes} <= {None}
        assert ("training_pixels_not_shared" in served.warning_codes) == (served.status != "found")
    assert {"found", "stalled"} == {result.status for result in expected}


def test_a_request_cannot_turn_borrowing_on(private):
    instances = [{"image": x, "borrow": bool(n)} for n, x in enumerate(IMAGES[:2].tolist())]
    for path, body in (
        ("/explain/scans?borrow=true", encoded(IMAGES[0])),
        ("/v2/models/scans/infer", json_request(IMAGES, borrow=True)),
        ("/v1/models/scans:explain", {"instances": instances}),
    ):
        status, answer = private.call(path, body)
        assert (status, "does not share training pixels" in answer["error"]) == (400, True)


def test_an_edit_that_would_paste_stored_defects_is_refused(private, digits):
    path = "/v2/models/defects/infer"
    status, answer = private.call(path, json_request(digits[:1], method="edit"))
    assert (status, "does not share training pixels" in answer["error"]) == (400, True)
    assert outputs(private.call(path, json_request(digits[:1]))[1])["status"] == ["found"]


def test_a_bundle_without_pictures_is_not_said_to_withhold_them(private):
    instances = [{"image": IMAGES[0].tolist(), "target": (int(LABELS[0]) + 1) % 3}]
    body = {"instances": instances, "parameters": {"max_steps": 0}}
    for model, is_withheld in (("scans", True), ("bare", False)):
        (answer,) = private.call(f"/v1/models/{model}:explain", body)[1]["explanations"]
        result = cfx.Explanation.from_dict(answer)
        assert result.status != "found"
        assert ("training_pixels_not_shared" in result.warning_codes) == is_withheld
