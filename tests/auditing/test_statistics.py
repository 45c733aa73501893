"""The exact tests, against counting every case."""

import itertools
import math

import numpy as np
import pytest

from cfx_runtime import statistics


@pytest.mark.parametrize("seed", range(20))
def test_a_p_value_is_the_share_of_all_placements_of_the_marks(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 7, 3)
    wrong, marked = ([random.random(size) < 0.5 for size in sizes] for _ in range(2))
    overlaps = [
        [w[[*rows]].sum() for rows in itertools.combinations(range(len(w)), m.sum())]
        for w, m in zip(wrong, marked, strict=True)
    ]
    totals = np.array([*map(sum, itertools.product(*overlaps))])
    counts = [(len(w), w.sum(), m.sum(), (w & m).sum()) for w, m in zip(wrong, marked, strict=True)]
    tables = statistics.Tables(*np.array(counts).T[..., None])
    assert tables.p_value(0) == pytest.approx((totals >= tables.both.sum()).mean())
    assert tables.least_p_values() == pytest.approx([(totals == totals.max()).mean()])
    z = (tables.both.sum() - totals.mean()) / (totals.std() or 1)
    assert tables.z_scores() == pytest.approx([z], abs=1e-3)


@pytest.mark.parametrize(("worse", "better"), [(0, 0), (5, 0), (7, 3), (2, 9), (600, 500)])
def test_the_sign_test_is_a_binomial_tail(worse, better):
    changed = worse + better
    ways = sum(math.comb(changed, count) for count in range(worse, changed + 1))
    assert statistics.sign_test(worse, better) == pytest.approx((ways / 2**changed, 0.5**changed))


def test_only_tests_that_could_pass_raise_the_bar():
    assert statistics.tarones_k([1e-9] * 40, 0.05) == 40
    assert statistics.tarones_k([1e-9] * 4 + [0.02] * 100, 0.05) == 4
    assert statistics.tarones_k([], 0.05) == 1
