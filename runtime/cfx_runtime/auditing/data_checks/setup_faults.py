"""Signs that the errors come from the model's description or the labels, and not the model."""

import numpy as np

from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.wording import listed, percent
from cfx_runtime.datasets.class_order import Indices, better_order, label_pairs
from cfx_runtime.warning_codes import CodedWarning, is_near_chance

_FEWEST_IMAGES, _FEWEST_IN_A_CLASS = 10, 5
# A label that is rare has a low recall in a useful model too, so the bar is close to a half.
_LABELS_NEAR_CHANCE = 0.55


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
        f"gives {percent(chance)}"
    )
    advice = "check the labels, and the classes, mean, std and resizing in the model's description"
    return CodedWarning("near_chance", text, advice) if is_near else None


def _class_order(tally: Tally) -> CodedWarning | None:
    manifest = tally.manifest
    pairs = _label_pairs(tally) if manifest.multi_label else _class_pairs(tally)
    found = better_order(*pairs, manifest.classes)
    if found is None:
        return None
    moves = [f"{tally.names[x]} is called {tally.names[y]}" for x, y in found.moves.items()]
    if manifest.multi_label:
        effect = "fit the labels better"
    else:
        errors = len(tally.errors)
        effect = f"leave {errors - found.mended + found.made:,} of the {errors:,} errors"
    return CodedWarning(
        "class_order",
        f"another order of the classes would {effect}: {listed(moves)}",
        "check that the model's description lists the classes in the order of its outputs, and "
        "that the labels are numbered the same way",
    )


def _class_pairs(tally: Tally) -> tuple[Indices, Indices]:
    labels = np.array([label for (label,) in tally.truths])[np.asarray(tally.truth_of)]
    outputs = labels.copy()
    for outcome, rows in tally.errors_as.items():
        outputs[[*rows]] = outcome
    return labels, outputs


def _label_pairs(tally: Tally) -> tuple[Indices, Indices]:
    labels = len(tally.manifest.classes)
    sets = np.zeros((len(tally.truths), labels), np.bool_)
    for labels_on, number in tally.truths.items():
        sets[number, [*labels_on]] = True
    truth = sets[np.asarray(tally.truth_of)]
    given = truth.copy()
    for outcome, rows in tally.errors_as.items():
        given[[*rows], outcome % labels] = outcome < labels
    return label_pairs(truth, given)
