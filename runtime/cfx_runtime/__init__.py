"""Counterfactual explanations for image classifiers, on ONNX Runtime."""

import os
from typing import TYPE_CHECKING, Any

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.errors import Error
from cfx_runtime.explainer import Explainer, load

if TYPE_CHECKING:
    from cfx_runtime.auditing.auditor import audit

__all__ = ["Error", "Explainer", "Explanation", "Status", "audit", "load"]

# Otherwise ONNX Runtime reports to Microsoft. It reads this once, when it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """A process that only explains starts sooner without the audit's modules."""
    if name != "audit":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cfx_runtime.auditing.auditor import audit

    return audit
