"""How the search for duplicates grows with the images, and what it then misses."""

import time

import numpy as np
from PIL import Image

from cfx_runtime.similarity import neighbours
from cfx_runtime.similarity.fingerprints import fingerprint
from cfx_runtime.similarity.grouping import group

SIZES, COPIES, SIDE = (4_000, 16_000, 64_000), 500, 32


def windows(folder, count):
    """Random small windows of real photographs."""
    photographs = [np.asarray(Image.open(x).convert("L")) for x in sorted(folder.glob("*.jpg"))]
    random = np.random.default_rng(0)
    for number in random.integers(len(photographs), size=count):
        top, left = random.integers(np.subtract(photographs[number].shape, SIDE))
        yield photographs[number][top : top + SIDE, left : left + SIDE, None]


def test_the_cost_of_grouping_more_images(benchmark, capsys, data_folder, monkeypatch):
    """The first images are darker copies of the next. The scans' duplicates are far looser."""
    pictures = [*windows(data_folder / "imagenet/train", max(SIZES))]
    originals = [x for x in pictures[-4 * COPIES :] if x.std() > 10][:COPIES]
    scans = [np.asarray(Image.open(x).convert("RGB")) for x in data_folder.glob("ultrasound/*/*/*")]
    planted = [*originals, *((x * 0.7).astype(np.uint8) for x in originals), *scans]
    prints = np.array([*map(fingerprint, [*planted, *pictures])])
    compared, keep = [], neighbours._keep_best
    monkeypatch.setattr(
        neighbours, "_keep_best", lambda *x: (compared.append(x[-1].size), keep(*x))
    )

    def costs(size):
        compared.clear()
        started = time.process_time()
        found = group(prints[:size])
        seconds = time.process_time() - started
        copies = (found.first[:COPIES] == found.first[COPIES : 2 * COPIES]).sum()
        in_groups = np.isfinite(found.strength[2 * COPIES : len(planted)]).sum()
        each = sum(compared) // size
        print(f"{size:,}  {1000 * seconds / size:.2f}  {each:,}  {copies}  {in_groups}", flush=True)
        return each, copies

    with capsys.disabled():
        print(f"\nimages, ms an image, cosines an image, copies found of {COPIES}, scans in groups")
        *_, (fewer, _), (more, copies) = benchmark.pedantic(lambda: [*map(costs, SIZES)], rounds=1)
    assert more < 2 * fewer
    assert copies > 0.95 * COPIES
