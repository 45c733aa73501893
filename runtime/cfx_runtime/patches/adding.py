"""Propose additions: what a training picture shows of its class, put where it fits best."""

from collections.abc import Iterator

import numpy as np

from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Area
from cfx_runtime.patches.bank import Donors
from cfx_runtime.patches.fillings import Canvas, Filling, feathered, light_of, nearness, unlikeness
from cfx_runtime.patches.matching import Match, Pictures

# A sign is the part of its place that differs from the picture by this share of the most.
_SHOWN = 0.3


def additions(picture: Pixels, donors: Donors, free: Area) -> Iterator[Filling]:
    """One for each of the donors' signs, the best fit first. Only `free` pixels change."""
    canvas = Canvas(picture, donors.white)
    taken = areas.to_cells(free, canvas.cell) < 0.5
    own = Pictures([picture], donors.white, taken[None])
    fits = [(sign.surroundings.best(own), sign) for sign in donors.signs]
    matches = sorted(((match, sign) for match, sign in fits if match), key=lambda x: x[0].cost)
    for match, sign in matches:
        other = Match(donors.plain, sign.donor, -match.down, -match.across, match.cost).moved()
        hole = np.roll(sign.place, (match.down // canvas.cell, match.across // canvas.cell), (0, 1))
        difference = canvas.difference(other)
        overall, local = light_of(difference, nearness(hole) * ~hole)
        unlike = unlikeness(difference - overall - local)
        shown = hole & areas.grown(unlike >= _SHOWN * unlike[hole].max(), 1)
        source = donors.sources[sign.donor]
        filling = canvas.filling(other, overall + local, feathered(shown), free, source)
        if filling:
            yield filling
