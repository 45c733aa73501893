"""Fill a hole in one picture from the windows of others whose ring around the hole fits best."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.inputs.depths import eight_bits
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas
from cfx_runtime.patches.areas import Area, Floats, Window

# In cells.
_RING, _NEAR, _FAR = 2, 1.5, 8.0
_SHORTLIST = 6
# Each adds to the ring's mean squared difference, in levels: a hole that lies wholly on what is to
# be avoided, and the square of the difference in brightness.
_AVOIDED, _BRIGHTNESS = 1e4, 0.01


class Hole:
    """`cells` are to be filled. `inside` and `ring` are pixels of `window`."""

    def __init__(self, cells: Area, shape: tuple[int, ...]) -> None:
        self.cells, self.cell, self.shape = cells, areas.cell_size(shape), shape[:2]
        around = areas.grown(cells, _RING)
        self.ring_cells, self.cell_window = around & ~cells, areas.window_around(around)
        self.window = areas.window_around(areas.to_pixels(around, self.cell, shape))
        self.inside, self.ring = (
            areas.to_pixels(each, self.cell, shape)[self.window]
            for each in (cells, self.ring_cells)
        )


class Pictures:
    """Pictures to search in, each with the cells that no hole should cover."""

    def __init__(self, pixels: Sequence[Pixels], avoided: Sequence[Area]) -> None:
        self.pixels, self._avoided = pixels, avoided

    @cached_property
    def spectra(self) -> NDArray[np.complex64]:
        """Of the pictures in grey cells, of their squares, and of what to avoid."""
        grey = np.array([_grey_cells(each) for each in self.pixels])
        return np.asarray(np.fft.rfft2(np.array([grey, grey**2, self._avoided], np.float32)))


@dataclass(frozen=True)
class Match:
    """`window` of the picture `index` is like the hole's. `cost` is in squared levels."""

    index: int
    window: Window
    cost: float


def best_matches(picture: Pixels, hole: Hole, among: Pictures) -> list[Match]:
    """At most one in each picture. The cells choose a few, and their pixels settle the order."""
    if not len(among.pixels) or not hole.ring.any():
        return []
    costs = _costs(_grey_cells(picture), hole, among)
    least = costs.min((1, 2))
    matches = []
    for index in least.argsort(kind="stable")[:_SHORTLIST].tolist():
        if least[index] < _AVOIDED / 2:
            corner = np.unravel_index(costs[index].argmin(), costs.shape[1:])
            matches.append(_refined(picture, hole, among.pixels[index], index, corner))
    return sorted(matches, key=lambda match: match.cost)


def in_the_light_of(place: Pixels, patch: Pixels, hole: Hole) -> Floats:
    """The patch, with its ring's difference from the place's carried smoothly into the hole."""
    differences = np.moveaxis(place.astype(np.float32) - patch, 2, 0) * hole.ring
    cells = np.array([areas.to_cells(plane, hole.cell) for plane in (*differences, hole.ring)])
    spread = areas.blurred(cells, _NEAR) + areas.blurred(cells, _FAR) / 16
    light = [areas.resized(plane / spread[-1], hole.ring.shape) for plane in spread[:-1]]
    return np.asarray((patch + np.stack(light, 2)).clip(0, np.iinfo(place.dtype).max))


def _grey_cells(picture: Pixels) -> Floats:
    """Centred, so that float32 keeps the small differences of large sums."""
    grey = areas.to_cells(_grey(eight_bits(picture)), areas.cell_size(picture.shape))
    return np.asarray(grey - 128)


def _grey(picture: NDArray[np.generic]) -> Floats:
    return np.asarray(np.einsum("...c->...", picture.astype(np.float32)) / picture.shape[-1])


def _costs(grey: Floats, hole: Hole, among: Pictures) -> Floats:
    """[pictures, tops, lefts]: the variance over the ring of each window less the hole's own."""
    ring, inside = (x[hole.cell_window] for x in (hole.ring_cells, hole.cells))
    weights, own = ring / ring.sum(), grey[hole.cell_window]
    mean = float((own * weights).sum())
    kernels = np.array([weights, weights * (own - mean), inside / inside.sum()], np.float32)
    of_ring, of_own, of_inside = np.fft.rfft2(kernels, grey.shape).conj()
    plain, squared, avoided = among.spectra
    spectra = plain * of_ring, squared * of_ring - plain * (2 * of_own)
    tops, lefts = np.subtract(grey.shape, ring.shape) + 1
    means, rest = (
        np.fft.irfft2(each, grey.shape)[:, :tops, :lefts]
        for each in (spectra[0], spectra[1] + avoided * (_AVOIDED * of_inside))
    )
    variance = float((weights * (own - mean) ** 2).sum())
    return np.asarray(rest - means**2 + variance + _BRIGHTNESS * (means - mean) ** 2)


def _refined(
    picture: Pixels, hole: Hole, other: Pixels, index: int, corner: Sequence[np.intp]
) -> Match:
    """The best window within half a cell of a corner. Its texture should be like the ring's."""
    size, near = hole.ring.shape, np.arange(-(hole.cell // 2), hole.cell // 2 + 1)
    tops, lefts = (
        np.unique((start * hole.cell + near).clip(0, whole - side))
        for start, whole, side in zip(corner, hole.shape, size, strict=True)
    )
    own = picture[hole.window]
    rows, columns = (each[:: 2 * hole.cell - 1] for each in hole.ring.nonzero())
    places = (tops[:, None, None] + rows) * hole.shape[1] + lefts[:, None] + columns
    differences = other.reshape(-1, other.shape[2]).take(places, 0).astype(np.float32)
    differences = np.moveaxis(differences - own[rows, columns], 3, 0).copy()
    costs = (differences.var(3) + _BRIGHTNESS * differences.mean(3) ** 2).mean(0)
    row, column = np.unravel_index(costs.argmin(), costs.shape)
    top, left = int(tops[row]), int(lefts[column])
    window = slice(top, top + size[0]), slice(left, left + size[1])
    return Match(index, window, float(costs.min()))
