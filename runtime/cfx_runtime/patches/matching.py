"""Find the picture, and the shift of it, that fits best around a hole of any shape.

A small hole may be filled from anywhere in any picture. A wide one leaves room only for small
shifts, and so picks a picture of the same layout, whose straight lines and outline continue.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.array_maths import Floats, blurred, product
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.patches import areas, planes
from cfx_runtime.patches.areas import Area

Spectra = NDArray[np.complex64]

# From this many cells a side, the search over all shifts takes every second cell.
_CELLS_FOR_HALVING = 40
_COLOUR_WEIGHT = 1.5
# Each adds to the mean squared difference, in levels: a hole that lies wholly on what is to be
# avoided, and the square of the difference in brightness.
_AVOIDED, _BRIGHTNESS = 1e4, 0.05
# How many pixels settle the last part of a shift.
_SAMPLES = 384


class Pictures:
    """Pictures to fill from, each with how far a hole should avoid its cells, in 0..1.

    `white` is the top of their range. All matching is done in levels of 0..255.
    """

    def __init__(
        self, pixels: Sequence[Pixels], white: int, avoided: NDArray[Any], mirrored: bool = False
    ) -> None:
        self._planes = [planes.of(each) for each in pixels]
        self._avoided = planes.padded(
            avoided, (len(pixels), *planes.padded_grid_of(pixels[0].shape))
        )
        self.gain, self.cell = np.float32(255 / white), areas.cell_size(pixels[0].shape)
        self.count, self._mirrored = len(pixels), mirrored

    def planes(self, index: int) -> NDArray[Any]:
        """The mirror images come after all the pictures."""
        is_mirrored, picture = divmod(index, self.count)
        return self._planes[picture][..., :: -1 if is_mirrored else 1]

    def avoided(self, index: int) -> Floats:
        is_mirrored, picture = divmod(index, self.count)
        return self._avoided[picture, :, :: -1 if is_mirrored else 1]

    def cells(self) -> Floats:
        return np.array([planes.reduced(each, self.cell) * self.gain for each in self._planes])

    @cached_property
    def spectra(self) -> Spectra:
        """[kinds, rows, columns, pictures]: of each feature, their squares, and what to avoid."""
        features = np.array([_features(each) for each in self.cells()])
        avoided = planes.reduced(self._avoided, _stride(self._avoided.shape[1:]))
        more = np.stack([np.square(features).sum(1), avoided], 1)
        every = np.concatenate([features, more], 1)
        if self._mirrored:
            every = np.concatenate([every, every[..., ::-1]])
        return np.ascontiguousarray(np.moveaxis(np.fft.rfft2(every), 0, -1), np.complex64)


@dataclass(frozen=True)
class Match:
    """A pixel of the hole's picture is like the one `down` and `across` of it in picture `index`.

    `cost` is a mean squared difference, in levels.
    """

    among: Pictures
    index: int
    down: int
    across: int
    cost: float

    def moved(self) -> Floats:
        """The matched picture's planes, in 0..255, moved over the hole's."""
        other = planes.shifted(self.among.planes(self.index), self.down, self.across)
        return np.asarray(other * self.among.gain)

    def covers(self, share: Floats) -> float:
        """How much of all that its picture has to avoid is taken by this share of each cell."""
        avoided, cell = self.among.avoided(self.index), self.among.cell
        moved = planes.shifted(avoided[None], self.down // cell, self.across // cell)
        return float((moved * share).sum() / max(avoided.sum(), 1e-9))


class Surroundings:
    """What a filling should be like: `cells` of a picture, each with a weight, around a `hole`.

    The weighted squared difference from another picture is a sum of correlations, so a few
    Fourier transforms give it for every shift.
    """

    def __init__(self, cells: Floats, weights: Floats, hole: Area) -> None:
        self._stride = _stride(hole.shape)
        features, coarse = _features(cells), planes.reduced(weights, self._stride)
        coarse /= max(coarse.sum(), 1e-9)
        inside = planes.reduced(hole, self._stride)
        self._grey = float((features[0] * coarse).sum())
        self._energy = float((np.square(features) * coarse).sum())
        kernels = [-2 * features * coarse, coarse[None], inside[None] * (_AVOIDED / inside.sum())]
        self._kernels = np.fft.rfft2(np.concatenate(kernels)).conj()[..., None]

        # Only the shifts that keep the hole inside the picture are transformed back.
        (rows, columns), (height, width) = areas.window_around(inside > 0), inside.shape
        self._downs = np.arange(-rows.start, height - rows.stop + 1)
        self._acrosses = np.arange(-columns.start, width - columns.stop + 1)
        frequencies = np.arange(width // 2 + 1)
        counted = np.where((frequencies > 0) & (2 * frequencies < width), 2, 1) / inside.size
        self._down_waves = _waves(self._downs, np.arange(height) / height)
        self._across_waves = _waves(self._acrosses, frequencies / width) * counted.astype("f4")

    def best(self, among: Pictures, count: int = 1, skipped: Collection[int] = ()) -> list[Match]:
        """The best shift of each of the best pictures, to the nearest cell or two."""
        spectra = among.spectra
        differences = spectra[0] * self._kernels[0]
        for spectrum, kernel in zip(spectra[1:], self._kernels[1:], strict=True):
            differences += spectrum * kernel
        brighter = self._at_shifts(spectra[0] * self._kernels[-2]) - self._grey
        costs = self._at_shifts(differences) + self._energy - (1 - _BRIGHTNESS) * brighter**2
        least = costs.min((0, 1))
        indices = [x for x in least.argsort(kind="stable").tolist() if x not in skipped]
        matches, scale = [], self._stride * among.cell
        for index in indices[:count]:
            column, row = np.unravel_index(costs[..., index].argmin(), costs.shape[:2])
            down, across = int(self._downs[row]) * scale, int(self._acrosses[column]) * scale
            matches.append(Match(among, index, down, across, float(least[index])))
        return matches

    def _at_shifts(self, spectra: Spectra) -> Floats:
        """[acrosses, downs, pictures], from [rows, columns, pictures]."""
        by_down = product(self._down_waves, spectra.swapaxes(0, 1))
        return product(self._across_waves, by_down.swapaxes(0, 1)).real.swapaxes(0, 1)


def refined(match: Match, picture: Floats, weights: Floats) -> Match:
    """To the pixel, by one channel of the cells that weigh most. `picture` is planes in 0..255."""
    among, channel = match.among, len(picture) // 2
    reach = _stride(weights.shape) * among.cell // 2
    heavy = np.flatnonzero(weights > weights.max() / 4)
    if not reach or not len(heavy):
        return match
    cell_rows, cell_columns = np.divmod(heavy[:: 1 + len(heavy) // _SAMPLES], weights.shape[1])
    # Each cell lends another of its pixels, so that no thin line lies between the samples.
    rows = cell_rows * among.cell + cell_columns % among.cell
    columns = cell_columns * among.cell + cell_rows % among.cell
    other = np.ascontiguousarray(among.planes(match.index)[channel])
    near = np.arange(-reach, reach + 1)
    tops = (rows + (match.down + near)[:, None]).clip(0, other.shape[0] - 1)
    lefts = (columns + (match.across + near)[:, None]).clip(0, other.shape[1] - 1)
    theirs = other.take(tops[:, None] * other.shape[1] + lefts) * among.gain
    costs = (theirs - picture[channel, rows, columns]).var(2)
    row, column = np.unravel_index(costs.argmin(), costs.shape)
    return replace(match, down=match.down + int(near[row]), across=match.across + int(near[column]))


def _stride(grid: tuple[int, ...]) -> int:
    return 2 if min(grid) >= _CELLS_FOR_HALVING else 1


def _waves(shifts: NDArray[np.intp], frequencies: NDArray[Any]) -> Spectra:
    return np.exp(2j * np.pi * np.outer(shifts, frequencies)).astype(np.complex64)


def _features(cells: Floats) -> Floats:
    """Grey, any colour, and how much detail there is. Centred, to keep float32's precision."""
    axes = planes.opponent(cells - 128) / np.float32(len(cells) ** 0.5)
    grey, colour = axes[:1], axes[1:] * _COLOUR_WEIGHT
    detail = abs(grey - blurred(grey, 1.0))
    return planes.reduced(np.concatenate([grey, colour, detail]), _stride(cells.shape[1:]))
