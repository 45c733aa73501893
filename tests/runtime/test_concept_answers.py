"""Answers in words, under both drivers."""

import numpy as np
import pytest
import torch
from PIL import Image

import cfx_runtime as cfx
from cfx_training.pixels import to_unit
from tests.commands import cfx_command, succeeded
from tests.explainers import DRIVERS, open_with, same_answers
from tests.tiny_runs import shape_cases


@pytest.fixture(scope="module", params=DRIVERS)
def explainer(request, tiny):
    return open_with(request.param, tiny.concepts)


def test_features_give_the_answers_of_their_images(explainer, tiny):
    images, targets = shape_cases(9)
    features = tiny.cnn[:3](to_unit(torch.tensor(images))).numpy()
    expected = [*map(explainer.explain, images, targets)]
    assert same_answers(explainer.explain_features(features, targets), expected).all()
    features[4, 0] = np.nan
    assert "NaN" in explainer.explain_features(features, on_error="return")[4].error
    with pytest.raises(ValueError, match=r"shape \(N, 12\)"):
        explainer.explain_features(features[0])


@pytest.mark.parametrize("rule", ["sparse", "adaptive", "sgd"])
def test_only_allowed_concepts_move(explainer, rule):
    def used(**options):
        results = explainer.explain_batch(*shape_cases(9), step_rule=rule, **options)
        return {name for result in results for name, _ in result.concepts}

    favourite = min(used())
    assert favourite not in used(exclude=[favourite.upper()])
    assert used(concepts=["red", "tall", "flat"], exclude=["flat"]) == {"red", "tall"}
    with pytest.raises(ValueError, match="did you mean 'green'"):
        used(concepts=["gren"])


def test_sparse_weights_are_capped_and_come_largest_first(explainer):
    for result in explainer.explain_batch(*shape_cases(9), radius=0.2):
        sizes = [abs(weight) for _, weight in result.concepts]
        assert sizes == sorted(sizes, reverse=True)
        assert 0 < sizes[-1] <= sizes[0] <= 0.2 + 1e-6


def test_an_answer_reads_as_a_sentence():
    concepts = (("striped", -0.4), ("brown", 0.1))
    result = cfx.Explanation(cfx.Status.FOUND, "zebra", "horse", probability=0.6, concepts=concepts)
    assert result.sentence.endswith('with less "striped" and more "brown".')


def test_out_draws_the_bars(tiny, tmp_path):
    Image.fromarray(shape_cases(1)[0][0]).save(file := tmp_path / "bar.png")
    run = succeeded(cfx_command("explain", tiny.concepts, file, "--out", tmp_path / "out"))
    colours = {colour for _, colour in Image.open(tmp_path / "out/figure.png").getcolors(10**6)}
    assert ((202, 58, 44) if "more" in run.stdout else (38, 104, 188)) in colours
