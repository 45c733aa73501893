"""The eight ways to mirror and quarter-turn a picture, as they act on its fingerprint.

Every part of a fingerprint is a square about the picture's centre, so none needs the pixels again.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats, cosines, unit
from cfx_runtime.similarity.fingerprints import Fingerprints, centred_unit, outlines

Orientations = NDArray[np.intp]

UPRIGHT, TURNED, ALL = range(1), range(1, 8), range(8)
_LEAD_OF_UPRIGHT = 0.05


def unoriented(outline_rows: NDArray[Any]) -> Floats:
    """From `outlines`: unit vectors that are the same for a picture in all its orientations.

    A mirror changes only the signs of a cosine transform, and a transposition transposes it.
    """
    planes = _squares(unit(outline_rows.astype(np.float32)))
    side = planes.shape[1]
    sizes = abs(cosines(side) @ planes @ cosines(side).T)
    rows, columns = np.triu_indices(side, 1)
    above, below = sizes[:, rows, columns], sizes[:, columns, rows]
    return centred_unit(np.hstack([centred_unit(above + below), centred_unit(abs(above - below))]))


def best_orientations(first: Fingerprints, second: Fingerprints) -> Orientations:
    """For each pair, the one in which the second is most like the first.

    A symmetrical picture fits nearly as well in several, and then counts as upright.
    """
    found = fits(outlines(first), outlines(second), ALL)
    found[:, 0] += _LEAD_OF_UPRIGHT
    return np.asarray(found.argmax(1))


def fits(first: NDArray[Any], second: NDArray[Any], orientations: range) -> Floats:
    """[pairs, orientations]: the cosines of two `outlines`, with the second in each orientation."""
    ours, theirs = (_squares(unit(rows.astype(np.float32))) for rows in (first, second))
    return np.stack([(ours * _oriented(theirs, x)).sum((1, 2)) for x in orientations], 1)


def oriented(prints: Fingerprints, orientations: Orientations) -> Fingerprints:
    """Each in its own orientation."""
    turned = prints.copy()
    for orientation in {*orientations.tolist()} - {*UPRIGHT}:
        rows = orientations == orientation
        chosen = prints[rows]
        tint = _squares(chosen["tint"].reshape(len(chosen), -1, 2))
        texture = _squares(np.unpackbits(chosen["texture"], 1))
        turned["thumbnail"][rows] = _oriented(chosen["thumbnail"], orientation)
        turned["tint"][rows] = _oriented(tint, orientation).reshape(len(chosen), -1)
        bits = _oriented(texture, orientation).reshape(len(chosen), -1)
        turned["texture"][rows] = np.packbits(bits, 1)
    return turned


def _oriented(planes: NDArray[Any], orientation: int) -> NDArray[Any]:
    is_mirrored, quarters = divmod(orientation, 4)
    return np.rot90(planes[:, :, ::-1] if is_mirrored else planes, quarters, (1, 2))


def _squares(rows: NDArray[Any]) -> NDArray[Any]:
    side = math.isqrt(rows.shape[1])
    return rows.reshape(len(rows), side, side, *rows.shape[2:])
