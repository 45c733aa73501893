"""Signs that the errors come from the model's description or the labels, and not the model."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from cfx_runtime.auditing.statistics import sign_test
from cfx_runtime.auditing.tally import Tally
from cfx_runtime.auditing.wording import listed, percent
from cfx_runtime.warning_codes import CodedWarning, is_near_chance

_FEWEST_IMAGES, _FEWEST_IN_A_CLASS = 10, 5
# A label that is rare has a low recall in a useful model too, so the bar is close to a half.
_LABELS_NEAR_CHANCE = 0.55
_BY_CHANCE = 0.001


class Reordering(NamedTuple):
    """`moves` take a label to the class that the model gives for it. The rest count errors."""

    moves: dict[int, int]
    mended: int
    made: int


def setup_warnings(tally: Tally) -> list[CodedWarning]:
    if len(tally.truth_of) < _FEWEST_IMAGES:
        return []
    return [x for x in (_class_order(tally), _near_chance(tally)) if x]


def _near_chance(tally: Tally) -> CodedWarning | None:
    """Each class counts the same, so that a common one neither hides nor feigns it."""
    scores, classes = tally.classes(), len(tally.manifest.classes)
    names = [x for x in scores if scores[x]["images"] >= _FEWEST_IN_A_CLASS] or [*scores]
    if tally.manifest.multi_label:
        sides = zip(tally.names[:classes], tally.names[classes:], strict=True)
        names = [x for both in sides if {*both} <= {*names} for x in both]
    if not names:
        return None
    share = sum(scores[x]["accuracy"] for x in names) / len(names)
    if tally.manifest.multi_label:
        chance, is_near = 0.5, share < _LABELS_NEAR_CHANCE
    else:
        # Guesses among all the classes, or among those here as often as the model names them.
        here = {*names}
        strays = sum(x["predicted"] not in here for x in tally.errors) / len(tally.truth_of)
        chance = max(1 / classes, (1 - strays) / len(names) * (len(names) > 1))
        is_near = is_near_chance(share, chance)
    text = (
        f"the accuracy is near chance: {percent(share)} for the average class, where guessing "
        f"gives {percent(chance)}; check the labels, and the classes, mean, std and resizing in "
        "the model's description"
    )
    return CodedWarning("near_chance", text) if is_near else None


def _class_order(tally: Tally) -> CodedWarning | None:
    moves, mended, made = (_of_labels if tally.manifest.multi_label else _of_classes)(tally)
    # Among many classes with an image or two each, some moves fit by chance.
    is_broad = mended >= _FEWEST_IN_A_CLASS * len(moves) or 2 * mended > len(tally.errors)
    if len(moves) < 2 or not is_broad or sign_test(mended, made)[0] > _BY_CHANCE:
        return None
    pairs = [f"{tally.names[x]} is called {tally.names[y]}" for x, y in sorted(moves.items())]
    return CodedWarning(
        "class_order",
        f"another order of the classes would leave {len(tally.errors) - mended + made:,} of the "
        f"{len(tally.errors):,} errors: {listed(pairs)}; check that the model's description lists "
        "the classes in the order of its outputs, and that the labels are numbered the same way",
    )


def _of_classes(tally: Tally) -> Reordering:
    truths = [label for (label,) in tally.truths]
    images = Counter(truths[x] for x in tally.truth_of)
    table = Counter(
        (truths[tally.truth_of[x]], outcome)
        for outcome, rows in tally.errors_as.items()
        for x in rows
    )
    right = images.copy()
    for (label, _), count in table.items():
        right[label] -= count
    table.update({(x, x): count for x, count in right.items()})
    moves = _moves({x: y for (x, y), count in table.items() if 2 * count > images[x]})
    displaced = {*moves, *moves.values()}
    return Reordering(moves, sum(table[x] for x in moves.items()), sum(right[x] for x in displaced))


def _of_labels(tally: Tally) -> Reordering:
    labels = len(tally.manifest.classes)
    sets = np.zeros((len(tally.truths), labels), np.float32)
    for truth, number in tally.truths.items():
        sets[number, [*truth]] = 1
    truth = sets[np.asarray(tally.truth_of)]
    given = truth.copy()
    for outcome, rows in tally.errors_as.items():
        given[[*rows], outcome % labels] = outcome < labels
    # [label, output]: the F1 score that each output would have as each label.
    scores = 2 * (truth.T @ given) / np.maximum(truth.sum(0)[:, None] + given.sum(0), 1)
    moves = _moves({x: int(row.argmax()) for x, row in enumerate(scores) if row.max() > 0.5})
    before, after = (truth[:, [*moves]] != given[:, [*x]] for x in (moves, moves.values()))
    return Reordering(moves, int((before & ~after).sum()), int((after & ~before).sum()))


def _moves(usual: dict[int, int]) -> dict[int, int]:
    """Two labels that mostly get one class are confused, and no order would part them."""
    uses = Counter(usual.values())
    return {label: given for label, given in usual.items() if label != given and uses[given] == 1}
