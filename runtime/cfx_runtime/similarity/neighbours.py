"""Each vector's most alike others, without comparing all pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.intp]
Codes = NDArray[np.int8]

_TREES, _BRANCHES, _LEAF = 12, 32, 1024
_ROWS_AT_A_TIME = 4096


@dataclass(frozen=True)
class Neighbours:
    """For each asking row, the best first. Where there are too few, a similarity is -inf."""

    rows: Rows
    similarities: NDArray[np.float32]


def as_codes(vectors: NDArray[Any]) -> Codes:
    """Their directions, in a byte a number."""
    peaks = abs(vectors).max(-1, keepdims=True, initial=1e-30)
    return np.asarray(np.rint(vectors / peaks * 127), np.int8)


def neighbours(
    asking: Codes, among: Codes, count: int, apart: tuple[Rows, Rows] | None = None
) -> Neighbours:
    """By the cosine. `apart` numbers the rows of both, and equal numbers are no neighbours.

    Exact while that is cheap. Past that, each of some random trees deals the vectors into leaves by
    their nearest pivot, and only those of one leaf are compared.
    """
    shape = len(asking), count
    found = Neighbours(np.zeros(shape, np.intp), np.full(shape, -np.inf, np.float32))
    everything = np.arange(len(asking)), np.arange(len(among))
    is_cheap = min(len(asking), len(among)) <= _TREES * _LEAF // 2
    for tree in range(1 if is_cheap else _TREES):
        leaves = _leaves(asking, among, *everything, np.random.default_rng(tree))
        for ours, theirs in [everything] if is_cheap else leaves:
            for columns in _chunks(theirs, _ROWS_AT_A_TIME):
                others = _directions(among[columns]).T
                for rows in _chunks(ours, _LEAF):
                    similarities = _directions(asking[rows]) @ others
                    if apart:
                        similarities[apart[0][rows, None] == apart[1][columns]] = -np.inf
                    _keep_best(found, rows, columns, similarities)
    return found


def _leaves(
    asking: Codes, among: Codes, ours: Rows, theirs: Rows, random: np.random.Generator
) -> Iterator[tuple[Rows, Rows]]:
    if len(theirs) <= _LEAF or not len(ours):
        yield ours, theirs
        return
    branches = min(_BRANCHES, 2 * -(-len(theirs) // _LEAF))
    sample = _directions(among[random.choice(theirs, _LEAF, replace=False)])
    # What all of them share would send most to one pivot.
    centre = sample.mean(0)
    pivots = _directions(sample[:branches] - centre).T

    def dealt(codes: Codes, rows: Rows) -> Rows:
        chunks = _chunks(rows, _ROWS_AT_A_TIME)
        nearness = (_directions(codes[x]) @ pivots - centre @ pivots for x in chunks)
        return np.concatenate([each.argmax(1) for each in nearness])

    our_branch, their_branch = dealt(asking, ours), dealt(among, theirs)
    if np.bincount(their_branch).max() > 0.9 * len(theirs):  # They are equal, so any will do.
        our_branch, their_branch = (random.integers(2, size=len(x)) for x in (ours, theirs))
    for branch in range(branches):
        yield from _leaves(
            asking, among, ours[our_branch == branch], theirs[their_branch == branch], random
        )


def _keep_best(
    found: Neighbours, rows: Rows, columns: Rows, similarities: NDArray[np.float32]
) -> None:
    count, each = found.rows.shape[1], np.arange(len(rows))
    indices, values = [found.rows[rows]], [found.similarities[rows]]
    for _ in range(min(count, len(columns))):
        best = similarities.argmax(1)
        is_known = ((indices[0] == columns[best, None]) & (values[0] > -np.inf)).any(1)
        indices.append(columns[best, None])
        values.append(np.where(is_known, -np.inf, similarities[each, best])[:, None])
        similarities[each, best] = -np.inf
    order = np.argsort(-np.hstack(values), 1, kind="stable")[:, :count]
    found.rows[rows] = np.take_along_axis(np.hstack(indices), order, 1)
    found.similarities[rows] = np.take_along_axis(np.hstack(values), order, 1)


def _directions(vectors: NDArray[Any]) -> NDArray[np.float32]:
    floats = vectors.astype(np.float32)
    floats /= np.sqrt(np.einsum("ij,ij->i", floats, floats))[:, None] + 1e-12
    return floats


def _chunks(rows: Rows, size: int) -> Iterator[Rows]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
