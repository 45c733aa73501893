"""Paste or erase one window of a picture, and draw the other windows that are its controls."""

import numpy as np

from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.views import Box
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Area, Floats, Window
from cfx_runtime.patches.bank import Donors
from cfx_runtime.patches.fillings import Filling
from cfx_runtime.patches.matching import Hole, Pictures, best_matches, in_the_light_of

# Of the peak's evidence: what belongs to it. The others are in cells.
_LEVEL, _REACH, _MARGIN = 0.4, 10, 3
_PLACES_TRIED = 64


def around_the_peak(evidence: Floats) -> Area:
    peak = areas.peak_of(evidence)
    return areas.connected(peak, (evidence > _LEVEL * evidence.max()) & areas.grown(peak, _REACH))


def box_of(cells: Area, shape: tuple[int, ...]) -> Box:
    """In pixels, with a margin."""
    wider = areas.grown(cells, _MARGIN)
    return areas.box_around(areas.to_pixels(wider, areas.cell_size(shape), shape))


def window_of(box: Box) -> Window:
    left, top, right, bottom = box
    return slice(top, bottom), slice(left, right)


def elsewhere(
    box: Box, shape: tuple[int, ...], count: int, random: np.random.Generator
) -> list[Box]:
    """Boxes of the same size at random places, each as clear of the others as there is room for."""
    size, boxes = np.subtract(box[2:], box[:2]), [box]
    for _ in range(count):
        corners = random.integers(np.array(shape[1::-1]) - size + 1, size=(_PLACES_TRIED, 2))
        overlaps = (size - abs(corners[:, None] - np.array(boxes)[:, :2])).clip(0).prod(2)
        corner = corners[np.lexsort([overlaps.sum(1), overlaps[:, 0]])[0]]
        (left, top), (right, bottom) = corner.tolist(), (corner + size).tolist()
        boxes.append((left, top, right, bottom))
    return boxes[1:]


def pasted(picture: Pixels, crop: Pixels, box: Box) -> Pixels:
    """The crop's rim serves as the ring by which its light is matched."""
    donor = picture.copy()
    donor[window_of(box)] = crop
    hole = _hole(box, picture.shape, rim=2)
    if not hole.ring.any():
        return donor
    return _filled(picture, hole, donor[hole.window])


def erased(picture: Pixels, box: Box, donors: Donors) -> Pixels:
    """With the best fit from the donors or the picture's other parts, or else a flat colour."""
    hole = _hole(box, picture.shape, rim=0)
    own = Pictures([picture], [areas.grown(hole.cells, 1)])
    fits = [
        (match.cost, among.pixels[match.index][match.window])
        for among in (own, donors.plain)
        for match in best_matches(picture, hole, among)[:1]
    ]
    if fits:
        return _filled(picture, hole, min(fits, key=lambda fit: fit[0])[1])
    flat = picture.copy()
    flat[window_of(box)] = np.median(picture, (0, 1))
    return flat


def _hole(box: Box, shape: tuple[int, ...], rim: int) -> Hole:
    """The box less a rim of cells, except at the picture's edge, where a cue often lies."""
    outside = np.ones(shape[:2], bool)
    outside[window_of(box)] = False
    cells = areas.to_cells(outside, areas.cell_size(shape)) > 0.5
    inner = ~areas.grown(cells, rim)
    return Hole(inner if inner.any() else ~cells, shape)


def _filled(picture: Pixels, hole: Hole, patch: Pixels) -> Pixels:
    lit = in_the_light_of(picture[hole.window], patch, hole)
    share = areas.softened(areas.grown(hole.inside, hole.cell // 2), hole.cell)
    return Filling(hole.window, lit, share, None).put_in(picture)
