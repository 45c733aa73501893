"""Give explanations their `changes`."""

from collections.abc import Sequence
from dataclasses import replace

from cfx_runtime.answers.changes import Change, moved
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.inputs.preprocessing import Preprocessing
from cfx_runtime.patches.areas import box_around

# A Clarity run keeps its held-out pictures without their names.
_HELD_OUT = "a held-out image"


def with_changes(
    results: Sequence[Explanation],
    changes: Sequence[Sequence[Change]],
    preprocessing: Preprocessing,
) -> list[Explanation]:
    """The boxes are given in the model's input, and move by the border of an answer's picture."""
    (down, _), (across, _) = preprocessing.borders
    return [
        replace(result, changes=tuple(moved(change, across, down) for change in each))
        for result, each in zip(results, changes, strict=True)
    ]


def with_defect(result: Explanation) -> Explanation:
    """For an answer of `edit` whose filling has a defect patch."""
    if result.mask is None or result.probability is None or not result.mask.any():
        return result
    added = Change("added", box_around(result.mask > 0), _HELD_OUT, result.probability)
    return replace(result, changes=(added,))
