import pytest

import cfx_runtime as cfx
from tests.server.servers import COUNTEX_BUNDLE, edited_bundle, serving
from tests.shapes import shapes


@pytest.fixture(scope="package")
def bundles(mnist_bundle, tmp_path_factory):
    def crop_and_use_every_concept(manifest):
        manifest["preprocessing"]["resize"] = 20
        manifest["preprocessing"]["normalisation"] = {"mean": [0.5]}
        manifest["methods"]["countex"]["default_rule"] = "adaptive"

    folder = tmp_path_factory.mktemp("bundles") / "cropping"
    cropping = edited_bundle(COUNTEX_BUNDLE, folder, crop_and_use_every_concept)
    return {path.name: path for path in (mnist_bundle, COUNTEX_BUNDLE, cropping)}


@pytest.fixture(scope="package")
def server(bundles):
    with serving(*bundles.values()) as running:
        yield running


@pytest.fixture(scope="package")
def library(bundles):
    return {name: cfx.load(path, device="cpu") for name, path in bundles.items()}


@pytest.fixture(scope="package")
def pictures(digits):
    return {"mnist": digits, "countex-bundle": shapes(9)[0], "cropping": shapes(9, 40, 50)[0]}
