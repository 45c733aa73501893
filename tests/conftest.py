import os
from pathlib import Path

import numpy as np
import pytest

from cfx_training.clarity.stored import ClarityRun
from cfx_training.data.layouts import read_data
from cfx_training.runs import read_run
from tests.tiny_runs import TinyRuns

ROOT = Path(__file__).parents[1]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that need every kind of bundle share a worker, so that each is exported once."""
    for item in items:
        if item.path.parent.name in ("export", "gpu"):
            item.add_marker(pytest.mark.xdist_group("bundles"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CFX_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CFX_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("CFX_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip(f"no real data at {folder}; set CFX_DATA")
    return folder


@pytest.fixture(scope="session")
def mnist(data_folder):
    return read_data(data_folder / "mnist")


@pytest.fixture(scope="session")
def test_digits(mnist):
    return np.array(mnist.held_out.images[:1000]), np.array(mnist.held_out.labels[:1000], int)


@pytest.fixture(scope="session")
def mnist_bundle():
    return ROOT / "artifacts" / "mnist"


@pytest.fixture(scope="session")
def mnist_run():
    """`make bench` and `make acceptance` train it first."""
    return ROOT / "runs" / "mnist"


@pytest.fixture(scope="session")
def digits(mnist_bundle):
    """0 to 9, drawn by the bundle's decoder."""
    return np.load(mnist_bundle / "reference-pixels.npy")[..., 0]


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return TinyRuns(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def shapes_run(tiny):
    return tiny.clarity_run


@pytest.fixture(scope="session")
def shapes_model(shapes_run):
    return ClarityRun.read(read_run(shapes_run)).model


@pytest.fixture(scope="session")
def shapes_bundle(tiny):
    return tiny.clarity
