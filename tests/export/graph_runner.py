"""Evaluate expressions with ONNX Runtime."""

import itertools

import numpy as np
import onnxruntime as ort

from cfx_export.graphs.serialise import Weights, serialise
from cfx_runtime.bundle.manifest import WEIGHTS_FILE
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.interface import initial_state
from cfx_runtime.drivers.sessions import Provider, open_session
from cfx_runtime.search.options import resolve_options


def evaluate(outputs, **inputs):
    model = serialise(outputs, weights := Weights())
    options, content = ort.SessionOptions(), bytes(weights.file.content)
    options.add_external_initializers_from_files_in_memory(
        [WEIGHTS_FILE], [content], [len(content)]
    )
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session.run(None, {p.name: np.asarray(inputs[p.name]) for p in session.get_inputs()})


def relative_error(actual, expected):
    """The largest over the rows."""
    actual, expected = (np.asarray(x, np.float64).reshape(len(x), -1) for x in (actual, expected))
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def search_path(path, method, inputs, target, **options):
    """Yield the vector after each step of a bundle's search, for one row of pixels or features."""
    bundle = read_bundle(path)
    request = resolve_options(bundle.manifest, {"method": method} | options)
    tensors = inputs | initial_state(request.search, 1) | {"iterations": np.array(1)}
    tensors |= request.row | {"target": np.full((1, 1), target, np.float32)}
    prepare, advance = (
        open_session(bundle, graph, Provider())
        for graph in (request.method.prepare, request.search.loop)
    )
    for session in itertools.chain([prepare], itertools.repeat(advance)):
        outputs = session.run(None, {p.name: tensors[p.name] for p in session.get_inputs()})
        names = (port.name.removeprefix("next_") for port in session.get_outputs())
        tensors |= dict(zip(names, outputs, strict=True))
        if not tensors.get("running", np.ones(1)).any():
            return
        yield tensors["vector"]


def assert_same_path(ours, theirs, tolerance=1e-4, fewest=3):
    """`theirs` yields tensors, starting with the start, and may change them in place."""
    ours, theirs = np.array([*ours]), np.array([x.detach().clone().flatten(1) for x in theirs])
    assert len(ours) == len(theirs) > fewest
    np.testing.assert_allclose(ours, theirs - theirs[0], atol=tolerance)
