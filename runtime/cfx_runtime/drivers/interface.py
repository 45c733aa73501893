"""What a driver offers, and the conventions that both drivers follow."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.bundle.manifest import Manifest, Method, Search
from cfx_runtime.drivers.deadlines import Deadline, Pace

Tensors = dict[str, NDArray[Any]]
# Told as each part of a search ends: "encode", "search" and "decode".
Lap = Callable[[str], None]
# Given the outputs of a long search as they stand, when more of its rows have ended.
Interim = Callable[[Tensors], None]

# `advance` reads each state tensor under its name, and writes it under this prefix.
NEXT = "next_"

_PIXEL_BYTES_PER_CALL = 1 << 24


def no_lap(part: str) -> None:
    """For a search that nobody times."""


class Driver(Protocol):
    """With `prefers_batches`, many pictures in one call cost little more than one does."""

    device: str
    threads: int
    max_rows: int
    prefers_batches: bool
    pace: Pace

    def forward(self, graphs: Sequence[str], inputs: Tensors, output: str) -> NDArray[Any]:
        """Run graphs one after another, each on the tensors so far."""

    def forward_all(
        self, graphs: Sequence[str], inputs: Tensors, outputs: Sequence[str]
    ) -> Tensors:
        """The same, for several outputs."""

    def search(
        self,
        method: Method,
        search: Search,
        inputs: Tensors,
        deadline: Deadline,
        lap: Lap = no_lap,
        interim: Interim | None = None,
    ) -> Tensors:
        """Run every stage. Returns `method.results`, and `running`: 1 where time cut a row short.

        `inputs` may hold some of the state, to resume from. No step is begun unless it and
        `finish` are expected to end before the deadline.
        """

    def row_shape(self, graph: str, name: str) -> tuple[int, ...]:
        """The shape of one row of a graph's input."""

    def warm_sizes(self, rows: int) -> list[int]:
        """The batch sizes to run once, so that no batch up to `rows` pays for set-up."""


def row_count(inputs: Tensors) -> int:
    return len(inputs["features" if "features" in inputs else "pixels"])


def initial_state(search: Search, rows: int) -> Tensors:
    return {
        name: np.full((rows, tensor.width), tensor.initial, np.float32)
        for name, tensor in search.state.items()
    }


def stages_before_search(method: Method, inputs: Tensors) -> tuple[str, ...]:
    if method.embed is None or "features" in inputs:
        return (method.prepare,)
    return method.embed, method.prepare


def rows_that_fit(manifest: Manifest) -> int:
    """Activations grow with the picture, so larger pictures go through in smaller chunks."""
    if manifest.one_row_at_a_time:
        return 1
    return max(1, _PIXEL_BYTES_PER_CALL // math.prod(manifest.preprocessing.shape))
