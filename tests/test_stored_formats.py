"""Bundles and runs of every released format still open, whole. Never regenerate a fixture."""

from pathlib import Path

import pytest

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.bundle.manifest import FORMAT_VERSION
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.self_check import check_reference
from cfx_training.runs import RUN_FORMAT_VERSION
from tests.explainers import DRIVERS, open_with
from tests.shapes import shapes

FIXTURES = Path(__file__).parent / "fixtures"


def stored(kind):
    paths = sorted(FIXTURES.glob(f"v*/*-{kind}"))
    return pytest.mark.parametrize(kind, paths, ids=lambda path: f"{path.parent.name}-{path.name}")


def test_every_version_has_its_fixtures():
    for kind, newest in (("bundle", FORMAT_VERSION), ("run", RUN_FORMAT_VERSION)):
        for version in range(1, newest + 1):
            for method in ("clarity", "countex", "patches")[: 2 + (version > 2)]:
                assert (FIXTURES / f"v{version}" / f"{method}-{kind}").is_dir()


@stored("bundle")
@pytest.mark.parametrize("driver", DRIVERS)
def test_a_stored_bundle_gives_the_answers_that_it_recorded(bundle, driver):
    explainer = open_with(driver, bundle)
    check_reference(read_bundle(bundle), explainer)
    assert explainer.classes == ["bar", "box", "post"]


@pytest.mark.parametrize(
    "bundle", sorted(FIXTURES.glob("v*/patches-bundle")), ids=lambda path: path.parent.name
)
def test_todays_search_answers_from_a_stored_bundle_of_patches(bundle):
    explainer = cfx.load(bundle, "cpu")
    results = explainer.explain_batch(shapes(12)[0])
    found = [result for result in results if result.status == "found"]
    assert found
    said = explainer.predict([result.image for result in found]).argmax(axis=1)
    assert said.tolist() == [result.target_index for result in found]


@stored("run")
def test_a_stored_run_exports_the_model_of_its_stored_bundle(run, tmp_path):
    old = read_bundle(run.with_name(run.name.replace("-run", "-bundle")))
    cfx_export.export(run, tmp_path / "bundle", methods=list(old.manifest.methods))
    pixels, recorded = (old.array(old.manifest.reference[k]) for k in ("pixels", "probabilities"))
    assert cfx.load(tmp_path / "bundle").predict(pixels) == pytest.approx(recorded, abs=1e-4)
