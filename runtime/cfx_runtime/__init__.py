"""Counterfactual explanations for image classifiers, on ONNX Runtime."""

from cfx_runtime.errors import Error
from cfx_runtime.explainer import Explainer, load
from cfx_runtime.results import Explanation, Status

__all__ = ["Error", "Explainer", "Explanation", "Status", "load"]
