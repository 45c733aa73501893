"""onnxruntime-gpu's own decisions, without a GPU. This proves placement, and never numerics."""

import ast
import ctypes.util
import dataclasses
import math
import multiprocessing
import re
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import onnxruntime as ort
import pytest
import torch
from torch import nn

from cfx_export.graphs.serialise import Weights, serialise
from cfx_export.graphs.values import Port, op
from cfx_export.networks.tracing import trace
from cfx_runtime.bundle.manifest import WEIGHTS_FILE
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.sessions import CUDA
from tests.conftest import ROOT
from tests.explainers import open_with, other_classes
from tests.export import layer_zoo
from tests.gpu import on_stand_ins, stand_ins
from tests.onnx_files import as_input, rounded
from tests.shapes import CLASSES
from tests.tiny_runs import BUNDLES, shape_cases


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    if CUDA not in ort.get_available_providers() or not shutil.which("gcc"):
        pytest.skip("the stand-ins need onnxruntime-gpu and gcc")
    stand_ins.build(folder := tmp_path_factory.mktemp("cuda"))
    return folder


@pytest.fixture
def in_new_process(libraries):
    """For a failure that stays with its process. Returns what the script prints."""

    def run(script, *without):
        start = "import sys, tests.gpu.on_stand_ins as child; child.start(*sys.argv[1:]); "
        command = [sys.executable, "-c", start + script, libraries, *without]
        return subprocess.check_output(command, text=True, cwd=ROOT, timeout=120)

    return run


@pytest.fixture(scope="module")
def on_cuda(libraries):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, on_stand_ins.start, (libraries,)) as child:
        yield lambda function, *arguments: child.submit(function, *arguments).result()


def assert_all_on_the_gpu(placement):
    assert {key: operators for key, (_, operators) in placement.items() if operators} == {}
    assert min(count for count, _ in placement.values()) > 0


def assert_all_captured(on_cuda, path, most_rows=math.inf):
    placement, captures = on_cuda(on_stand_ins.run_every_graph, path, most_rows)
    assert_all_on_the_gpu(placement)
    assert captures >= len(placement)
    return {rows for _, rows in placement}


@pytest.mark.parametrize("name", BUNDLES)
def test_every_graph_stays_on_the_gpu_and_is_captured(on_cuda, tiny, name):
    """Words have every bucket here, and pictures below. `make acceptance` has all for all."""
    assert_all_captured(on_cuda, getattr(tiny, name), math.inf if name == "concepts" else 4)


def test_so_is_every_graph_of_the_shipped_bundle(on_cuda, mnist_bundle):
    assert assert_all_captured(on_cuda, mnist_bundle) == {1, 4, 16, 64, 256, 1024, 4096}


def test_the_stand_ins_report_a_capture_and_refuse_to_allocate_in_it(on_cuda):
    assert on_cuda(on_stand_ins.allocate_during_a_capture) == (1, 900, 901, b"cudaMallocHost")


@pytest.fixture
def bundle_of(mnist_bundle):
    def with_one_graph(outputs):
        graph = serialise(outputs, weights := Weights())
        files = {"graph": graph, WEIGHTS_FILE: bytes(weights.file.content)}
        return dataclasses.replace(read_bundle(mnist_bundle), files=files)

    return with_one_graph


@pytest.fixture
def placement_of(on_cuda, bundle_of):
    return lambda outputs: {
        "graph": on_cuda(on_stand_ins.misplaced_nodes, bundle_of(outputs), "graph", 4)
    }


def test_a_graph_with_a_node_on_the_cpu_runs_uncaptured_on_each_new_input(on_cuda, bundle_of):
    """The CPU computes Mean, and Flatten is only a copy, so here the numbers are real."""
    x = Port("x", (3,))
    bundle = bundle_of({x.renamed("y"): op("Flatten", op("Mean", x, x))})
    batches = [np.random.default_rng(n).random((rows, 3), "f") for n, rows in enumerate([1, 1, 3])]
    results, (warning,), captures = on_cuda(on_stand_ins.forward_each, bundle, "graph", batches)
    assert [*map(np.array_equal, results, batches)] == [True] * 3
    assert re.search("Mean on the CPU.*without CUDA graph capture", warning)
    assert captures == 0


def test_an_8_bit_classifier_opens_and_runs_without_capture(on_cuda, tiny, tmp_path):
    file = rounded("QDQ", tiny.cnn, as_input(shape_cases(30)[0]), tmp_path / "model.onnx")
    run = tiny.countex("8-bit-on-cuda", {"onnx": file, "classes": CLASSES})
    (warning,), calls = on_cuda(on_stand_ins.explain_twice, tiny.export(run))
    assert re.search("DequantizeLinear on the CPU.*without CUDA graph capture", warning)
    assert "__cudaLaunchKernel" in calls
    assert not calls & {"cudaMalloc", "cudaMallocHost"}


