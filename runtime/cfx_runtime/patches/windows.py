"""Paste or erase one window of a picture, and draw the other windows that are its controls."""

import numpy as np

from cfx_runtime.array_maths import Floats
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.inputs.views import Box
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area, Window
from cfx_runtime.patches.bank import Donors
from cfx_runtime.patches.fillings import Canvas, feathered
from cfx_runtime.patches.matching import Pictures, Surroundings, refined

# In cells: how far a window reaches from its peak, its margin, and the ring that sets its light.
_REACH, _MARGIN, _RING = 10, 3, 2
_PLACES_TRIED = 64


def around_the_peak(evidence: Floats) -> Area:
    return areas.around_the_peak(evidence, _REACH)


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
    hole = _hole(box, picture.shape, rim=_RING)
    if hole.all():
        return donor
    # Nothing is matched here, so the whole range of the type will do.
    white = int(np.iinfo(picture.dtype).max)
    return _filled(picture, Canvas(picture, white), hole, Canvas(donor, white).planes)


def erased(picture: Pixels, box: Box, donors: Donors) -> Pixels:
    """With the best fit from the donors or the picture's other parts, or else a flat colour."""
    canvas, hole = Canvas(picture, donors.white), _hole(box, picture.shape, rim=0)
    if hole.all() or not hole.any():
        flat = picture.copy()
        flat[window_of(box)] = np.median(picture, (0, 1))
        return flat
    own = Pictures([picture], donors.white, areas.grown(hole, 1)[None], mirrored=True)
    around = Surroundings(canvas.cells, _ring(hole), hole)
    matches = around.best(own) + (around.best(donors.plain) if donors.pixels else [])
    best = min(matches, key=lambda match: match.cost)
    return _filled(picture, canvas, hole, refined(best, canvas.planes, _ring(hole)).moved())


def _hole(box: Box, shape: tuple[int, ...], rim: int) -> Area:
    """The box less a rim of cells, except at the picture's edge, where a cue often lies."""
    outside = np.ones((*shape[:2], 1), np.uint8)
    outside[window_of(box)] = 0
    cells = planes.reduced(planes.of(outside)[0], areas.cell_size(shape)) > 0.5
    inner = ~areas.grown(cells, rim)
    return inner if inner.any() else ~cells


def _ring(hole: Area) -> Floats:
    return (areas.grown(hole, _RING) & ~hole).astype(np.float32)


def _filled(picture: Pixels, canvas: Canvas, hole: Area, other: Floats) -> Pixels:
    light = planes.spread(canvas.difference(other), _ring(hole))
    share = np.maximum(feathered(hole), hole)
    filling = canvas.filling(other, light, share, np.ones(picture.shape[:2], bool), None)
    return filling.put_in(picture) if filling else picture
