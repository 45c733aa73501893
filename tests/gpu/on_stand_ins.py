"""What runs in the process that has loaded the stand-in CUDA libraries."""

import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers import sessions
from cfx_runtime.drivers.bound import BoundDriver
from cfx_runtime.drivers.sessions import CUDA, Provider
from tests.gpu.stand_ins import StandIns

_COUNTED = ("cudaStreamBeginCapture", "cudaGraphLaunch", "cudaMalloc", "cudaMemcpy")
cuda = None


def start(folder):
    global cuda
    cuda = StandIns(folder)
    ort.preload_dlls = lambda: None
    runtime_options = sessions.session_options

    def recording(*arguments):
        options = runtime_options(*arguments)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        return options

    sessions.session_options = recording


def misplaced_nodes(bundle, graph, rows):
    """How many nodes there are, and the operators that are off the GPU or copy to or from it."""
    try:
        session = sessions.open_session(bundle, graph, Provider(gpu=0), rows)
    except Fail:
        # A session that captures refuses such nodes without naming them.
        session = sessions.open_session(bundle, graph, Provider(gpu=0, cuda_graphs=False), rows)
        count, operators = _count_misplaced(session)
        return count, operators | {"cannot be captured"}
    return _count_misplaced(session)


def _count_misplaced(session):
    nodes = [
        (part.ep_name, node.op_type)
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
    ]
    return len(nodes), {kind for where, kind in nodes if where != CUDA or "Memcpy" in kind}


def placement(path):
    bundle = read_bundle(path)
    return {
        (graph, rows): misplaced_nodes(bundle, graph, rows)
        for graph in sorted(bundle.manifest.graphs("unrolled"))
        for rows in BoundDriver(bundle, Provider(gpu=0)).buckets
    }


def provider_options(path):
    bundle = read_bundle(path)
    session = sessions.open_session(bundle, bundle.manifest.predict[0], Provider(gpu=0), 1)
    return session.get_provider_options()[CUDA]


def calls_of_each_request(path, width, sizes):
    explainer, counts = cfx.load(path, device="cuda"), []
    for rows in sizes:
        before = [*map(cuda.calls, _COUNTED)]
        explainer.explain_features(np.ones((rows, width)))
        counts.append({n: cuda.calls(n) - old for n, old in zip(_COUNTED, before, strict=True)})
    return explainer.device, counts


def run_out_of_memory(path, width):
    """The error of a large batch, and then the number of answers to a small one."""
    explainer = cfx.load(path, device="cuda")
    cuda.limit_allocations(100_000)
    try:
        explainer.explain_features(np.ones((4096, width)))
    except cfx.Error as error:
        return error, len(explainer.explain_features(np.ones((2, width))))
    finally:
        cuda.limit_allocations(1 << 40)