def test_a_gpu_that_predicts_wrongly_is_refused_at_load(on_cuda, mnist_bundle, tiny):
    for bundle in (mnist_bundle, tiny.patches):
        refusal, device, (warning,) = on_cuda(on_stand_ins.load_with_the_self_test, bundle)
        assert re.match("cannot use cuda: .*probabilities are off by", refusal)
        assert (device, "probabilities are off by" in warning) == ("cpu", True)


@pytest.mark.parametrize("name", BUNDLES)
def test_every_kind_of_bundle_loads_on_cuda_and_answers(on_cuda, tiny, name):
    assert on_cuda(on_stand_ins.sessions_opened, getattr(tiny, name), 1)


@pytest.mark.parametrize("layers", list(layer_zoo.random_stacks(4, np.random.default_rng(1))))
def test_the_gradient_of_every_supported_layer_stays_on_the_gpu(placement_of, layers):
    stack = nn.Sequential(*(make() for make in layers)).eval().requires_grad_(False)
    x = Port("x", (layer_zoo.WIDTH, 10, 13))
    output, pullback = trace(stack, x.row).with_pullback(x)
    assert_all_on_the_gpu(placement_of({x.renamed("gradient"): pullback(output)}))


def test_the_gradient_of_indices_that_grow_with_the_batch_stays_on_the_gpu(placement_of):
    def assign(x):
        (y := x.clone())[:, 1] = 2 * x[:, 3]
        return torch.cat([x, y]).flip(0)[: x.shape[0]]

    x = Port("x", (4, 5))
    output, pullback = trace(layer_zoo.Apply(assign), x.row).with_pullback(x)
    assert_all_on_the_gpu(placement_of({x.renamed("gradient"): pullback(output)}))


def test_a_node_without_a_cuda_kernel_is_caught(placement_of):
    x = Port("x", (3,))
    with pytest.raises(AssertionError, match="Hardmax"):
        assert_all_on_the_gpu(placement_of({x.renamed("y"): op("Hardmax", x * 2) * 3}))


def test_tf32_is_off_and_cuda_graphs_are_on(on_cuda, mnist_bundle):
    graphs = on_cuda(on_stand_ins.provider_options, mnist_bundle).values()
    assert {(options["use_tf32"], options["enable_cuda_graph"]) for options in graphs} == {
        ("0", "1")
    }


def test_only_float16_convolutions_take_the_tensor_cores(on_cuda, tiny):
    bundles = tiny.half_clarity, tiny.half_concepts, tiny.concepts
    taken = [on_cuda(on_stand_ins.takes_the_tensor_cores, bundle) for bundle in bundles]
    assert taken == [True, True, False]
    graphs = on_cuda(on_stand_ins.provider_options, tiny.half_concepts)
    assert [graph for graph in graphs if graphs[graph]["use_tf32"] == "1"] == ["embed.onnx"]


def test_so_do_those_of_a_float16_file_in_every_method(on_cuda, tiny, tmp_path):
    file = rounded("float16", tiny.cnn, as_input(shape_cases(6)[0]), tmp_path / "model.onnx")
    run = tiny.countex("float16-on-cuda", {"onnx": file, "classes": CLASSES}, patches=True)
    manifest = read_bundle(bundle := tiny.export(run)).manifest
    assert manifest.precision == "float16"
    assert on_cuda(on_stand_ins.takes_the_tensor_cores, bundle)
    graphs, patch = on_cuda(on_stand_ins.provider_options, bundle), manifest.methods["patch"]
    assert [graphs[x]["use_tf32"] for x in (patch.prepare, patch.finish)] == ["1", "1"]
    assert graphs[manifest.methods["countex"].locate]["use_tf32"] == "0"


def test_the_median_digit_is_300_operations_with_one_copy_each_way_and_one_wait(
    on_cuda, mnist_bundle, test_digits, monkeypatch
):
    """The stand-ins compute nothing, so the CPU provider tells how many replays a digit needs."""
    explainer, replays, (images, labels) = open_with("bound", mnist_bundle), [], test_digits
    explainer.warm_up()
    run = mock.create_autospec(ort.InferenceSession.run_with_iobinding)
    run.side_effect = ort.InferenceSession.run_with_iobinding
    monkeypatch.setattr(ort.InferenceSession, "run_with_iobinding", run)
    for image, target in zip(images[:200], other_classes(labels[:200], 10), strict=True):
        run.reset_mock()
        explainer.explain(image, target)
        replays.append(run.call_count)
    assert np.median(replays) == 1 < max(replays)

    (cost,) = on_cuda(on_stand_ins.cost_of_each_request, mnist_bundle, [1])
    assert 0 < cost.pop("operations") <= 300
    assert cost == {"uploads": 1, "replays": 1, "downloads": 1, "synchronisations": 1}


