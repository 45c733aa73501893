"""Propose what to put where: a filling that erases a place, or a patch to add."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Area, Floats, Window
from cfx_runtime.patches.bank import ADDED, Donors
from cfx_runtime.patches.matching import Hole, Pictures, best_matches, in_the_light_of

# Of the peak's evidence: what belongs to a narrow hole, and to a wide one.
NARROW, WIDE = 0.4, 0.15
# In cells: the margin of each, and how far a hole may reach from its peak.
M_NARROW, M_WIDE, REACH = 2, 4, 22
FILLINGS_COMPARED = 3
SEED, LINKED, NOISE = 0.5, 0.3, 2.5
WIDENINGS = 3
GROW = 0.5


@dataclass(frozen=True)
class Filling:
    """Each pixel of `window` takes its `share` of `pixels`. No `source` is the image itself."""

    window: Window
    pixels: Floats
    share: Floats
    source: str | None

    def put_in(self, picture: Pixels) -> Pixels:
        edited, place = picture.copy(), picture[self.window]
        edited[self.window] = (place + self.share[..., None] * (self.pixels - place)).round()
        return edited


def place_of(evidence: Floats, level: float = NARROW, margin: int = M_NARROW) -> Area:
    """The cells around the peak."""
    peak = areas.peak_of(evidence)
    strong = (evidence > level * evidence.max()) & areas.grown(peak, REACH - margin)
    return areas.grown(areas.connected(peak, strong), margin)


def erasures(picture: Pixels, evidence: Floats, donors: Donors, region: Area) -> Iterator[Filling]:
    """Of the place with the most evidence: first the smallest, and last all of a wide hole."""
    cells = place_of(evidence)
    hole, patches, flaw = _whole_flaw(picture, cells, evidence, donors)
    for source, pixels in patches[:1]:
        yield _filling(hole, pixels, flaw, region, source)
    for source, pixels in patches[1:2]:
        yield _filling(hole, pixels, areas.grown(flaw, hole.cell), region, source)
    hole = Hole(hole.cells | place_of(evidence, WIDE, M_WIDE), picture.shape)
    for source, pixels in _patches(picture, hole, donors)[:1]:
        yield _filling(hole, pixels, hole.inside, region, source)


def additions(picture: Pixels, donors: Donors, free: Area) -> Iterator[Filling]:
    """What each donor shows of its class, where its ring fits best among the `free` pixels."""
    own, fits = (
        Pictures([picture], [areas.to_cells(free, areas.cell_size(picture.shape)) < 0.5]),
        [],
    )
    for source, donor, evidence in zip(donors.sources, donors.pixels, donors.evidence, strict=True):
        if evidence.any() and len(fits) < ADDED:
            hole = Hole(place_of(evidence), picture.shape)
            fits += [
                (match, hole, source, donor, evidence) for match in best_matches(donor, hole, own)
            ]
    for match, hole, source, donor, evidence in sorted(fits, key=lambda fit: fit[0].cost):
        place = picture[match.window]
        pixels = in_the_light_of(place, donor[hole.window], hole)
        shown = _telling(_unlike(place, pixels, hole), evidence, hole) & hole.inside
        yield _filling(hole, pixels, shown, free, source, match.window)


def _whole_flaw(
    picture: Pixels, cells: Area, evidence: Floats, donors: Donors
) -> tuple[Hole, list[tuple[str | None, Floats]], Area]:
    """A flaw is what every good filling lacks. The hole grows until the flaw is all inside."""
    reach = areas.grown(areas.peak_of(evidence), REACH)
    for _ in range(1 + WIDENINGS):
        hole = Hole(cells, picture.shape)
        if not (patches := _patches(picture, hole, donors)):
            return hole, [], hole.inside
        place = picture[hole.window]
        unlike = np.min([_unlike(place, pixels, hole) for _, pixels in patches], 0)
        flaw, beyond = _telling(unlike, evidence, hole), np.zeros(picture.shape[:2], bool)
        beyond[hole.window] = flaw & hole.ring
        wider = cells | (areas.grown(areas.to_cells(beyond, hole.cell) > 0, 4) & reach)
        if (wider == cells).all():
            break
        cells = wider
    return hole, patches, flaw


def _patches(picture: Pixels, hole: Hole, donors: Donors) -> list[tuple[str | None, Floats]]:
    """The best fillings, from the image's other parts and from the donors."""
    own = Pictures([picture], [areas.grown(hole.cells, 1)])
    matches = [
        (match.cost, sources[match.index], among.pixels[match.index][match.window])
        for among, sources in ((own, [None]), (donors.plain, donors.sources))
        for match in best_matches(picture, hole, among)
    ]
    best = sorted(matches, key=lambda match: match[0])[:FILLINGS_COMPARED]
    return [(source, in_the_light_of(picture[hole.window], x, hole)) for _, source, x in best]


def _unlike(place: Pixels, pixels: Floats, hole: Hole) -> Floats:
    planes = np.moveaxis(pixels - place, 2, 0)
    return np.max([abs(areas.softened(plane, -(-hole.cell // 4))) for plane in planes], 0)


def _telling(unlike: Floats, evidence: Floats, hole: Hole) -> Area:
    """Where the difference and the evidence are both strong, and all that is joined to that."""
    weight = areas.resized(evidence[hole.cell_window], unlike.shape)
    telling = unlike * np.sqrt(weight) * hole.inside
    seed = telling > SEED * telling.max()
    floor = max(LINKED * unlike.flat[telling.argmax()], NOISE * float(unlike[hole.ring].mean()))
    joined = areas.grown(unlike > floor, -(-hole.cell // 4)) & (hole.inside | hole.ring)
    return areas.connected(seed, joined)


def _filling(
    hole: Hole,
    pixels: Floats,
    changed: Area,
    region: Area,
    source: str | None,
    window: Window | None = None,
) -> Filling:
    feather, window = -(-hole.cell // 2), window or hole.window
    soft = areas.softened(areas.grown(changed, round(hole.cell * GROW)), feather)
    share = (soft * 1.5 - 0.25).clip(0, 1) * region[window]
    return Filling(window, pixels, share, source)
