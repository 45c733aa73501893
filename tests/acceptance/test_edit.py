"""Edits of flawed parts, judged by a classifier that had no part in them."""

from itertools import product

import numpy as np
import pytest

import cfx_export
import cfx_runtime as cfx
import cfx_training
from tests import flawed_parts
from tests.explainers import share_found


@pytest.fixture(
    scope="module", params=[*product(flawed_parts.KINDS, ["edit", "patch"])], ids="-".join
)
def line(request, tmp_path_factory):
    """An explainer of a CNN that inspects parts, another CNN, and new parts."""
    kind, method = request.param
    folder = tmp_path_factory.mktemp(kind)
    train = flawed_parts.parts(kind, 500)
    model = {"factory": flawed_parts.inspector(train), "classes": flawed_parts.CLASSES}
    model |= {"height": 224, "width": 224}
    train_for = cfx_training.train_clarity if method == "edit" else cfx_training.train_patches
    train_for((train.images, train.labels), folder / "run", classifier=model)
    cfx_export.export(folder / "run", folder / "bundle")
    judge = flawed_parts.inspector(flawed_parts.parts(kind, 300, 2), (12, 24, 24), 5, seed=1)
    return cfx.load(folder / "bundle", "cpu"), judge, flawed_parts.parts(kind, 120, 1)


def said_by(judge, results):
    return judge(flawed_parts.as_input([result.image for result in results])).argmax(1).numpy()


def size_and_cost(results):
    return {
        "median area": np.median([(result.mask > 0).mean() for result in results]),
        # An edit's step is a pass each way. The input, the last step and the answer add one each.
        "median passes": np.median([2 * result.steps + 3 for result in results]),
    }


def test_a_flaw_is_mended_where_it_is(line):
    explainer, judge, parts = line
    rows = ((explainer.predict(parts.images).argmax(1) == 1) & (parts.labels == 1)).nonzero()[0]
    results = explainer.explain_batch(parts.images[rows], "pass")
    gaps, left = [], []
    for row, result in zip(rows, results, strict=True):
        image, clean, flaw = parts.images[row].astype(int), parts.clean[row], parts.flaws[row]
        peak = np.unravel_index(abs(result.image - image).sum(2).argmax(), flaw.shape)
        gaps.append(np.linalg.norm(np.argwhere(flaw) - peak, axis=1).min())
        left.append(
            abs(result.image.astype(int) - clean)[flaw].sum() / abs(image - clean)[flaw].sum()
        )
    figures = {
        "flawed parts that the CNN fails": len(rows),
        "found": share_found(results),
        "within 8 pixels": np.mean(np.array(gaps) <= 8),
        "median share of the flaw left": np.median(left),
        "the judge passes": (said_by(judge, results) == 0).mean(),
    } | size_and_cost(results)
    print(figures)
    assert len(rows) >= 50
    assert min(figures["found"], figures["within 8 pixels"]) >= 0.95
    assert figures["median area"] <= 0.05
    assert figures["median passes"] <= 10
    assert figures["median share of the flaw left"] <= 0.2
    assert figures["the judge passes"] >= 0.9


@pytest.mark.parametrize(
    "line", [*product(flawed_parts.KINDS, ["patch"])], ids="-".join, indirect=True
)
def test_a_flaw_is_added_as_the_judge_knows_flaws(line):
    explainer, judge, parts = line
    images = parts.images[(explainer.predict(parts.images).argmax(1) == 0) & (parts.labels == 0)]
    results = explainer.explain_batch(images, "fail")
    figures = {
        "sound parts that the CNN passes": len(images),
        "found": share_found(results),
        "the judge fails": (said_by(judge, results) == 1).mean(),
    } | size_and_cost(results)
    print(figures)
    assert len(images) >= 50
    assert min(figures["found"], figures["the judge fails"]) >= 0.95
    assert figures["median area"] <= 0.05
    assert figures["median passes"] <= 10
