"""The search for windows, and the helpers on areas, against plain loops and OpenCV."""

import cv2
import numpy as np
import pytest

from cfx_runtime.patches import areas
from cfx_runtime.patches.attribution import Prediction
from cfx_runtime.patches.matching import Hole, Pictures, best_matches, in_the_light_of


def texture(random, shape):
    coarse = random.uniform(60, 190, (shape[0] // 6 + 2, shape[1] // 6 + 2, shape[2]))
    return np.atleast_3d(cv2.resize(coarse, shape[1::-1])).astype(np.uint8)


def hole_at(row, column, shape):
    cells = np.zeros(areas.grid_of(shape), bool)
    cells[row, column] = True
    return Hole(areas.grown(cells, 3), shape)


@pytest.mark.parametrize("shape", [(40, 60, 1), (131, 97, 3), (224, 224, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_a_shifted_and_darker_copy_is_found_to_the_pixel_and_fills_the_hole(shape, seed):
    random = np.random.default_rng(seed)
    clean, (down, across) = texture(random, shape), random.integers(-6, 7, 2)
    hole = hole_at(*(side // 2 for side in areas.grid_of(shape)), shape)
    flawed = clean.copy()
    flawed[hole.window][hole.inside] = 0
    others = [texture(random, shape) for _ in range(5)]
    others[3] = np.roll(clean, (down, across), (0, 1)) - 30
    nowhere = [np.zeros(hole.cells.shape, bool)] * 5
    best = best_matches(flawed, hole, Pictures(others, nowhere))[0]
    assert best.index == 3
    assert [a.start - b.start for a, b in zip(best.window, hole.window, strict=True)] == [
        down,
        across,
    ]
    filled = in_the_light_of(flawed[hole.window], others[3][best.window], hole)
    assert filled == pytest.approx(clean[hole.window], abs=0.5)


def test_no_hole_is_filled_from_what_is_to_be_avoided():
    picture = texture(np.random.default_rng(0), shape := (56, 56, 1))
    hole = hole_at(2, 30, shape)
    (match,) = best_matches(picture, hole, Pictures([picture], [hole.cells]))
    assert not (hole.cells[match.window] & hole.inside).any()
    assert best_matches(picture, hole, Pictures([picture], [np.ones((56, 56), bool)])) == []


@pytest.mark.parametrize("seed", range(5))
def test_connected_areas_are_those_of_opencv(seed):
    area = np.random.default_rng(seed).random((30, 41)) < 0.4
    seed = areas.peak_of(area.astype(np.float32))
    _, parts = cv2.connectedComponents(area.astype(np.uint8))
    assert np.array_equal(areas.connected(seed, area), parts == parts[seed])


@pytest.mark.parametrize("classes", [2, 3, 50])
def test_log_odds_and_leads_follow_their_definitions(classes):
    logits = np.random.default_rng(classes).normal(0, 3, (1, classes)).astype(np.float32)
    p = np.exp(logits.astype(float)) / np.exp(logits.astype(float)).sum()
    outputs = {"probabilities": p, "logits": logits, "scores": logits, "novelty": np.ones((1, 1))}
    prediction = Prediction.of(outputs, multi_label=False)
    assert prediction.log_odds == pytest.approx(np.log(p / (1 - p))[0], abs=1e-4)
    rivals = [np.delete(logits[0], index).max() for index in range(classes)]
    assert prediction.leads == pytest.approx(logits[0] - rivals)
    assert prediction.source_and_target(-1) == tuple(np.argsort(-logits[0])[:2])
