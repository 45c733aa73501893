"""Which pictures are duplicates, and the search for neighbours behind that."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cfx_runtime.similarity import grouping
from cfx_runtime.similarity import neighbours as search
from cfx_runtime.similarity.fingerprints import fingerprint
from cfx_runtime.similarity.grouping import group
from reproduce.copies import COPIES
from tests.shapes import shapes


def prints(pictures):
    return np.array([fingerprint(np.atleast_3d(np.asarray(x))) for x in pictures])


def groups_of(pictures):
    return group(prints(pictures)).first.tolist()


def read(files, side):
    return [Image.open(x).convert("RGB").resize((side, side)) for x in files]


@pytest.fixture(scope="module")
def animals(data_folder):
    return read(sorted(data_folder.glob("animals/val/*/*.jpg"))[::9], 160)


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_joins_its_original_and_no_other(animals, kind):
    copies = [COPIES[kind](x).resize(x.size) for x in animals[:12]]
    assert groups_of(animals + copies) == [*range(len(animals)), *range(12)]


@pytest.mark.parametrize("way", Image.Transpose)
def test_a_copy_is_found_in_every_orientation(animals, way):
    copies = [COPIES["darker"](x.transpose(way)) for x in animals[:6]]
    assert groups_of(animals + copies) == [*range(len(animals)), *range(6)]


def test_rough_copies_of_smooth_photographs_are_found(data_folder):
    files = sorted(data_folder.glob("skin/val/*/*"))[::6]
    copies = [COPIES["half, JPEG 30"](Image.open(x)).resize((128, 128)) for x in files[:20]]
    assert groups_of(read(files, 128) + copies) == [*range(len(files)), *range(20)]


def test_the_same_scene_is_known_after_a_shift_and_with_writing_on_it(data_folder):
    scan = np.asarray(Image.open(data_folder / "ultrasound/val/normal/normal_81.jpg").convert("L"))
    moved = scan[4:, 3:].copy()
    moved[170:190, 20:120:3] = 255
    assert groups_of([scan[:-4, :-3], moved, np.roll(scan, 60, 0)]) == [0, 0, 2]


def test_cells_that_look_alike_are_no_duplicates(data_folder):
    """Cells with consecutive numbers come from one ingot or one press."""
    numbers = {*range(326, 360), *range(1280, 1325), *range(1570, 1612)}
    files = [x for x in data_folder.glob("solar/*/*/*.jpg") if int(x.stem[-4:]) in numbers]
    cells = read(sorted(files), 128)
    thumbnails = prints(cells)["thumbnail"].reshape(len(cells), -1)
    assert (np.triu(np.corrcoef(thumbnails), 1) > 0.99).sum() > 5
    assert groups_of([*cells, COPIES["darker"](cells[7])]) == [*range(len(cells)), 7]


def test_a_shape_or_a_background_that_all_share_makes_no_duplicates(animals):
    inside = np.hypot(*np.mgrid[-80:80, -80:80])[..., None] < 64
    parts = [np.where(inside, 170 + np.asarray(x) // 10, 10).astype("u1") for x in animals]
    assert groups_of([*parts, parts[3]]) == [*range(len(parts)), 3]
    scenes = [animals[0].copy() for _ in animals[1:]]
    for scene, animal in zip(scenes, animals[1:], strict=True):
        scene.paste(animal.resize((48, 48)), (56, 56))
    assert groups_of(scenes) == [*range(len(scenes))]


def test_drawings_that_share_their_lettering_are_no_duplicates():
    drawings = [Image.new("L", (224, 224), 150 + 20 * x) for x in range(3)]
    for number, draw in enumerate(map(ImageDraw.Draw, drawings)):
        draw.circle((100 + 9 * number, 120), 50 + 6 * number, 60)
        for top in (40, 100, 160):
            draw.text((10, top), "STOCK PHOTO", 255, font_size=30, stroke_width=1, stroke_fill=90)
    assert groups_of(drawings) == [0, 1, 2]


def test_colours_tell_pictures_apart_but_a_grey_copy_is_a_copy(animals):
    grey = np.asarray(animals[0].convert("L"))[..., None]
    red, green = ((grey * np.array(x)).astype("u1") for x in ((1, 0.3, 0.3), (0.3, 1, 0.3)))
    assert groups_of([red, green]) == [0, 1]
    assert groups_of([animals[0], grey.repeat(3, 2)]) == [0, 0]


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 300, 3), (128, 128, 1)])
def test_blank_pictures_are_no_duplicates(shape):
    assert groups_of([np.full(shape, x, "u1") for x in (0, 0, 90, 255)]) == [0, 1, 2, 3]


@pytest.mark.parametrize("seed", range(4))
def test_many_copies_make_one_group_in_any_order_and_in_two_steps(seed):
    random = np.random.default_rng(seed)
    originals = random.integers(0, 256, (40, 28, 28), np.uint8)
    source = random.permutation(np.r_[[0] * 50, [1] * 9, random.integers(40, size=70)])
    found = prints(originals[x] // int(random.integers(1, 3)) for x in source)
    expected = [source.tolist().index(x) for x in source]
    assert group(found).first.tolist() == expected
    cut = random.integers(len(source))
    later = group(found[cut:], (found[:cut], group(found[:cut])))
    assert later.first.tolist() == expected
    assert np.isfinite(later.strength).tolist() == (np.bincount(source)[source] > 1).tolist()


def test_one_shape_in_many_colours_costs_a_few_searches_a_picture(monkeypatch):
    asked = []

    def counted(asking, *others):
        asked.append(len(asking))
        return search.neighbours(asking, *others)

    monkeypatch.setattr(grouping, "neighbours", counted)
    shape = shapes(1)[0][0] > 0
    colours = np.random.default_rng(0).integers(120, 256, (600, 3), np.uint8)
    assert len({*groups_of(shape * x for x in colours)}) < len(colours)
    searches = 3  # By shades, by outlines, and turned.
    assert sum(asked) < 3 * searches * len(colours)
    assert len(asked) <= 2 * searches * len(colours).bit_length()


def test_few_vectors_get_their_exact_neighbours():
    random = np.random.default_rng(0)
    asking, among = (random.integers(-127, 128, (n, 24), np.int8) for n in (50, 5000))
    cosines = asking.astype(float) @ (among / np.linalg.norm(among, axis=1)[:, None]).T
    assert (search.neighbours(asking, among, 4).rows == np.argsort(-cosines)[:, :4]).all()
    assert np.isinf(search.neighbours(asking, among[:3], 4).similarities[:, 3]).all()


def test_many_vectors_find_their_partners_without_all_pairs(monkeypatch):
    monkeypatch.setattr(search, "_LEAF", 64)
    compared, keep = [], search._keep_best
    monkeypatch.setattr(search, "_keep_best", lambda *x: (compared.append(x[-1].size), keep(*x)))
    random = np.random.default_rng(0)
    vectors = random.normal(size=(6000, 64))
    vectors[5000:] = vectors[5000]  # No pivot can part these.
    near = search.as_codes(vectors + 0.3 * random.normal(size=vectors.shape))
    found = search.neighbours(near, search.as_codes(vectors), 2).rows
    assert (found[:5000, 0] == np.arange(5000)).mean() > 0.99
    assert (found[5000:] >= 5000).all()
    assert (found[:, 0] != found[:, 1]).all()
    assert sum(compared) < 6000**2 / 6
