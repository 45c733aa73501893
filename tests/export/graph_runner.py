"""Evaluate expressions with ONNX Runtime."""

import numpy as np
import onnxruntime as ort

from cfx_export.graphs.serialise import Weights, serialise
from cfx_runtime.manifest import WEIGHTS_FILE


def evaluate(outputs, **inputs):
    model = serialise(outputs, weights := Weights())
    options, content = ort.SessionOptions(), bytes(weights.content)
    options.add_external_initializers_from_files_in_memory(
        [WEIGHTS_FILE], [content], [len(content)]
    )
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {p.name: np.asarray(inputs[p.name]) for p in session.get_inputs()})


def relative_error(actual, expected):
    """The largest over the rows."""
    actual, expected = (np.asarray(x, np.float64).reshape(len(x), -1) for x in (actual, expected))
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
