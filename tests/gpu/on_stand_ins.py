"""What runs in the process that has loaded the stand-in CUDA libraries."""

import bisect
import contextlib
import ctypes
import gc
import itertools
import re
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import cfx_runtime as cfx
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers import bound, devices, reference_probabilities, sessions
from cfx_runtime.drivers.bound import BoundDriver
from cfx_runtime.drivers.capture_thread import device_thread
from cfx_runtime.drivers.sessions import CUDA, Provider
from tests.gpu.stand_ins import (
    CUBLAS_ALLOC_FAILED,
    ILLEGAL_ADDRESS,
    OUT_OF_MEMORY,
    StandIns,
    gpu_of,
)

# Any other call during a capture counts as an operation of the graph.
_HOST_ONLY = re.compile("Get|Set|Create|Destroy|Finalize|CallConfiguration|IsCapturing")
_DIRECTIONS = {1: "uploads", 2: "downloads"}
_STREAM_ARGUMENT = {"cudaGraphLaunch": 1, "cudaMemcpyAsync": 4, "cudaStreamBeginCapture": 0}
cuda = None


def start(folder, *without):
    global cuda
    cuda = StandIns(Path(folder), without)
    ort.preload_dlls = lambda: None
    devices.check_probabilities = lambda *arguments: None  # The stand-ins compute nothing.
    runtime_options = sessions.session_options

    def recording(*arguments):
        options = runtime_options(*arguments)
        if arguments[1].cuda_graphs:  # The runtime itself records those without.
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


def run_every_graph(path, most_rows):
    """Every method and rule in each bucket up to `most_rows`, and then each other graph.

    Returns `misplaced_nodes` for each graph and bucket, and the number of captures.
    """
    bundle, placement, before = read_bundle(path), {}, cuda.captures
    cuda.set("forbidden_call", 0)
    cuda.set("uploads", 0)

    def recorded(bundle, graph, provider, rows):
        session = sessions.open_session(bundle, graph, provider, rows)
        placement[graph, rows] = _count_misplaced(session)
        return session

    driver = BoundDriver(bundle, Provider(gpu=0))
    explainer = cfx.Explainer(bundle, driver)
    buckets = [rows for rows in driver.buckets if rows <= most_rows]
    try:
        with mock.patch.object(bound, "open_session", recorded):
            for name, method in bundle.manifest.methods.items():
                for rule in method.rules or [None]:
                    explainer.warm_up(max(buckets), method=name, step_rule=rule)
            every = itertools.product(bundle.manifest.graphs("unrolled"), buckets)
            for graph, rows in sorted({*every} - placement.keys()):
                driver._on_device(_run_alone(driver, graph, rows))
    finally:
        assert not cuda.forbidden_call, f"{cuda.forbidden_call} was called during a capture"
    assert cuda.runtime.overwritten_uploads() == 0
    captures = cuda.captures - before
    del driver, explainer
    _free_dropped_explainers()
    return placement, captures


def _run_alone(driver, graph, rows):
    outputs = tuple(port.name for port in driver._open.session(graph, rows).get_outputs())
    yield driver._open.forward((graph,), outputs, rows)({}, rows)


def allocate_during_a_capture():
    """The status of the capture, then the results of an allocation and of the capture's end."""
    status, handle = ctypes.c_int(), ctypes.c_void_p()
    cuda.runtime.cudaStreamBeginCapture(0, 0)
    cuda.runtime.cudaStreamIsCapturing(0, ctypes.byref(status))
    allocation = cuda.runtime.cudaMallocHost(ctypes.byref(handle), ctypes.c_size_t(8))
    end = cuda.runtime.cudaStreamEndCapture(0, ctypes.byref(handle))
    return status.value, allocation, end, cuda.forbidden_call


def forward_each(bundle, graph, batches):
    """The graph's `y` for each `x`, the warnings, and the number of captures."""
    driver, before = BoundDriver(bundle, Provider(gpu=0)), cuda.captures
    with mock.patch.object(bound._log, "warning") as warn:
        results = [driver.forward([graph], {"x": x}, "y") for x in batches]
    return results, [call.args[0] for call in warn.call_args_list], cuda.captures - before


def explain_twice(path):
    """The warnings, and the calls of a second request."""
    with mock.patch.object(bound._log, "warning") as warn:
        (explainer := cfx.load(path, device="cuda")).explain_batch(_blank(path, 3))
        with cuda.watched() as calls:
            explainer.explain_batch(_blank(path, 3))
    return [call.args[0] for call in warn.call_args_list], {call.name for call in calls}


def load_with_the_self_test(path):
    with mock.patch.object(
        devices, "check_probabilities", reference_probabilities.check_probabilities
    ):
        return load_on_a_failing_gpu(path)


def provider_options(path):
    bundle = read_bundle(path)
    return {
        graph: sessions.open_session(bundle, graph, Provider(0), 1).get_provider_options()[CUDA]
        for graph in bundle.manifest.graphs("unrolled")
    }


def takes_the_tensor_cores(path):
    """ONNX Runtime plans a convolution again after it has refused every engine on offer."""
    plans = []
    for offered in (0, 1):
        cuda.set("tensor_cores", offered)
        explainer = cfx.load(path, device="cuda")
        with cuda.watched() as calls:
            explainer.predict(_blank(path, 2))
        plans.append(sum(call.name == "cudnnBackendFinalize" for call in calls))
    cuda.set("tensor_cores", 0)
    assert plans[0]
    return plans[0] == plans[1]


