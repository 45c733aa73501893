"""Propose what to put where: a filling that erases a place, or a patch to add."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Area, Floats, Window
from cfx_runtime.patches.bank import ADDED, Donors
from cfx_runtime.patches.matching import Hole, Pictures, best_matches, in_the_light_of

# What belongs to a hole, as a share of the peak's evidence, and its margin in cells.
_NARROW, _NARROW_MARGIN = 0.4, 2
_WIDE, _WIDE_MARGIN = 0.15, 4
# In cells: how far evidence counts from its peak, and how far a hole grows at a time after a flaw.
_REACH, _WIDENING = 22, 6
_MOST_WIDENINGS = 5
_MATCHES_TRIED, _FILLINGS_COMPARED = 4, 3
# A flaw begins at this share of the most telling difference. It goes on while the difference is a
# share of that place's, and some times the ring's.
_SEED, _LINKED, _ABOVE_NOISE = 0.5, 0.3, 2.5
# The least evidence with which a flaw is followed. At the picture's edge, fillings fit badly.
_BENEFIT_OF_DOUBT, _BENEFIT_AT_THE_EDGE = 0.25, 0.1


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


def place_of(evidence: Floats, level: float = _NARROW, margin: int = _NARROW_MARGIN) -> Area:
    """The cells around the peak."""
    peak = areas.peak_of(evidence)
    strong = (evidence > level * evidence.max()) & areas.grown(peak, _REACH - margin)
    return areas.grown(areas.connected(peak, strong), margin)


def erasures(picture: Pixels, evidence: Floats, donors: Donors, region: Area) -> Iterator[Filling]:
    """Of the place with the most evidence, the smallest first."""
    hole, patches, flaw = _whole_flaw(picture, evidence, donors)
    for margin, (source, pixels) in zip((0, hole.cell), patches, strict=False):
        yield _filling(hole, pixels, areas.grown(flaw, margin), region, source)
    hole = Hole(hole.cells | place_of(evidence, _WIDE, _WIDE_MARGIN), picture.shape)
    for source, pixels in _patches(picture, hole, evidence, donors)[:1]:
        telling = _unlike(picture[hole.window], pixels, hole) * _weights(evidence, hole)
        changed = areas.grown(telling > _LINKED * telling[hole.inside].max(), hole.cell)
        yield _filling(hole, pixels, changed & hole.inside, region, source)
        yield _filling(hole, pixels, hole.inside, region, source)


def additions(picture: Pixels, donors: Donors, free: Area) -> Iterator[Filling]:
    """What each donor shows of its class, where its ring fits best among the `free` pixels."""
    taken = areas.to_cells(free, areas.cell_size(picture.shape)) < 0.5
    own, fits = Pictures([picture], [taken]), list[tuple[float, Window, Hole, int]]()
    for index, evidence in enumerate(donors.evidence):
        if evidence.any() and len(fits) < ADDED:
            hole = Hole(place_of(evidence), picture.shape)
            matches = best_matches(donors.pixels[index], hole, own)
            fits += [(match.cost, match.window, hole, index) for match in matches]
    for _, window, hole, index in sorted(fits, key=lambda fit: fit[0]):
        pixels = in_the_light_of(picture[window], donors.pixels[index][hole.window], hole)
        shown = _flaw(_unlike(picture[window], pixels, hole), donors.evidence[index], hole)
        yield _filling(hole, pixels, shown & hole.inside, free, donors.sources[index], window)


def _whole_flaw(
    picture: Pixels, evidence: Floats, donors: Donors
) -> tuple[Hole, list[tuple[str | None, Floats]], Area]:
    """A flaw is what every good filling lacks. The hole grows until the flaw is all inside."""
    hole = Hole(place_of(evidence), picture.shape)
    best = hole, list[tuple[str | None, Floats]](), hole.inside
    for _ in range(1 + _MOST_WIDENINGS):
        if not (patches := _patches(picture, hole, evidence, donors)):
            break
        unlike = np.min([_unlike(picture[hole.window], pixels, hole) for _, pixels in patches], 0)
        flaw, beyond = _flaw(unlike, evidence, hole), np.zeros(picture.shape[:2], bool)
        best, beyond[hole.window] = (hole, patches, flaw), flaw & hole.ring
        if not beyond.any():
            break
        wider = areas.grown(areas.to_cells(beyond, hole.cell) > 0, _WIDENING)
        hole = Hole(hole.cells | wider, picture.shape)
    return best


def _patches(
    picture: Pixels, hole: Hole, evidence: Floats, donors: Donors
) -> list[tuple[str | None, Floats]]:
    """From the image's other parts and from the donors. The best keep what is not evidence."""
    own, place = Pictures([picture], [areas.grown(hole.cells, 1)]), picture[hole.window]
    matches = [
        (match.cost, sources[match.index], among.pixels[match.index][match.window])
        for among, sources in ((own, [None]), (donors.plain, donors.sources))
        for match in best_matches(picture, hole, among)
    ]
    innocent = 1.05 - (evidence[hole.cell_window] / _NARROW).clip(0, 1)
    weights = areas.resized(innocent, hole.ring.shape) * (hole.inside | hole.ring)

    def harm(patch: tuple[str | None, Floats]) -> float:
        return float(np.einsum("yxc,yx->", (patch[1] - place) ** 2, weights))

    best = sorted(matches, key=lambda match: match[0])[:_MATCHES_TRIED]
    lit = [(source, in_the_light_of(place, pixels, hole)) for _, source, pixels in best]
    return sorted(lit, key=harm)[:_FILLINGS_COMPARED]


def _unlike(place: Pixels, pixels: Floats, hole: Hole) -> Floats:
    planes = np.moveaxis(pixels - place, 2, 0)
    return np.asarray(np.max([abs(areas.softened(x, -(-hole.cell // 4))) for x in planes], 0))


def _weights(evidence: Floats, hole: Hole) -> Floats:
    return np.sqrt(areas.resized(evidence[hole.cell_window], hole.ring.shape))


def _flaw(unlike: Floats, evidence: Floats, hole: Hole) -> Area:
    """Where the difference and the evidence are both strong, and all that is joined to that."""
    telling = unlike * _weights(evidence, hole) * hole.inside
    floor = max(_LINKED * unlike.flat[telling.argmax()], _ABOVE_NOISE * unlike[hole.ring].mean())
    least = np.full_like(evidence, _BENEFIT_AT_THE_EDGE)
    least[2:-2, 2:-2] = _BENEFIT_OF_DOUBT
    strong = unlike * _weights(np.maximum(evidence, least), hole) > floor
    joined = areas.grown(strong, -(-hole.cell // 4)) & (hole.inside | hole.ring)
    return areas.connected(telling > _SEED * telling.max(), joined)


def _filling(
    hole: Hole,
    pixels: Floats,
    changed: Area,
    region: Area,
    source: str | None,
    window: Window | None = None,
) -> Filling:
    window = window or hole.window
    soft = areas.softened(areas.grown(changed, hole.cell // 2), -(-hole.cell // 2))
    share = (soft * 1.5 - 0.25).clip(0, 1) * region[window]
    return Filling(window, pixels, share, source)
