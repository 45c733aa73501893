"""Propose additions: what a training picture shows of its class, put where it fits best."""

from collections.abc import Iterator

import numpy as np

from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area
from cfx_runtime.patches.bank import Donors
from cfx_runtime.patches.fillings import Canvas, Filling, light_of, nearness, one_mark, unlikeness
from cfx_runtime.patches.matching import Match, Pictures


def additions(picture: Pixels, donors: Donors, free: Area) -> Iterator[Filling]:
    """One for each of the donors' signs, the best fit first. Only `free` pixels change."""
    canvas = Canvas(picture, donors.white)
    taken = areas.to_cells(free, canvas.cell) < 0.5
    own = Pictures([picture], donors.white, taken[None])
    fits = [(sign.surroundings.best(own)[0], sign) for sign in donors.signs]
    for match, sign in sorted(fits, key=lambda fit: fit[0].cost):
        other = Match(donors.plain, sign.donor, -match.down, -match.across, match.cost).moved()
        shift = match.down // canvas.cell, match.across // canvas.cell
        evidence = np.roll(planes.padded(donors.evidence[sign.donor], canvas.grid), shift, (0, 1))
        hole, difference = np.roll(sign.place, shift, (0, 1)), canvas.difference(other)
        ring = nearness(hole) * ~hole
        overall, local = light_of(difference, ring)
        unlike = unlikeness(difference - overall - local)
        share = one_mark(hole, evidence, unlike, planes.mean(unlike[None], ring).item()) * hole
        filling = canvas.filling(other, overall + local, share, free, donors.sources[sign.donor])
        if filling:
            yield filling
