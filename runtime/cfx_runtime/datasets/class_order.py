"""Test whether a model's outputs are in another order than its class names.

The build and the audit both ask this. Each candidate order must pass two tests. It must get more
images right than the stated order does, by McNemar's test. It must also gain more than it would if
the predictions had nothing to do with the labels, or else a model that merely favours one class
would seem misnamed.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfx_runtime.statistics import sign_test

Indices = NDArray[np.int64]

# For a model that guesses. One that does better than that is flagged far less often.
_FALSE_ALARMS = 0.005
_MOST_CLASSES_FOR_EVERY_ORDER = 4
_CHERNOFF_EXPONENTS = np.geomspace(0.01, 12, 60)


class Reordering(NamedTuple):
    """`moves` take a class to the output that stands for it. The rest count predictions."""

    moves: dict[int, int]
    mended: int
    made: int


def better_order(labels: Indices, outputs: Indices, classes: Sequence[str]) -> Reordering | None:
    """From pairs of a true and a predicted class. `None` where the stated order stands.

    An order that is fitted to one half of the pairs is tested on the other. The orders that common
    mistakes give are tested on all of them, which works with one image of each class.
    """
    count = len(classes)
    if count < 2 or not len(labels):
        return None
    usual = _usual_orders(classes)
    limit = _FALSE_ALARMS / (len(usual) + 2)
    passing = [
        (_gain(order, labels, outputs), order)
        for order in usual
        if _p_value(order, labels, outputs) <= limit
    ]
    by_label = np.argsort(labels, kind="stable")
    halves = by_label[::2], by_label[1::2]
    trials = [
        (_fitted(labels[seen], outputs[seen], count), labels[unseen], outputs[unseen])
        for seen, unseen in (halves, halves[::-1])
    ]
    if any(_p_value(*trial) <= limit for trial in trials):
        passing.append((sum(_gain(*trial) for trial in trials), _fitted(labels, outputs, count)))
    if not passing:
        return None
    _, best = max(passing, key=lambda each: each[0])
    moves = {x: int(best[x]) for x in range(count) if best[x] not in (x, -1)}
    return Reordering(moves, *_mended_and_made(best, labels, outputs)) if moves else None


def label_pairs(truth: NDArray[np.bool_], given: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """For a multi-label model, from [N, labels]: each true label with each that was predicted."""
    together = (truth.T.astype(np.float32) @ given.astype(np.float32)).astype(np.int64)
    labels, outputs = np.nonzero(together)
    counts = together[labels, outputs]
    return labels.repeat(counts), outputs.repeat(counts)


def _usual_orders(classes: Sequence[str]) -> list[Indices]:
    """Each gives every class's output. Tools sort folders as text, and people by their numbers."""
    stated = [*range(len(classes))]

    def by_value(index: int) -> list[str | int]:
        parts = re.split(r"([0-9]+)", classes[index].casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    listings: list[Sequence[int]] = [
        sorted(stated, key=lambda index: classes[index]),
        sorted(stated, key=lambda index: classes[index].casefold()),
        sorted(stated, key=by_value),
        sorted(stated, key=str),
        stated[::-1],
        stated[1:] + stated[:1],
        stated[-1:] + stated[:-1],
    ]
    if len(classes) <= _MOST_CLASSES_FOR_EVERY_ORDER:
        listings = [*itertools.permutations(stated)]
    return [np.argsort(each) for each in dict.fromkeys(map(tuple, listings)) if [*each] != stated]


def _fitted(labels: Indices, outputs: Indices, count: int) -> Indices:
    """Match classes with outputs, the commonest pairs first. A class that is left none has −1."""
    pairs = Counter(zip(labels.tolist(), outputs.tolist(), strict=True))
    output_of: dict[int, int] = {}
    taken: set[int] = set()
    for label, output in sorted(pairs, key=lambda pair: (-pairs[pair], pair[0] != pair[1])):
        if label not in output_of and output not in taken:
            output_of[label] = output
            taken.add(output)
    moves = {label: output for label, output in output_of.items() if label != output}
    if 2 * len(moves) <= len(output_of):
        # A few classes that go by a lookalike's name are errors, unless they trade names.
        while moves.keys() != {*moves.values()}:
            moves = {label: output for label, output in moves.items() if output in moves}
    order = np.arange(count)
    order[[*moves.values()]] = -1
    order[[*moves]] = [*moves.values()]
    return order


def _mended_and_made(order: Indices, labels: Indices, outputs: Indices) -> tuple[int, int]:
    before, after = outputs == labels, outputs == order[labels]
    return int((after & ~before).sum()), int((before & ~after).sum())


def _gain(order: Indices, labels: Indices, outputs: Indices) -> int:
    mended, made = _mended_and_made(order, labels, outputs)
    return mended - made


def _p_value(order: Indices, labels: Indices, outputs: Indices) -> float:
    mended, made = _mended_and_made(order, labels, outputs)
    if mended <= made:
        return 1.0
    moved = order[labels] != labels
    by_chance = _chance_of_gain(mended - made, order, labels[moved], outputs[moved])
    return max(sign_test(mended, made)[0], by_chance)


def _chance_of_gain(gain: int, order: Indices, labels: Indices, outputs: Indices) -> float:
    """Chernoff's bound, if each image drew its output from those given, whatever its label."""
    # The last share, which is 0, is that of the output −1.
    shares = np.bincount(outputs, minlength=len(order) + 1) / len(outputs)
    present, images = np.unique(labels, return_counts=True)
    exponents = _CHERNOFF_EXPONENTS[:, None]
    gains, losses = shares[order[present]], shares[present]
    log_moments = np.log1p(gains * np.expm1(exponents) + losses * np.expm1(-exponents)) @ images
    return math.exp(min(0, (log_moments - _CHERNOFF_EXPONENTS * gain).min()))
