import dataclasses
import shutil

import onnx
import pytest

import cfx_export
import cfx_runtime as cfx
from cfx_export import exporting
from cfx_export.parity.tolerances import FLOAT32
from cfx_runtime.bundle.reading import read_bundle
from tests.explainers import share_found
from tests.shapes import shapes


def test_a_colour_bundle_of_an_odd_size_explains_new_images(shapes_bundle):
    results = cfx.load(shapes_bundle).explain_batch(shapes(60, seed=9)[0])
    assert share_found(results) >= 0.95
    assert results[0].image.shape == (14, 18, 3)


def test_graphs_are_valid_onnx_and_share_their_weights(shapes_bundle, shapes_model):
    for graph in shapes_bundle.glob("*.onnx"):
        onnx.checker.check_model(graph)
    parameters = sum(parameter.nbytes for parameter in shapes_model.parameters())
    assert (shapes_bundle / "weights.bin").stat().st_size <= parameters


def test_a_disagreement_writes_nothing(shapes_run, mnist_bundle, tmp_path, monkeypatch):
    old = shutil.copytree(mnist_bundle, tmp_path / "bundle")
    monkeypatch.setattr(exporting, "FLOAT32", dataclasses.replace(FLOAT32, relative=-1))
    with pytest.raises(cfx.Error, match="nothing was written"):
        cfx_export.export(shapes_run, old, methods=["clarity"])
    assert read_bundle(old) == read_bundle(mnist_bundle)
    assert list(tmp_path.iterdir()) == [old]


def test_a_bundle_with_a_users_file_in_it_is_not_replaced(shapes_run, mnist_bundle, tmp_path):
    (shutil.copytree(mnist_bundle, tmp_path / "bundle") / "notes.txt").touch()
    for folder in (tmp_path / "bundle", shapes_run):
        with pytest.raises(FileExistsError, match="already holds something else"):
            cfx_export.export(shapes_run, folder)


def test_a_misspelt_class_in_the_expected_table_is_not_passed_over(shapes_run, tmp_path):
    (table := tmp_path / "expected.csv").write_text("file,bar,boxx\na.png,1,0\n")
    with pytest.raises(cfx.Error, match="did you mean 'box'"):
        cfx_export.export(shapes_run, tmp_path / "bundle", expect=table)
