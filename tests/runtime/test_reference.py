"""`cfx inspect --check` fails on a machine whose answers differ."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.explainer import engine_of
from cfx_runtime.self_check import check_reference

FIXTURES = Path(__file__).parents[1] / "fixtures"


def inverted(result):
    return replace(result, image=255 - result.image)


def speckled(result):
    """Still classified alike."""
    image = result.image.copy()
    image[:2] = 255 - image[:2]
    return replace(result, image=image)


def negated(result):
    return replace(result, concepts=tuple((name, -weight) for name, weight in result.concepts))


def check(path, change, rows, monkeypatch, keep=slice(None)):
    """With `change` made to some rows' answers, on the reference inputs in `keep`."""
    bundle, explainer = read_bundle(path), cfx.load(path, "cpu")
    explain, array = explainer.explain_batch, type(bundle).array

    def faulty(*arguments, **options):
        results = explain(*arguments, **options)
        return [change(each) if row in rows else each for row, each in enumerate(results)]

    monkeypatch.setattr(explainer, "explain_batch", faulty)
    monkeypatch.setattr(type(bundle), "array", lambda self, name: array(self, name)[keep])
    check_reference(bundle, explainer)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("v1/clarity-bundle", inverted),
        ("v2/clarity-bundle", inverted),
        ("v2/clarity-bundle", speckled),
        ("v1/countex-bundle", lambda result: replace(result, concepts=())),
        ("v2/countex-bundle", negated),
        ("v2/countex-bundle", lambda result: replace(result, distance=np.nan)),
    ],
)
def test_a_wrong_answer_of_the_right_status_fails(name, change, monkeypatch):
    with pytest.raises(cfx.Error, match=r"reference answers of \w+ differ"):
        check(FIXTURES / name, change, range(10), monkeypatch)


def test_one_row_of_ten_is_forgiven(mnist_bundle, monkeypatch):
    check(mnist_bundle, inverted, [4], monkeypatch)
    with pytest.raises(cfx.Error, match="2 of 10"):
        check(mnist_bundle, inverted, [4, 7], monkeypatch)


def test_one_row_of_two_is_not(mnist_bundle, monkeypatch):
    with pytest.raises(cfx.Error, match="1 of 2"):
        check(mnist_bundle, inverted, [1], monkeypatch, slice(2))


def test_patch_is_checked_without_its_search(tiny, monkeypatch):
    explainer = cfx.load(tiny.patches, "cpu")
    monkeypatch.delattr("cfx_runtime.patches.search.PatchSearch.run")
    check_reference(read_bundle(tiny.patches), explainer)


@pytest.mark.parametrize(
    ("output", "message"),
    [("fine", "attributions of patch differ"), ("probabilities", "probabilities are off")],
)
def test_a_fault_in_the_attribution_graph_alone_fails(tiny, monkeypatch, output, message):
    explainer = cfx.load(tiny.patches, "cpu")
    driver = engine_of(explainer).driver
    forward_all = driver.forward_all

    def faulty(graphs, inputs, names):
        outputs = forward_all(graphs, inputs, names)
        return outputs | {output: -outputs[output]} if "goal" in inputs else outputs

    monkeypatch.setattr(driver, "forward_all", faulty)
    with pytest.raises(cfx.Error, match=message):
        check_reference(read_bundle(tiny.patches), explainer)
