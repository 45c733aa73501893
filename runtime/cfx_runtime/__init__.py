"""Counterfactual explanations for image classifiers, on ONNX Runtime."""

import os

from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.errors import Error
from cfx_runtime.explainer import Explainer, load

__all__ = ["Error", "Explainer", "Explanation", "Status", "load"]

# Otherwise ONNX Runtime reports to Microsoft. It reads this once, when it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
