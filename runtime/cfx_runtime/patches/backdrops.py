"""The plain ground on which a subject was photographed. No erasure may paint over it."""

import numpy as np

from cfx_runtime.array_maths import Floats, blurred
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area

# In levels: how far a backdrop strays from the picture's edge, in grey and in colour.
_SAME_GREY, _SAME_COLOUR = 30.0, 7.0
# A subject differs from it by this many times as much, over at least this share of the picture.
_STANDS_OUT, _LEAST_SUBJECT = 2.0, 0.12
# A thin frame is no backdrop, and may be joined to damage of its own colour.
_MOST_OF_THE_EDGE, _LEAST_GROUND = 0.5, 0.3
# A backdrop has little evidence for its size, as a share of the subject's.
_MOST_EVIDENCE = 0.6
# Of the peak's evidence. What is this strong may change, and so may the cells beside it.
_TELLING = 0.6


def backdrop(cells: Floats, evidence: Floats) -> Area:
    """All that has the colour of the picture's edge and reaches it, if that surrounds a subject.

    A small flaw on a plain part is no subject, since its surroundings may have to change with it.
    """
    edge = np.ones(evidence.shape, bool)
    edge[1:-1, 1:-1] = False
    axes = planes.opponent(blurred(cells, 0.5)) / np.float32(len(cells) ** 0.5)
    usual = np.median(axes[:, edge], 1)[:, None, None]
    plain_edge = edge & (_distance(axes - usual) < 1.5)
    distance = _distance(axes - planes.spread(axes, plain_edge.astype(np.float32)))
    ground = areas.connected(plain_edge & (distance < 1), distance < 1)
    stands_out = (distance > _STANDS_OUT).mean() > _LEAST_SUBJECT
    if not stands_out or ground[edge].mean() < _MOST_OF_THE_EDGE or ground.mean() < _LEAST_GROUND:
        return np.zeros_like(ground)
    if evidence[ground].mean() > _MOST_EVIDENCE * evidence[~ground].mean():
        return np.zeros_like(ground)
    return ground & ~areas.grown(evidence > _TELLING, 1)


def _distance(differences: Floats) -> Floats:
    """Below 1 where both the grey and the colour are the same."""
    grey, colour = abs(differences[0]), np.linalg.norm(differences[1:], axis=0)
    return np.asarray(np.maximum(grey / _SAME_GREY, colour / _SAME_COLOUR))