def sessions_opened(path, rows):
    """The graphs and buckets that a load and a batch open."""
    with mock.patch.object(bound, "open_session", side_effect=sessions.open_session) as opened:
        cfx.load(path, device="cuda").explain_batch(_blank(path, rows))
    return {(call.args[1], call.args[3]) for call in opened.call_args_list}


def cost_of_each_request(path, sizes, warm_up=False):
    """`operations` counts the kernels, fills and copies in the graphs that a request replays."""
    _free_dropped_explainers()
    with cuda.watched() as calls:
        explainer = cfx.load(path, device="cuda")
        if warm_up:
            explainer.warm_up(max(sizes))
        ends = [len(calls)]
        for rows in sizes:
            explainer.explain_batch(_blank(path, rows))
            ends.append(len(calls))
    graphs, costs = _graphs(calls), []
    for start, end in itertools.pairwise(ends):
        costs.append(cost := Counter())
        for name, arguments, _ in calls[start:end]:
            if name == "cudaGraphLaunch":
                cost.update(replays=1, operations=len(graphs[arguments[0]]))
            elif name == "cudaMemcpyAsync":
                cost[_DIRECTIONS.get(arguments[3] & 0xFF, name)] += 1
            elif name != "cudaSetDevice":
                cost["synchronisations" if "Synchronize" in name else name] += 1
    return costs


def _graphs(calls):
    """Each graph's operations. ONNX Runtime launches a graph as soon as it has captured it."""
    graphs, operations, capturing = {}, [], False
    for name, arguments, _ in calls:
        if name == "cudaStreamBeginCapture":
            operations, capturing = [], True
        elif name == "cudaStreamEndCapture":
            capturing = False
        elif name == "cudaGraphLaunch":
            graphs.setdefault(arguments[0], operations)
        elif capturing and not _HOST_ONLY.search(name):
            operations.append(name)
    return graphs


def run_out_of_memory(path):
    """The error of a large batch, and then the number of answers to a small one."""
    explainer = cfx.load(path, device="cuda")
    with cuda.watched(lambda c: c.name == "cudaMalloc" and c.arguments[1] > 1e5 and OUT_OF_MEMORY):
        try:
            explainer.explain_features(np.ones((4096, 12)))
        except cfx.Error as error:
            return error, len(explainer.explain_features(np.ones((2, 12))))


def fill_before_a_new_bucket(path):
    """The error of a call whose sessions find no room for their cuBLAS handles."""
    explainer = cfx.load(path, device="cuda")
    with cuda.watched(lambda call: call.name.startswith("cublasCreate") and CUBLAS_ALLOC_FAILED):
        try:
            explainer.explain_batch(_blank(path, 3))
        except cfx.Error as error:
            return error


def load_on_a_failing_gpu(path, device="cuda", functions="", error=0):
    """What `device` raises, and then what "auto" takes and warns of."""
    with cuda.watched(lambda call: error if re.fullmatch(functions, call.name) else 0):
        try:
            return cfx.load(path, device=device)
        except cfx.Error as refusal:
            with warnings.catch_warnings(record=True, action="always") as warned:
                return str(refusal), cfx.load(path).device, [str(w.message) for w in warned]


def threads_that_free(path):
    """Of an explainer that is dropped, and of one whose error outlives it."""
    _free_dropped_explainers()
    explainers = [cfx.load(path, device="cuda") for _ in range(2)]
    with cuda.watched(lambda call: call.name == "cudaGraphLaunch" and 1) as calls:
        with contextlib.suppress(cfx.Error):
            explainers.pop().explain_batch(_blank(path, 1))
        explainers.clear()
        _free_dropped_explainers()
    return Counter((c.name, c.thread) for c in calls if re.search("Free|Destroy", c.name))


def gpus_of_each_request(path, gpus):
    """For each request: the GPUs that were current, and those of the streams that it used."""
    with cuda.watched() as calls:
        explainers, ends = [cfx.load(path, device=f"cuda:{gpu}") for gpu in (0, 1)], [len(calls)]
        for gpu in gpus:
            explainers[gpu].explain_batch(_blank(path, 2))
            ends.append(len(calls))
    used, current = [set() for _ in ends], None
    for index, (name, arguments, _) in enumerate(calls):
        request = used[bisect.bisect(ends, index)]
        if name == "cudaSetDevice":
            current = arguments[0] & 0xFF
        elif name in _STREAM_ARGUMENT:
            request |= {current, gpu_of(arguments[_STREAM_ARGUMENT[name]])}
        elif name in ("cudaMalloc", "__cudaLaunchKernel"):
            request.add(current)
    return used[1:]


def lose_the_gpu(path):
    """Prints each error. As on a real GPU, every call fails from then on, until the exit."""
    explainers = [cfx.load(path, device="cuda") for _ in range(3)]
    cuda.set("sticky_error", ILLEGAL_ADDRESS)
    explainers.pop()
    for explainer in (explainers[0], *explainers):
        try:
            explainer.explain_batch(_blank(path, 1))
        except cfx.Error as error:
            print(repr(error))
    explainers.pop()
    gc.collect()
    return explainers


def _free_dropped_explainers():
    gc.collect()
    device_thread().run(None for _ in ())


def _blank(path, rows):
    return np.zeros((rows, *read_bundle(path).manifest.preprocessing.shape), np.uint8)
