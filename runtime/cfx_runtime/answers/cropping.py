"""Tell a caller who seems to have left out `preprocessed=True`."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.inputs.preprocessed import CROPPED_AGAIN, cropped_again
from cfx_runtime.inputs.preprocessing import Preprocessing


def warn_of_cropping(
    preprocessing: Preprocessing, images: Iterable[Any], depth: int = 1
) -> list[int]:
    """Returns the images' positions. The user's line is `depth` calls above the caller."""
    if positions := cropped_again(preprocessing, images):
        warnings.warn(CROPPED_AGAIN, stacklevel=2 + depth)
    return positions


def with_cropping_noted(results: list[Explanation], positions: Iterable[int]) -> list[Explanation]:
    """A server's or a job's caller sees only the results."""
    for index in positions:
        results[index] = replace(results[index], warnings=(*results[index].warnings, CROPPED_AGAIN))
    return results
