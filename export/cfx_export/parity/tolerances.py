"""How far a graph may be from its reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfx_export.errors import ExportError


@dataclass(frozen=True)
class Tolerance:
    """`relative` is to a row's largest value or length, and `levels` are of uint8 pixels.

    `noise` is a few times the rounding error of one layer, relative to its usual output.
    """

    relative: float
    levels: int
    noise: float


FLOAT32 = Tolerance(relative=2e-3, levels=1, noise=3e-6)
FLOAT16 = Tolerance(relative=5e-2, levels=6, noise=2e-3)


class DisagreementError(ExportError):
    """It says what differs. `check_parity` adds what to do."""


def require(what: str, errors: Tensor, allowed: Tensor | float) -> None:
    errors, limits = torch.broadcast_tensors(errors, torch.as_tensor(allowed))
    for error, limit in zip(errors.flatten().tolist(), limits.flatten().tolist(), strict=True):
        if not error <= limit:
            raise DisagreementError(
                f"{what} disagrees with PyTorch by {error:.3g}, where {limit:.3g} is allowed"
            )


def compare(what: str, actual: NDArray[Any], expected: Tensor, limit: Tolerance) -> None:
    errors = (torch.from_numpy(actual).float() - expected.float()).flatten(1).abs().amax(1)
    if actual.dtype == np.uint8:
        require(what, errors, limit.levels)
    else:
        require(what, errors / (expected.float().flatten(1).abs().amax(1) + 1e-9), limit.relative)
