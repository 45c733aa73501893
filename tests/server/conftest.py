import numpy as np
import pytest

import cfx_runtime as cfx
from tests.server.servers import COUNTEX_BUNDLE, behind_nginx, edited_bundle, encoded, serving
from tests.shapes import shapes
from tests.test_stored_formats import FIXTURES


@pytest.fixture(scope="package")
def bundles(mnist_bundle, tmp_path_factory):
    def crop_and_use_every_concept(manifest):
        manifest["preprocessing"]["resize"] = 20
        manifest["preprocessing"]["normalisation"] = {"mean": [0.5]}
        manifest["methods"]["countex"]["default_rule"] = "adaptive"

    def crop_digits(manifest):
        manifest["preprocessing"]["resize"] = 36
        manifest["methods"] = {"clarity": manifest["methods"]["clarity"]}
        manifest["default_method"] = "clarity"

    folder = tmp_path_factory.mktemp("bundles") / "cropping"
    cropping = edited_bundle(COUNTEX_BUNDLE, folder, crop_and_use_every_concept)
    framed = edited_bundle(mnist_bundle, folder.with_name("framed"), crop_digits)
    (grounded := folder.with_name("grounded")).symlink_to(FIXTURES / "v2" / "countex-bundle")
    return {path.name: path for path in (mnist_bundle, COUNTEX_BUNDLE, cropping, framed, grounded)}


@pytest.fixture(scope="package")
def server(bundles):
    with serving(*bundles.values()) as running:
        yield running


@pytest.fixture(scope="package")
def plates(tiny, bundles, pictures, tmp_path_factory):
    """A bundle with patches beside one with no pictures, and a flat folder of examples."""
    folder = tmp_path_factory.mktemp("plates")
    (folder / "plates").symlink_to(tiny.patches)
    (examples := folder / "examples").mkdir()
    (examples / "bar.png").write_bytes(encoded(pictures["cropping"][0]))
    flags = "--examples", examples, "--share-training-pixels"
    with serving(folder / "plates", bundles["cropping"], *flags) as running:
        yield running


@pytest.fixture(scope="package")
def proxy(server):
    with behind_nginx(server) as running:
        yield running


@pytest.fixture(scope="package")
def library(bundles):
    return {name: cfx.load(path, device="cpu") for name, path in bundles.items()}


@pytest.fixture(scope="package")
def pictures(digits):
    of_shapes = {"countex-bundle": shapes(9)[0], "cropping": shapes(9, 40, 50)[0]}
    wide = np.pad(digits, [(0, 0), (4, 4), (9, 9)]).repeat(2, 1).repeat(2, 2)
    return {"mnist": digits, "framed": wide, **of_shapes}
