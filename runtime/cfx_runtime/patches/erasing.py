"""Plan an erasure: fill all of a step's holes from one picture, and take only what is needed."""

from typing import NamedTuple

import numpy as np

from cfx_runtime.array_maths import Floats, blurred
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area
from cfx_runtime.patches.bank import Donors
from cfx_runtime.patches.fillings import (
    Canvas,
    Filling,
    feathered,
    light_of,
    nearness,
    one_mark,
    unlikeness,
)
from cfx_runtime.patches.goals import Edit
from cfx_runtime.patches.holes import Damage, Effort, Hole
from cfx_runtime.patches.matching import Match, Pictures, Surroundings, refined

# What a cell counts for in a match: one in the hole that looks sound, and one that is guessed.
_SOUND_IN_THE_HOLE, _GUESSED = 0.7, 0.3
# The picture's own cells are no material above this share of the peak's evidence, and each that
# is in doubt is avoided a little.
_OWN_TELLING, _OWN_DOUBT = 0.25, 0.1
# How many fillings are compared, before the classifier sees one.
_NARROW_MATCHES, _WIDE_MATCHES = 4, 2
# Of the difference in light at a wide hole: what is made up in colour, and what is left deep
# inside, since the damage often darkens the rim. The most that is left there is in levels.
_COLOUR_MATCHED, _LEFT_DEEP_INSIDE, _MOST_LEFT = 0.5, 0.5, 40
# Damage goes on beyond its hole while it differs from the filling this many times as much as the
# surroundings do, for up to this many cells.
_ABOVE_NOISE, _REACH = 2.5, 5
# In levels. A sound cell takes nothing of a filling that differs from it by this much.
_ALIEN = 50.0
# A filling holds a sign if it takes this share of the telling cells of its picture.
_SHARE_OF_A_SIGN = 0.25


class _Fit(NamedTuple):
    """A match as planes over the picture, the `light` to add, and how `unlike` they then are."""

    match: Match
    planes: Floats
    light: Floats
    unlike: Floats

    @classmethod
    def of(cls, match: Match, canvas: Canvas, ring: Floats, wide_hole: Area | None) -> "_Fit":
        other = refined(match, canvas.planes, ring).moved()
        difference = canvas.difference(other)
        light = _light(difference, ring, wide_hole)
        return cls(match, other, light, unlikeness(difference - light))


class Eraser:
    """For one picture and one target. `evidence` is against the target."""

    def __init__(self, picture: Pixels, evidence: Floats, donors: Donors, region: Area) -> None:
        self._donors, self._region = donors, region
        self._picture, self._canvas = picture, Canvas(picture, donors.white)
        on_grid = planes.padded(evidence, self._canvas.grid)
        self._damage = Damage(self._canvas.cells, on_grid, donors.windows)
        # The pictures whose fillings have failed: of the donors, and of the image's mirror images.
        self._failed_donors, self._failed_own = set[int](), set[int]()
        self._last: tuple[set[int], int] | None = None

    def plan(self, edit: Edit, evidence: Floats, missing: float, effort: Effort) -> Filling | None:
        """If `edit` is still the one of the last call, that plan has failed."""
        if edit.picture is not self._picture:
            self._picture, self._canvas = edit.picture, Canvas(edit.picture, self._donors.white)
            self._failed_own.clear()
        elif self._last:
            failed, index = self._last
            failed.add(index)
        canvas = self._canvas
        done = planes.padded(areas.to_cells(edit.mask, canvas.cell), canvas.grid) > 0.5
        hole = self._damage.hole(planes.padded(evidence, canvas.grid), done, missing, effort)
        if hole is None:
            return None
        trust = np.where(hole.cells, np.float32(_SOUND_IN_THE_HOLE), 1) * (1 - hole.doubt)
        near = nearness(hole.cells)
        # The picture's own pixels seldom mend wide damage, so then they are a last resort.
        own = self._own(hole, done) if effort.narrow or not self._donors.pixels else None
        count = _NARROW_MATCHES if effort.narrow else _WIDE_MATCHES
        ring = near * trust * ~hole.cells
        fits = [
            _Fit.of(match, canvas, ring, None if effort.narrow else hole.cells)
            for match in self._best_matches(hole, trust, near, own, count)
        ]
        if not fits:
            return None
        # The best filling keeps most of what is sound, and a flaw is what most good ones lack.
        match, other, light, unlike = min(
            fits, key=lambda fit: np.sum(fit.unlike**2 * near * trust)
        )
        noise = planes.mean(unlike[None], ring).item()
        if effort.narrow:
            lacking = np.median([fit.unlike for fit in fits], 0)
            share = one_mark(hole.cells, hole.evidence, lacking, noise) * ~self._damage.backdrop
        else:
            share = _all_the_damage(hole, unlike, noise, self._damage.may_change)

        is_own = match.among is own
        self._last = self._failed_own if is_own else self._failed_donors, match.index
        if is_own:
            return canvas.filling(other, light, share, self._region, None)
        source = self._donors.sources[match.index % match.among.count]
        holds_a_sign = match.covers(share.clip(0, 1)) > _SHARE_OF_A_SIGN
        return canvas.filling(other, light, share, self._region, source, holds_a_sign)

    def _own(self, hole: Hole, done: Area) -> Pictures:
        """The picture in its four mirror images, so that any edge can mend any other."""
        unfit = (hole.cells & ~done) | (hole.evidence > _OWN_TELLING)
        rows, columns = areas.grid_of(self._picture.shape)
        avoided = np.maximum(unfit, _OWN_DOUBT * hole.doubt)[:rows, :columns]
        pictures = [self._picture, self._picture[::-1]]
        return Pictures(pictures, self._donors.white, np.array([avoided, avoided[::-1]]), True)

    def _best_matches(
        self, hole: Hole, trust: Floats, near: Floats, own: Pictures | None, count: int
    ) -> list[Match]:
        cells = self._canvas.cells
        expected = cells * trust + planes.spread(cells, trust) * (1 - trust)
        around = Surroundings(expected, near * (trust + _GUESSED * (1 - trust)), hole.cells)
        matches = around.best(own, count, self._failed_own) if own else []
        if self._donors.pixels:
            matches += around.best(self._donors.plain, count, self._failed_donors)
        return sorted(matches, key=lambda match: match.cost)[:count]


def _light(difference: Floats, ring: Floats, wide_hole: Area | None) -> Floats:
    """Only grey is matched from place to place. Colour would carry a lesion's halo inside."""
    overall, local = light_of(difference, ring)
    if wide_hole is None:
        return np.asarray(overall + local.mean(0))
    depth = blurred(wide_hole.astype(np.float32), 2.5) ** 2
    grey = overall.mean() + local.mean(0)
    grey -= (grey * _LEFT_DEEP_INSIDE).clip(-_MOST_LEFT, _MOST_LEFT) * depth
    return np.asarray(grey + (overall - overall.mean()) * _COLOUR_MATCHED)


def _all_the_damage(hole: Hole, unlike: Floats, noise: float, may_change: Area) -> Floats:
    """The hole, and the damage that goes on beyond it."""
    strong = (unlike * hole.doubt > _ABOVE_NOISE * noise) & areas.grown(hole.cells, _REACH)
    beyond = areas.grown(areas.connected(strong & hole.cells, strong), 1) & may_change
    alien = (2 * unlike * (1 - hole.doubt) / _ALIEN - 1).clip(0, 1)
    return np.asarray(feathered(hole.cells | beyond) * (1 - alien) * may_change)
