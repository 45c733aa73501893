"""The search for windows, and the helpers on areas, against plain loops and OpenCV."""

import cv2
import numpy as np
import pytest

from cfx_runtime.array_maths import blurred
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.backdrops import backdrop
from cfx_runtime.patches.bank import Donors
from cfx_runtime.patches.erasing import Eraser
from cfx_runtime.patches.fillings import Canvas, light_of, nearness
from cfx_runtime.patches.goals import Edit
from cfx_runtime.patches.holes import Effort
from cfx_runtime.patches.matching import Pictures, Surroundings, refined
from cfx_runtime.patches.model_calls import Prediction
from cfx_runtime.patches.strangeness import strangeness, window_codes


def texture(random, shape):
    coarse = random.uniform(60, 190, (shape[0] // 6 + 2, shape[1] // 6 + 2, shape[2]))
    return np.atleast_3d(cv2.resize(coarse, shape[1::-1])).astype(np.uint8)


def hole_at(row, column, shape):
    cells = np.zeros(planes.padded_grid_of(shape), bool)
    cells[row, column] = True
    return areas.grown(cells, 3)


@pytest.mark.parametrize("shape", [(40, 60, 1), (131, 97, 3), (224, 224, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_a_shifted_and_darker_copy_is_found_to_the_pixel_and_fills_the_hole(shape, seed):
    random = np.random.default_rng(seed)
    clean, (down, across) = texture(random, shape), random.integers(-6, 7, 2)
    hole = hole_at(*(side // 2 for side in areas.grid_of(shape)), shape)
    flawed = clean.copy()
    flawed[areas.to_pixels(hole, areas.cell_size(shape), shape)] = 0
    others = [texture(random, shape) for _ in range(5)]
    others[3] = np.roll(clean, (down, across), (0, 1)) - 30
    canvas, ring = Canvas(flawed, 255), nearness(hole) * ~areas.grown(hole, 1)
    (best,) = Surroundings(canvas.cells, ring, hole).best(
        Pictures(others, 255, np.zeros((5, 1, 1)))
    )
    best = refined(best, canvas.planes, ring)
    assert (best.index, best.down, best.across) == (3, down, across)
    light = sum(light_of(canvas.difference(best.moved()), ring))
    everywhere = np.ones(shape[:2], bool)
    filling = canvas.filling(best.moved(), light, areas.grown(hole, 1) * 1.0, everywhere, None)
    assert abs(filling.put_in(flawed) - clean.astype(int)).max() <= 1


@pytest.mark.parametrize("seed", range(4))
def test_the_best_shift_is_that_of_a_plain_loop(seed):
    random, shape = np.random.default_rng(seed), (20, 26, 1)
    levels = random.integers(100, 140, (4, 1, 1, 1))
    picture, *others = (levels + random.integers(-2, 3, (4, *shape)) * 20).astype(np.uint8)
    hole = hole_at(9, 12, shape)
    ring = areas.grown(hole, 2) & ~hole
    (best,) = Surroundings(Canvas(picture, 255).cells, ring * np.float32(1), hole).best(
        Pictures(others, 255, np.zeros((3, 1, 1)), mirrored=True)
    )

    def features(each):
        grey = each[..., 0].astype(np.float32)
        return np.array([grey, abs(grey - blurred(grey, 1.0))])

    costs = {}
    for index, other in enumerate([*others, *(each[:, ::-1] for each in others)]):
        for down, across in np.ndindex(14, 20):
            shift = down - 6, across - 9
            moved = np.roll(features(other), np.negative(shift), (1, 2))
            grey, detail = (moved - features(picture))[:, ring]
            costs[index, *shift] = grey.var() + 0.05 * grey.mean() ** 2 + (detail**2).mean()
    assert (best.index, best.down, best.across) == min(costs, key=costs.get)
    assert best.cost == pytest.approx(min(costs.values()), rel=1e-3)


@pytest.mark.parametrize("side", [60, 96, 224])
def test_a_sharp_sticker_leaves_no_ring_behind(side):
    random = np.random.default_rng(side)
    clean = random.normal((140, 190, 70), 2, (side, side, 3)).astype(np.uint8)
    apart = np.hypot(*(np.mgrid[:side, :side] - random.uniform(0.4, 0.6, (2, 1, 1)) * side))
    picture = np.where((apart < 0.08 * side)[..., None], np.uint8([220, 30, 40]), clean)
    evidence = areas.to_cells(np.exp(-((apart / (0.05 * side)) ** 2)), areas.cell_size(clean.shape))
    eraser = Eraser(picture, evidence, Donors(255), np.ones((side, side), bool))
    untouched = Edit(picture, np.zeros((side, side), np.float32), None, None)
    filling = eraser.plan(untouched, evidence, 5, Effort())
    assert abs(filling.put_in(picture) - clean.astype(int)).max() < 25


def test_no_hole_is_filled_from_what_is_to_be_avoided_or_has_failed():
    picture = texture(np.random.default_rng(0), shape := (56, 56, 1))
    hole = hole_at(4, 30, shape)
    around = Surroundings(Canvas(picture, 255).cells, nearness(hole) * ~hole, hole)
    (itself,) = around.best(Pictures([picture], 255, np.zeros((1, 1, 1))))
    assert (itself.down, itself.across) == (0, 0)
    own = Pictures([picture], 255, hole[None])
    assert around.best(own)[0].covers(hole * 1.0) == 0
    assert around.best(own, skipped=[0]) == []


@pytest.mark.parametrize("seed", range(3))
def test_planes_are_smoothed_and_scaled_as_opencv_does(seed):
    plane = np.random.default_rng(seed).random((30, 44), np.float32)
    expected = cv2.GaussianBlur(plane, (13, 13), 1.5)
    assert blurred(plane, 1.5)[6:-6, 6:-6] == pytest.approx(expected[6:-6, 6:-6], abs=1e-4)
    assert planes.enlarged(plane, 4) == pytest.approx(cv2.resize(plane, (176, 120)), abs=1e-5)
    halved = cv2.resize(plane, (22, 15), interpolation=cv2.INTER_AREA)
    assert planes.reduced(plane, 2) == pytest.approx(halved, abs=1e-5)


def test_a_stain_is_strange_and_a_line_that_the_target_has_too_is_not():
    random = np.random.default_rng(0)
    pictures = random.normal(150, 3, (9, 1, 48, 48)).astype(np.float32)
    pictures[:, :, 10:12] = 40
    pictures[0, :, 30:34, 20:24] = 40
    strange = strangeness(pictures[0], np.ones((48, 48), np.float32), window_codes(pictures[1:]))
    assert strange[30:34, 20:24].mean() > 3 * strange[10:12].mean()


def test_the_ground_around_a_subject_is_a_backdrop_and_that_around_a_flaw_is_not():
    apart = np.hypot(*np.mgrid[-24:24, -24:24])
    for radius, is_subject in ((15, True), (4, False)):
        inside = apart < radius
        cells = np.where(inside, np.array([60, 130, 50])[:, None, None], 140).astype(np.float32)
        ground = backdrop(cells, (apart < radius - 3) * np.float32(1))
        assert not ground[inside].any()
        assert ground[apart > radius + 2].all() == ground.any() == is_subject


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
