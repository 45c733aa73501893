"""How unlike the target's pictures each place looks, which tells damage from its surroundings.

The evidence says roughly where the model looks. This says which pixels there are out of the
ordinary. Windows of 8 by 8 cells are compared by their *codes*, a few of their lowest cosine
coefficients, so finding the nearest of thousands is one small matrix product.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats, cosines, product
from cfx_runtime.patches import planes

_SIDE, _STRIDE = planes.LEAST_CELLS, planes.LEAST_CELLS // 2
_WINDOWS = 2048
# How many coefficients a code has of the grey, and of each of two colour differences.
_GREY_TERMS, _COLOUR_TERMS = 21, 3
# Colour tells a lesion from a shadow. Brightness says little, since lighting varies.
_COLOUR_WEIGHT, _BRIGHTNESS_WEIGHT = 2.0, 0.3
# In levels. It is added to a window's contrast, so that noise on a flat place is not strange.
_LEAST_CONTRAST = 25
# A window of the picture itself counts as ordinary while its mean evidence is below this.
_INNOCENT = 0.05


def window_codes(pictures: Floats) -> Floats:
    """A column for each of a random sample of windows, from [pictures, channels, rows, columns]."""
    windows = sliding_window_view(pictures, (_SIDE, _SIDE), (2, 3))
    random = np.random.default_rng(0)
    picture = random.integers(len(pictures), size=_WINDOWS)
    # Many lie at an edge, as many of those that are compared with them do.
    top, left = (
        random.integers(-_STRIDE, count + _STRIDE, _WINDOWS).clip(0, count - 1)
        for count in windows.shape[2:4]
    )
    return _codes(windows[picture, :, top, left])


def strangeness(cells: Floats, evidence: Floats, ordinary: Floats | None) -> Floats:
    """Each cell's distance from the nearest ordinary windows, as a share of the contrast there.

    Ordinary are the `window_codes` of the target, and the picture's own windows elsewhere that
    hold no evidence. Those allow for a colour or a light that the target's pictures lack.
    """
    rows, columns = (_starts(length) for length in evidence.shape)
    tops, lefts = rows.repeat(len(columns)), np.tile(columns, len(rows))
    codes = _codes(
        sliding_window_view(cells, (_SIDE, _SIDE), (1, 2))[:, tops, lefts].swapaxes(0, 1)
    )
    means = sliding_window_view(evidence, (_SIDE, _SIDE))[tops, lefts].mean((1, 2))
    innocent = np.flatnonzero(means <= max(_INNOCENT, means.min()))
    known = np.concatenate([codes[:, innocent], codes[:, :0] if ordinary is None else ordinary], 1)
    halves = np.einsum("dm,dm->m", known, known) / 2
    ones = np.ones((1, codes.shape[1]), np.float32)
    closeness = product(np.concatenate([codes, ones]).T, np.concatenate([known, -halves[None]]))
    closeness[:, : len(innocent)] -= _overlaps(evidence.shape)[:, innocent]
    misfit = codes - known[:, closeness.argmax(1)]
    errors = product(_basis(len(cells)).T, misfit).reshape(len(cells), _SIDE, _SIDE, -1)
    contrast = np.sqrt(np.square(codes[len(cells) :]).sum(0) / len(cells)) / _SIDE
    relative = np.sqrt(np.square(errors).mean(0)) / (contrast + _LEAST_CONTRAST)
    by_place = relative.reshape(_SIDE, _SIDE, len(rows), len(columns)).transpose(2, 0, 3, 1)
    down, across = (_averaging(length) for length in evidence.shape)
    return product(product(down, by_place.reshape(down.shape[1], -1)), across.T)


def _codes(windows: Floats) -> Floats:
    channels = windows.shape[1]
    weights = np.array([_COLOUR_WEIGHT if axis else 1 for axis, _, _ in _terms(channels)], "f4")
    weights[0] = _BRIGHTNESS_WEIGHT
    centred = windows.reshape(len(windows), -1).T - 128
    return product(_basis(channels) * weights[:, None], centred)


@cache
def _starts(length: int) -> NDArray[np.intp]:
    return np.unique(np.arange(0, length - _STRIDE, _STRIDE).clip(max=length - _SIDE))


@cache
def _overlaps(shape: tuple[int, int]) -> Floats:
    """A cost too high to pay, for each pair of windows that overlap."""
    down, across = (abs(np.subtract.outer(_starts(x), _starts(x))) < _SIDE for x in shape)
    return np.asarray(np.kron(down, across) * 1e12, np.float32)


@cache
def _averaging(length: int) -> Floats:
    """From the cells of all windows along an axis, side by side, to the mean at each place."""
    places = (_starts(length)[:, None] + np.arange(_SIDE)).ravel()
    covers = np.arange(length)[:, None] == places
    return np.asarray(covers / covers.sum(1, keepdims=True), np.float32)


@cache
def _terms(channels: int) -> list[tuple[int, int, int]]:
    """Each coefficient's colour axis and two frequencies. The means come first."""
    frequencies = sorted(np.ndindex(_SIDE, _SIDE), key=sum)
    counts = [_GREY_TERMS] + [_COLOUR_TERMS] * (channels - 1)
    terms = [(axis, u, v) for axis, count in enumerate(counts) for u, v in frequencies[:count]]
    return sorted(terms, key=lambda term: term[1:] != (0, 0))


@cache
def _basis(channels: int) -> Floats:
    """Orthonormal rows. Along the channels, the cosines are grey and two colour differences."""
    colours, waves = cosines(channels), cosines(_SIDE)
    rows = [np.einsum("c,y,x->cyx", colours[c], waves[u], waves[v]) for c, u, v in _terms(channels)]
    return np.array(rows).reshape(len(rows), -1)
