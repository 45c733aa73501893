"""The search of `patch` on drawn leaves, against models whose evidence is known exactly."""

import numpy as np
import pytest

from cfx_runtime.bundle.declarations import patch_defaults
from cfx_runtime.patches.attribution import Attribution
from cfx_runtime.patches.bank import Bank
from cfx_runtime.patches.goals import Options
from cfx_runtime.patches.model_calls import Prediction, Reply
from cfx_runtime.patches.search import PatchSearch
from cfx_training.patches.sampling import encoded

SIDE, GROUND, GREEN, BROWN = 64, (150, 140, 155), (70, 130, 60), (125, 80, 40)
ROWS, COLUMNS = np.mgrid[:SIDE, :SIDE]
FROM_THE_CENTRE = np.hypot(ROWS - 32, COLUMNS - 32)


def leaf(seed, radius=21, lesions=0, colour=GREEN):
    random = np.random.default_rng(seed)
    picture = np.where((radius > FROM_THE_CENTRE)[..., None], colour, GROUND)
    for row, column in random.integers(20, 45, (lesions, 2)):
        picture[(np.hypot(ROWS - row, COLUMNS - column) < 5) & (radius > FROM_THE_CENTRE)] = BROWN
    return (picture + random.normal(0, 2, picture.shape)).astype(np.uint8)


def showing(picture, colour):
    return (np.linalg.norm(picture - np.array(colour), axis=2) < 30) / SIDE**2


def searched(picture, model, bias, donors, signs=0.0, gradient=True, own_signs=3.0, **options):
    """`model` gives what each pixel adds to the log-odds of class 1. Also counts its calls."""
    evidence = [np.uint8(255) * (model(each) > 0) * (signs > 0) for each in donors]
    uses = [(1, index) for index in range(len(donors))] + [(0, 0)]
    bank = Bank.of(
        [f"donor {index}" for index in range(len(donors))],
        [encoded(each, exact=True) for each in donors],
        uses,
        [*evidence, evidence[0]],
        [signs] * len(donors) + [own_signs],
    )
    chosen = patch_defaults(gradient) | options
    everywhere = np.ones((SIDE, SIDE), bool)
    given = Options(1, -np.inf, everywhere, chosen["max_steps"], chosen["add"], True, 255)
    search = PatchSearch(picture, given, bank, gradient)
    steps, reply, calls = search.run(), None, 0
    while True:
        try:
            query, reply = steps.send(reply), None
        except StopIteration:
            return search, calls
        if query:
            parts, calls = model(query.picture).astype(np.float32), calls + 1
            odds = np.array([-1, 1], np.float32) * (parts.sum() + bias)
            pooled = parts.reshape(16, 4, 16, 4).sum((1, 3))
            attribution = None if query.outcome is None else Attribution(pooled, pooled)
            reply = Reply(Prediction(1 / (1 + np.exp(-odds)), odds, odds, 0, False), attribution)


def blight(picture):
    return -100 * showing(picture, BROWN)


@pytest.mark.parametrize("seed", range(4))
def test_many_lesions_are_erased_in_fewer_steps_than_there_are_lesions(seed):
    picture, donors = leaf(seed, lesions=9), [leaf(10 + n, 20 + n) for n in range(4)]
    search, calls = searched(picture, blight, 1, donors)
    assert blight(search.edit.picture).sum() + 1 > 0
    assert {change.kind for change in search.edit.changes} == {"erased"}
    assert calls == 1 + search.steps <= 7
    assert not search.edit.mask[FROM_THE_CENTRE > 23].any()


@pytest.mark.parametrize("seed", range(3))
def test_a_model_that_wants_more_leaf_does_not_get_it_painted_on_the_ground(seed):
    def size(picture):
        return blight(picture) + 20 * showing(picture, GREEN)

    picture, donors = leaf(seed, 18, lesions=5), [leaf(10 + n, 30) for n in range(4)]
    assert size(donors[0]).sum() - 7 > 0
    search, _ = searched(picture, size, -7, donors)
    assert not search.goal.is_met(search.edit)
    assert not search.edit.mask[FROM_THE_CENTRE > 20].any()


def test_a_filling_that_speaks_for_the_target_is_a_replacement_which_can_be_forbidden():
    pale = (90, 150, 80)

    def kind(picture):
        """The leaf is smooth in one class, and checked in the other."""
        rough = abs(np.diff(picture[..., 1].astype(int), append=0)) > 25
        return np.where(rough, 40, -10) * (FROM_THE_CENTRE < 19) / SIDE**2

    checks = ((ROWS + COLUMNS) % 2 * 40 - 20) * (FROM_THE_CENTRE < 21)
    donors = [(leaf(n, colour=pale) + checks[..., None]).astype(np.uint8) for n in range(1, 5)]
    search, _ = searched(leaf(0, colour=pale), kind, 0, donors, signs=3.0)
    assert search.goal.is_met(search.edit)
    assert "replaced" in [change.kind for change in search.edit.changes]
    search, _ = searched(leaf(0, colour=pale), kind, 0, donors, signs=3.0, add=False)
    assert not search.goal.is_met(search.edit)
    assert {change.kind for change in search.edit.changes} <= {"erased"}


@pytest.mark.parametrize("seed", range(4))
def test_where_erasing_changes_nothing_a_plain_picture_gets_a_small_addition(seed):
    def spots(picture):
        """The middle speaks faintly against them, whatever it shows, as a transformer's may."""
        return 400 * showing(picture, BROWN) - 3 * (FROM_THE_CENTRE < 20) / SIDE**2

    donors = [leaf(10 + n, lesions=1) for n in range(4)]
    search, _ = searched(leaf(seed), spots, 0, donors, signs=3.0, own_signs=1.0)
    assert search.goal.is_met(search.edit)
    assert [change.kind for change in search.edit.changes] == ["added"]
    assert search.steps == 3
    assert search.edit.area < 0.1


@pytest.mark.parametrize("seed", range(4))
def test_erasures_that_gain_next_to_nothing_are_left_out_of_an_addition(seed):
    def spots(picture):
        """Erasing the speck gains a few tenths, where 8 is missing."""
        return 1600 * showing(picture, BROWN) - 80 * showing(picture, (0, 0, 255))

    picture, donors = leaf(seed), [leaf(10 + n, lesions=1) for n in range(4)]
    speck = np.s_[14:18, 30:34]
    picture[speck] = 0, 0, 255
    search, _ = searched(picture, spots, -8, donors, signs=3.0, own_signs=1.0)
    assert search.goal.is_met(search.edit)
    assert [change.kind for change in search.edit.changes] == ["added"]
    assert np.array_equal(search.edit.picture[speck], picture[speck])


@pytest.mark.parametrize(("gradient", "most_calls"), [(True, 8), (False, 23)])
def test_a_hopeless_search_ends_early(gradient, most_calls):
    picture, donors = leaf(0, lesions=9), [leaf(10 + n) for n in range(12)]
    search, calls = searched(picture, lambda x: blight(x) / 100, -50, donors, gradient=gradient)
    assert not search.goal.is_met(search.edit)
    assert 1 < calls <= most_calls
