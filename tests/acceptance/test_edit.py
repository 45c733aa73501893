"""Edits of real digits and of flawed parts, judged by classifiers that had no part in them."""

import numpy as np
import pytest
import torch

import cfx_export
import cfx_runtime as cfx
import cfx_training
from tests import cnn, flawed_parts
from tests.explainers import other_classes, share_found


def test_digits(mnist, mnist_run, test_digits, tmp_path):
    cfx_export.export(mnist_run, tmp_path / "bundle", methods=["edit"])
    torch.manual_seed(1)
    judge = cnn.train_cnn(cnn.small_cnn(), mnist.train.images, mnist.train.labels)
    explainer, images = cfx.load(tmp_path / "bundle", "cpu"), test_digits[0]
    targets = other_classes(explainer.predict(images).argmax(1), 10)
    results = explainer.explain_batch(images, targets)
    pictures = np.array([result.image for result in results])
    distance = abs(pictures / 255 - images / 255).sum((1, 2)).mean()
    agreement = (judge(cnn.as_input(pictures)).argmax(1).numpy() == targets).mean()
    print("found", share_found(results), "L1", distance, "a separate CNN agrees", agreement)
    assert share_found(results) >= 0.99
    assert distance <= 60
    assert agreement >= 0.97


@pytest.fixture(scope="module", params=flawed_parts.KINDS)
def line(request, tmp_path_factory):
    """An explainer of a CNN that inspects parts, another CNN, and new parts."""
    folder, kind = tmp_path_factory.mktemp(request.param), request.param
    train = flawed_parts.parts(kind, 500)
    model = {"factory": flawed_parts.inspector(train), "classes": flawed_parts.CLASSES}
    model |= {"height": 224, "width": 224}
    cfx_training.train_clarity((train.images, train.labels), folder / "run", classifier=model)
    cfx_export.export(folder / "run", folder / "bundle", methods=["edit"])
    judge = flawed_parts.inspector(flawed_parts.parts(kind, 300, 2), (12, 24, 24), 5, seed=1)
    return cfx.load(folder / "bundle", "cpu"), judge, flawed_parts.parts(kind, 120, 1)


def said_by(judge, results):
    return judge(flawed_parts.as_input([result.image for result in results])).argmax(1).numpy()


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
        "median area": np.median([(result.mask > 0).mean() for result in results]),
        # A step is a pass each way. The input, the last step and the answer add one each.
        "median passes": np.median([2 * result.steps + 3 for result in results]),
        "median share of the flaw left": np.median(left),
        "the judge passes": (said_by(judge, results) == 0).mean(),
    }
    print(figures)
    assert len(rows) >= 50
    assert min(figures["found"], figures["within 8 pixels"]) >= 0.95
    assert figures["median area"] <= 0.05
    assert figures["median passes"] <= 10
    assert figures["median share of the flaw left"] <= 0.2
    assert figures["the judge passes"] >= 0.9


def test_a_flaw_to_be_added_is_never_noise(line):
    explainer, judge, parts = line
    results = explainer.explain_batch(parts.images[parts.labels == 0][:30], "fail")
    found = [result for result in results if result.status == "found"]
    noise = (said_by(judge, found) == 0).sum() if found else 0
    print("found", len(found), "of", len(results), "of which the judge passes", noise)
    assert noise <= 1
