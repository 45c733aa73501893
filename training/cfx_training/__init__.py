"""Train the models that `cfx-export` turns into a bundle."""

import importlib
from typing import TYPE_CHECKING, Any

from cfx_runtime.errors import needs_extra

if TYPE_CHECKING:
    from cfx_training.clarity.training import train_clarity
    from cfx_training.countex.training import add_concepts, train_countex
    from cfx_training.patches.training import train_patches

# Imported on first use, so that `cfx-train` can name a missing extra in one line.
_HOMES = {
    "add_concepts": "countex.training",
    "train_clarity": "clarity.training",
    "train_countex": "countex.training",
    "train_patches": "patches.training",
}

__all__ = ["add_concepts", "train_clarity", "train_countex", "train_patches"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("train"):
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
