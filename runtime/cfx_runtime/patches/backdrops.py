"""The plain ground on which a subject was photographed. No erasure may paint over it."""

import numpy as np

from cfx_runtime.array_maths import blurred
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area, Floats

# In levels: how far a backdrop strays from the picture's edge, in grey and in colour.
_SAME_GREY, _SAME_COLOUR = 30.0, 7.0
# A backdrop takes most of the edge, and leaves at least this share of the picture to the subject.
_MOST_OF_THE_EDGE, _LEAST_SUBJECT = 0.5, 0.15
# It has little evidence for its size, as a share of the subject's.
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
    plain_edge = edge & _is_alike(axes - usual, slack=1.5)
    is_alike = _is_alike(axes - planes.spread(axes, plain_edge.astype(np.float32)))
    ground = areas.connected(plain_edge & is_alike, is_alike)
    if ground[edge].mean() < _MOST_OF_THE_EDGE or ground.mean() > 1 - _LEAST_SUBJECT:
        return np.zeros_like(ground)
    if evidence[ground].mean() > _MOST_EVIDENCE * evidence[~ground].mean():
        return np.zeros_like(ground)
    return ground & ~areas.grown(evidence > _TELLING, 1)


def _is_alike(differences: Floats, slack: float = 1) -> Area:
    grey, colour = abs(differences[0]), np.linalg.norm(differences[1:], axis=0)
    return np.asarray((grey < slack * _SAME_GREY) & (colour < slack * _SAME_COLOUR))
