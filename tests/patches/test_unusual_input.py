"""The parts of `patch` on 12-bit scans, on gradients that overflow, and beside other threads."""

import os
import subprocess
import sys

import numpy as np
import pytest

from cfx_runtime.array_maths import product
from cfx_runtime.patches import windows
from cfx_runtime.patches.attribution import Attribution
from cfx_runtime.patches.fillings import Canvas

# Prints the CPU time of all other threads, as a share of that of the matching.
MATCHING = """
import time
import numpy as np
from cfx_runtime.patches.fillings import Canvas, nearness
from cfx_runtime.patches.matching import Pictures, Surroundings

pixels = np.random.default_rng(0).integers(0, 255, (48, 56, 56, 3), np.uint8)
donors, hole = Pictures(pixels, 255, np.zeros((48, 1, 1)), True), np.zeros((56, 56), bool)
hole[10:14, 10:14] = True
around = Surroundings(Canvas(pixels[0], 255).cells, nearness(hole), hole)

def of_others():
    return time.process_time() - time.thread_time()

before = -1
while of_others() - before > 1e-3:  # BLAS's threads spin for a while after they are made.
    before = of_others()
    time.sleep(0.3)
own = time.thread_time()
for _ in range(20):
    around.best(donors)
print((of_others() - before) / (time.thread_time() - own))
"""


def test_matching_wakes_no_threads_of_blas():
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    share = subprocess.check_output([sys.executable, "-c", MATCHING], env=environment)
    assert float(share) < 0.1


@pytest.mark.parametrize("shape", [(28, 28, 96), (3, 15, 4), (90, 70, 21)])
def test_a_complex_product_in_blocks_is_the_whole_one(shape):
    (rows, inner, columns), random = shape, np.random.default_rng(0)
    left = random.normal(size=(rows, 2 * inner)).astype(np.float32).view(np.complex64)
    right = random.normal(size=(5, inner, 2 * columns)).astype(np.float32).view(np.complex64)
    assert product(left, right).dtype == np.complex64
    np.testing.assert_allclose(product(left, right), left @ right, atol=1e-4)


def test_a_filling_is_not_lit_past_the_white_of_a_scan_and_a_marker_stays():
    scan = np.full((16, 16, 1), 4000, np.uint16)
    scan[0, 0] = 65535
    region = np.ones((16, 16), bool)
    canvas, ones = Canvas(scan, 4095), region.astype(np.float32)
    filled = canvas.filling(canvas.planes, 20 * ones[None], ones, region, None).put_in(scan)
    assert (filled[0, 0], np.unique(filled).tolist()) == (65535, [4095, 65535])


def test_a_pasted_crop_keeps_its_16_bits():
    scan, crop = np.full((40, 40, 1), 1000, np.uint16), np.full((12, 12, 1), 1000, np.uint16)
    crop[5:7, 5:7] = 4000
    assert windows.pasted(scan, crop, (10, 10, 22, 22))[15, 15] == 4000


@pytest.mark.parametrize("broken", [np.nan, np.inf, -np.inf])
def test_a_place_whose_gradient_is_not_finite_hides_no_other(broken):
    clean = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    clean[0, 0] = 0
    spoilt = np.where(clean == 0, np.float32(broken), clean)
    expected, actual = Attribution(clean, clean), Attribution(spoilt, spoilt)
    assert np.array_equal(actual.evidence((16, 16)), expected.evidence((16, 16)))
    assert actual.strength(clean < 9) == expected.strength(clean < 9)
