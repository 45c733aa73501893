"""onnxruntime-gpu's own decisions, without a GPU. This proves placement, and never numerics."""

import dataclasses
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from torch import nn

from cfx_export.graphs.serialise import Weights, serialise
from cfx_export.graphs.values import Port, op
from cfx_export.networks.tracing import trace
from cfx_runtime.bundle.manifest import WEIGHTS_FILE
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.sessions import CUDA
from tests.export import layer_zoo
from tests.gpu import on_stand_ins, stand_ins
from tests.tiny_runs import BUNDLES


@pytest.fixture(scope="module")
def on_cuda(tmp_path_factory):
    if CUDA not in ort.get_available_providers() or not shutil.which("gcc"):
        pytest.skip("the stand-ins need onnxruntime-gpu and gcc")
    stand_ins.build(folder := tmp_path_factory.mktemp("cuda"))
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, on_stand_ins.start, (folder,)) as child:
        yield lambda function, *arguments: child.submit(function, *arguments).result()


def assert_all_on_the_gpu(placement):
    assert {key: operators for key, (_, operators) in placement.items() if operators} == {}
    assert min(count for count, _ in placement.values()) > 0


@pytest.mark.parametrize("name", BUNDLES)
def test_every_graph_stays_on_the_gpu_in_every_bucket(on_cuda, tiny, name):
    assert_all_on_the_gpu(on_cuda(on_stand_ins.placement, getattr(tiny, name)))


def test_the_shipped_bundle_stays_on_the_gpu(on_cuda, mnist_bundle):
    placement = on_cuda(on_stand_ins.placement, mnist_bundle)
    assert {rows for _, rows in placement} == {1, 4, 16, 64, 256, 1024, 4096}
    assert_all_on_the_gpu(placement)


@pytest.fixture
def placement_of(on_cuda, mnist_bundle):
    def place(outputs):
        graph = serialise(outputs, weights := Weights())
        files = {"graph": graph, WEIGHTS_FILE: bytes(weights.content)}
        bundle = dataclasses.replace(read_bundle(mnist_bundle), files=files)
        return {"graph": on_cuda(on_stand_ins.misplaced_nodes, bundle, "graph", 4)}

    return place


@pytest.mark.parametrize("layers", list(layer_zoo.random_stacks(4, np.random.default_rng(1))))
def test_the_gradient_of_every_supported_layer_stays_on_the_gpu(placement_of, layers):
    stack = nn.Sequential(*(make() for make in layers)).eval().requires_grad_(False)
    x = Port("x", (layer_zoo.WIDTH, 10, 13))
    output, pullback = trace(stack, x.row).with_pullback(x)
    assert_all_on_the_gpu(placement_of({x.renamed("gradient"): pullback(output)}))


def test_a_node_without_a_cuda_kernel_is_caught(placement_of):
    x = Port("x", (3,))
    with pytest.raises(AssertionError, match="Hardmax"):
        assert_all_on_the_gpu(placement_of({x.renamed("y"): op("Hardmax", x * 2) * 3}))


def test_tf32_is_off_and_cuda_graphs_are_on(on_cuda, mnist_bundle):
    options = on_cuda(on_stand_ins.provider_options, mnist_bundle)
    assert (options["use_tf32"], options["enable_cuda_graph"]) == ("0", "1")


def test_a_warm_bucket_only_copies_and_replays(on_cuda, tiny):
    device, (cold, *warm) = on_cuda(
        on_stand_ins.calls_of_each_request, tiny.concepts, 12, [3, 3, 4, 2]
    )
    assert device == "cuda"
    assert cold["cudaStreamBeginCapture"] == 5  # prepare, and advance and finish on both sides
    # No kernel runs, so the flags stay 0, and there is one call of advance.
    replay = {"cudaStreamBeginCapture": 0, "cudaMalloc": 0, "cudaGraphLaunch": 3, "cudaMemcpy": 3}
    assert warm == [replay] * 3


def test_out_of_memory_is_a_clear_error_and_the_explainer_goes_on(on_cuda, tiny):
    error, answers = on_cuda(on_stand_ins.run_out_of_memory, tiny.concepts, 12)
    assert isinstance(error, MemoryError)
    assert (str(error), answers) == ("cuda is out of memory; free some, or pass smaller batches", 2)