def test_a_warm_bucket_only_copies_and_replays(on_cuda, tiny):
    cold, *warm = on_cuda(on_stand_ins.cost_of_each_request, tiny.concepts, [3, 3, 4, 2])
    assert cold["cudaStreamBeginCapture"] > 0
    assert warm == warm[:1] * 3
    assert {*warm[0]} == {"uploads", "replays", "operations", "downloads", "synchronisations"}


def test_the_rows_of_patch_share_each_call_and_when_warm_only_copy_and_replay(on_cuda, tiny):
    method = read_bundle(tiny.patches).manifest.methods["patch"]
    opened = on_cuda(on_stand_ins.sessions_opened, tiny.patches, 5)
    assert opened == {
        (graph, rows) for graph in (method.prepare, method.finish) for rows in (1, 16)
    }
    one, five = on_cuda(on_stand_ins.cost_of_each_request, tiny.patches, [1, 5], True)
    each = ("uploads", "replays", "downloads", "synchronisations")
    for cost in (one, five):
        assert cost.pop("operations") > cost["replays"] > 2
        assert cost == dict.fromkeys(each, one["replays"])


def test_out_of_memory_is_a_clear_error_and_the_explainer_goes_on(on_cuda, tiny):
    error, answers = on_cuda(on_stand_ins.run_out_of_memory, tiny.concepts)
    assert isinstance(error, MemoryError)
    assert (str(error), answers) == ("cuda is out of memory; free some, or pass smaller batches", 2)


@pytest.mark.parametrize(
    ("functions", "error", "cause"),
    [
        ("__cudaLaunchKernel|cudaGetLastError", stand_ins.NO_KERNEL_IMAGE, "no code for this GPU"),
        ("cuda.*", stand_ins.OLD_DRIVER, "the NVIDIA driver is too old"),
        ("cublasCreate.*", stand_ins.CUBLAS_ARCH_MISMATCH, "no code for this GPU"),
        ("cublasCreate.*", stand_ins.CUBLAS_NOT_INITIALIZED, "cuBLAS could not start"),
        ("cublasCreate.*", 14, "CUBLAS failure 14: an internal operation failed, in cublasCreate"),
    ],
)
def test_a_gpu_that_cannot_run_kernels_is_refused_at_load(
    in_new_process, mnist_bundle, functions, error, cause
):
    call = f"load_on_a_failing_gpu({str(mnist_bundle)!r}, 'cuda', {functions!r}, {error})"
    refusal, device, (warning,) = ast.literal_eval(in_new_process(f"print(child.{call})"))
    assert (cause in refusal, device, cause in warning) == (True, "cpu", True), refusal
    assert len(refusal) < 200


def test_a_gpu_too_full_for_cublas_is_out_of_memory(on_cuda, mnist_bundle):
    assert isinstance(on_cuda(on_stand_ins.fill_before_a_new_bucket, mnist_bundle), MemoryError)


def test_a_missing_cudnn_is_refused_at_load(in_new_process, mnist_bundle):
    if ctypes.util.find_library("cudnn"):
        pytest.skip("this system has a cuDNN of its own")
    script = f"print(child.load_on_a_failing_gpu({str(mnist_bundle)!r}))"
    refusal, device, _ = ast.literal_eval(in_new_process(script, stand_ins.CUDNN))
    assert (refusal.partition(";")[0], device) == ("cannot use cuda: cuDNN was not found", "cpu")


def test_a_gpu_that_is_not_there_is_named(on_cuda, mnist_bundle):
    refusal, _, _ = on_cuda(on_stand_ins.load_on_a_failing_gpu, mnist_bundle, "cuda:2")
    assert refusal.startswith("cannot use cuda:2: there is no GPU of that number")


def test_only_the_device_thread_frees(on_cuda, mnist_bundle):
    freed = on_cuda(on_stand_ins.threads_that_free, mnist_bundle)
    assert {thread for _, thread in freed} == {"cfx-device"}
    assert freed["cublasDestroy_v2", "cfx-device"] >= 2 * 3  # One for each session.


def test_two_explainers_each_keep_to_their_gpu(on_cuda, mnist_bundle):
    gpus = [0, 1, 1, 0, 1, 0]
    assert on_cuda(on_stand_ins.gpus_of_each_request, mnist_bundle, gpus) == [{n} for n in gpus]


def test_after_a_sticky_error_every_call_raises_and_the_process_ends_cleanly(
    in_new_process, mnist_bundle
):
    errors = in_new_process(f"kept = child.lose_the_gpu({str(mnist_bundle)!r})").splitlines()
    assert errors == errors[:1] * 3
    assert re.match("DeviceLostError.*is restarted.*illegal memory access", errors[0])
