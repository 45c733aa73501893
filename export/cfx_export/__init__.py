"""Turn a training run into a bundle of ONNX graphs."""

import importlib
from typing import TYPE_CHECKING, Any

from cfx_runtime.errors import needs_extra

if TYPE_CHECKING:
    from cfx_export.building import build
    from cfx_export.exporting import export
    from cfx_export.methods.custom import Case

# Imported on first use, so that `cfx-export` can name a missing extra in one line.
_HOMES = {"Case": "methods.custom", "build": "building", "export": "exporting"}

__all__ = ["Case", "build", "export"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_extra("train"):
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
