"""Defect patches: real flaws, cut from held-out images, for a class that the VAE cannot draw.

In the vector, a defect is its number from 1, or 0 for none, and the row and column of its centre.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

import torch
from torch import Tensor
from torch.nn import functional

from cfx_export.graphs.values import Constant, Port, Value, argmax, one_hot, op, where
from cfx_export.search.parts import Array

DEFECT_WIDTH = 3
_PLACES_A_SIDE, _WINDOWS_A_SIDE = 56, 4
# Each of these adds 1 to a place's cost: surroundings that differ by so much, a place so far from
# the defect's own, as a share of the picture, and so much of the defect outside the region.
_MISMATCH, _FAR, _CUT_OFF = 16 / 255, 0.5, 0.02
_LEAST_INSIDE = 0.5
_NO_PLACE = 1e9


class Places:
    """The grid on which a defect's centre may lie, `stride` pixels apart. A window has `span`."""

    def __init__(self, height: int, width: int) -> None:
        self.stride = max(1, round(max(height, width) / _PLACES_A_SIDE))
        self.span = max(5, max(height, width) // (self.stride * _WINDOWS_A_SIDE) | 1)
        self.grid = [math.ceil(side / self.stride) for side in (height, width)]
        self.means = [
            functional.normalize(functional.one_hot(torch.arange(x) // self.stride).T.float(), 1)
            for x in (height, width)
        ]
        in_window = torch.arange(self.span * self.stride) - self.span // 2 * self.stride
        # [pixels, window]: the place at which a pixel of the window falls on one of the picture.
        self.meetings = [(torch.arange(x)[:, None] - in_window).float() for x in (height, width)]

    def pooled(self, pictures: Tensor) -> Tensor:
        return self.means[0] @ pictures @ self.means[1].T

    def shifts(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """From places [N, 2], the matrices that take a window's rows and columns to a picture's."""
        rows, columns = places.T[..., None, None, None] * self.stride
        return (self.meetings[0] == rows).float(), (self.meetings[1] == columns).float()


@dataclass(frozen=True)
class DefectPatch:
    """`patch` is what the flaw adds to a window, in 0..1, and `surroundings` the window without it.

    `goal` is that of the class which it gives, and `origin` the place that it was cut from.
    """

    patch: Tensor
    surroundings: Tensor
    origin: Tensor
    goal: Tensor


@dataclass(frozen=True)
class Placement(Generic[Array]):
    """`needed` is above 0 if the target has patches. `move` leads to the next, or is 0."""

    needed: Array
    move: Array


class DefectPatches:
    """Each goes where its surroundings are most like its own, and the best fit is tried first.

    A patch goes on the input itself. If the input's class has some too, its own flaw must go, so
    the new one goes on the mended filling. Labels are apart from each other, and need no such care.
    """

    def __init__(self, defects: Sequence[DefectPatch], places: Places, multi_label: bool) -> None:
        self._places, self._count = places, len(defects)
        self._patches = torch.stack([defect.patch for defect in defects])
        self._goals = torch.stack([defect.goal for defect in defects], 1)
        self._flawed = self._goals.amax(1, keepdim=True) * (not multi_label)
        self._costs = Port("mark_costs", (self._count,))
        self._choices = Port("mark_choices", (self._count, DEFECT_WIDTH))
        mass = functional.avg_pool2d(self._patches.abs().sum(1, keepdim=True), places.stride)
        self._mass = mass / mass.sum((2, 3), keepdim=True)
        near = functional.max_pool2d(self._mass, 5, 1, 2)
        surroundings = torch.stack([defect.surroundings for defect in defects])
        weights = near / near.sum((2, 3), keepdim=True) / (surroundings.shape[1] * _MISMATCH**2)
        # Σ w·(x − s)² is a convolution of x and x², and a constant.
        surroundings = functional.avg_pool2d(surroundings, places.stride)
        self._kernels = torch.cat([-2 * weights * surroundings, weights], 1)
        grid = torch.cartesian_prod(*map(torch.arange, places.grid)).float()
        away = torch.cdist(torch.stack([x.origin for x in defects]), grid) / max(places.grid)
        constant = (weights * surroundings.square()).sum((1, 2, 3))[:, None]
        self._fixed = (1 + constant + (away / _FAR).square()).view(-1, *places.grid)

    def constants(self, levels: Value, region: Value) -> dict[Port, Value]:
        """Each defect's best place, and what it costs. `region` is [N, 1, H, W]."""
        (down, across), pads = self._places.means, [self._places.span // 2] * 4
        small, allowed = (Constant(down) @ x @ across.T for x in (levels / 255, region))
        powers = op("Concat", small, (small * small).sum(1), axis=1)
        inside = op("Conv", allowed, self._mass, pads=pads)
        costs = op("Conv", powers, self._kernels, pads=pads) + self._fixed + (1 - inside) / _CUT_OFF
        fits = where(inside > _LEAST_INSIDE, -costs, -_NO_PLACE)
        fits = fits.reshape_rows(self._fixed[0].numel())
        best, columns = argmax(fits).reshape_rows(self._count, 1), self._places.grid[1]
        row = op("Floor", (best + 0.5) / columns)
        numbers = row * 0 + torch.arange(1.0, self._count + 1)[:, None]
        return {
            self._costs: -fits.reduce("Max", 1).reshape_rows(self._count),
            self._choices: op("Concat", numbers, row, best - row * columns, axis=2),
        }

    def constants_in_torch(self, pictures: Tensor, region: Tensor) -> tuple[Tensor, Tensor]:
        small, allowed = map(self._places.pooled, (pictures, region))
        powers = torch.cat([small, small.square().sum(1, keepdim=True)], 1)
        inside = functional.conv2d(allowed, self._mass, padding="same")
        costs = functional.conv2d(powers, self._kernels, padding="same") + self._fixed
        costs = (costs + (1 - inside) / _CUT_OFF).where(inside > _LEAST_INSIDE, _NO_PLACE)
        least, best = costs.flatten(2).min(2)
        numbers = torch.arange(1, self._count + 1).expand_as(best)
        return least, torch.stack([numbers, *torch.unravel_index(best, costs.shape[2:])], 2).float()

    def placement(self, defect: Value, goal: Value) -> Placement[Value]:
        owned, costs = goal @ self._goals, self._costs
        so_far = (self._selected(defect) * costs).sum(1)
        untried = where((owned > 0) & (costs > so_far), -costs, -_NO_PLACE)
        following = one_hot(argmax(untried), self._count).reshape_rows(self._count, 1)
        move = (following * self._choices).sum(1, keep=False) - defect
        any_left = untried.reduce("Max", 1) > -_NO_PLACE
        return Placement(owned.reduce("Max", 1), where(any_left, move, 0.0))

    def placement_in_torch(
        self, defect: Tensor, goal: Tensor, costs: Tensor, choices: Tensor
    ) -> Placement[Tensor]:
        owned = goal @ self._goals
        so_far = functional.pad(costs, (1, 0)).gather(1, defect[:, :1].long())
        least, following = costs.where((owned > 0) & (costs > so_far), _NO_PLACE).min(1)
        move = choices[torch.arange(len(defect)), following] - defect
        return Placement(owned.amax(1, keepdim=True), move * (least < _NO_PLACE)[:, None])

    def filling(self, defect: Value, original: Value, mended: Value) -> Value:
        """In levels. Without a defect it is `mended`."""
        flawed = one_hot(Port("source_index", (1,)), len(self._flawed)) @ self._flawed
        as_given = (defect.sum(1) * (1 - flawed)).reshape_rows(1, 1, 1) > 0
        return where(as_given, original, mended) + self._drawn(defect)

    def filling_in_torch(
        self, defect: Tensor, original: Tensor, mended: Tensor, source: Tensor
    ) -> Tensor:
        as_given = (defect[:, 0] > 0) & (self._flawed[source, 0] == 0)
        patches = torch.cat([self._patches[:1] * 0, self._patches])[defect[:, 0].long()]
        down, across = self._places.shifts(defect[:, 1:])
        return original.where(as_given.view(-1, 1, 1, 1), mended) + down @ patches @ across.mT

    def _drawn(self, defect: Value) -> Value:
        patch = self._selected(defect) @ (self._patches.flatten(1) * 255)
        to_pixels = torch.eye(DEFECT_WIDTH) * self._places.stride
        row, column = ((defect @ to_pixels[:, [axis]]).reshape_rows(1, 1, 1) for axis in (1, 2))
        down = op("Equal", row, self._places.meetings[0]).to_float()
        across = op("Equal", column, self._places.meetings[1].T).to_float()
        return down @ patch.reshape_rows(*self._patches.shape[1:]) @ across

    def _selected(self, defect: Value) -> Value:
        return one_hot(defect @ torch.eye(DEFECT_WIDTH)[:, :1] - 1, self._count)
