import functools
import gc
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from playwright.sync_api import expect, sync_playwright
from torch.onnx._internal.exporter._registration import ONNXRegistry

from cfx_training.clarity.stored import ClarityRun
from cfx_training.data.sources import read_data
from cfx_training.runs import read_run
from tests.server.servers import PATIENCE
from tests.tiny_runs import TinyRuns

ROOT = Path(__file__).parents[1]
# Workers take whole files in this order. One builds the tiny bundles while the other runs what
# needs none, and the quick files come last, so that both end together.
_ORDER = (
    *("gpu/test_on_stand_ins", "test_packaging", "ray_jobs", "gpu", "test_", "export"),
    *("training", "server", ""),
)


def pytest_configure():
    # PyTorch builds this table anew for each export to ONNX, which doubles a tiny model's time.
    # tests/gpu/bare_machine.py exports without the shortcut.
    ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
    # Tracing makes many small objects, and each full collection walks all of torch's too.
    gc.set_threshold(50_000)


def pytest_collection_modifyitems(items):
    def place(item):
        name = item.nodeid.removeprefix("tests/")
        return next(index for index, start in enumerate(_ORDER) if name.startswith(start))

    items.sort(key=place)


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
def hub():
    """A test of published weights first calls `hub(repository)`, which skips it without them."""

    def fetch(repository, file="model.safetensors"):
        try:
            hf_hub_download(repository, file)
        except OSError as error:
            pytest.skip(f"Hugging Face did not give {repository} ({type(error).__name__})")

    return fetch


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
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "tiny"
    folder.mkdir(exist_ok=True)
    return TinyRuns(folder)


@pytest.fixture(scope="session")
def shapes_run(tiny):
    return tiny.clarity_run


@pytest.fixture(scope="session")
def shapes_model(shapes_run):
    return ClarityRun.read(read_run(shapes_run)).model


@pytest.fixture(scope="session")
def shapes_bundle(tiny):
    return tiny.clarity


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=path, args=[offline, "--disable-quic"])
