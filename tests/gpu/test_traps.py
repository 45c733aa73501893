"""The ways in which sessions and CUDA graphs go wrong, as far as the CPU provider can show."""

import dataclasses
import itertools
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import methodcaller
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime as ort
import pytest

import cfx_runtime as cfx
from cfx_runtime.bundle import format_3
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers import bound
from cfx_runtime.drivers.buffers import Block
from cfx_runtime.drivers.capture_thread import device_thread
from cfx_runtime.drivers.pipelines import SearchPipeline
from cfx_runtime.drivers.reference_probabilities import check_probabilities, predict_reference
from cfx_runtime.drivers.sessions import Provider, open_session
from tests.explainers import open_with, same_answer
from tests.onnx_files import as_input, rounded
from tests.server.servers import edited_bundle, wait_until
from tests.test_stored_formats import FIXTURES
from tests.tiny_runs import BUNDLES, shape_cases


@pytest.fixture
def spy(monkeypatch):
    """Count the calls of functions, by name and by thread."""
    calls = Counter()

    def watch(owner, name):
        real = getattr(owner, name)

        def counted(*arguments, **keywords):
            calls[name] += 1
            watch.threads.add(threading.get_ident())
            return real(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)
        return calls

    watch.threads = set()
    return watch


def test_a_provider_that_fails_to_load_never_becomes_the_cpu(mnist_bundle, monkeypatch):
    monkeypatch.setattr("cfx_runtime.drivers.sessions.stream_of", lambda gpu: mock.Mock(handle=0))
    bundle = read_bundle(mnist_bundle)
    with pytest.raises(RuntimeError, match="CUDA"):
        open_session(bundle, "predict.onnx", Provider(gpu=999))
    assert not open_session(bundle, "predict.onnx", Provider())._enable_fallback


def test_a_sound_device_passes_the_self_test_and_a_slightly_wrong_one_fails(tiny, mnist_bundle):
    stored = sorted(FIXTURES.glob("v*/*-bundle"))
    assert len(stored) >= 4
    for path in (mnist_bundle, *stored, *(getattr(tiny, name) for name in BUNDLES)):
        bundle = read_bundle(path)
        probabilities = predict_reference(bundle, bound.BoundDriver(bundle, Provider()))
        check_probabilities(bundle, probabilities, "cuda")
        for error in (0.06 if "half" in path.name else 0.003, np.nan):
            probabilities[-1, -1] += error
            with pytest.raises(cfx.Error, match="probabilities are off"):
                check_probabilities(bundle, probabilities, "cuda")


@pytest.mark.parametrize("kind", ["converted", "dynamic", "QDQ", "QOperator"])
def test_the_self_test_allows_for_a_rounded_classifier_in_a_bundle_without_a_precision(
    tiny, tmp_path, kind
):
    file = rounded(kind, tiny.cnn, as_input(shape_cases(6)[0]), tmp_path / "model.onnx")
    bundle = read_bundle(FIXTURES / "v2/countex-bundle")
    stored = bundle.array(bundle.manifest.reference["probabilities"])
    bundle.files[bundle.manifest.predict[0]] = Path(file).read_bytes()
    manifest = format_3.with_precision(bundle.manifest, bundle.files)
    assert manifest.precision == ("float16" if kind == "converted" else "8-bit")
    bundle = dataclasses.replace(bundle, manifest=manifest)
    check_probabilities(bundle, stored + 0.04, "cuda")
    with pytest.raises(cfx.Error, match=r"off by 0\.06"):
        check_probabilities(bundle, stored + 0.06, "cuda")


def test_weights_are_never_read_from_the_working_directory(
    mnist_bundle, digits, tmp_path, monkeypatch
):
    (tmp_path / "weights.bin").write_bytes(bytes((mnist_bundle / "weights.bin").stat().st_size))
    monkeypatch.chdir(tmp_path)
    assert cfx.load(mnist_bundle).predict(digits).argmax(1).tolist() == list(range(10))


def test_importing_cfx_turns_telemetry_off_before_onnxruntime_starts():
    script = (
        "import os, sys, cfx_runtime; print(os.environ[sys.argv[1]], sys.argv[2] in sys.modules)"
    )
    command = [sys.executable, "-c", script, "ORT_DISABLE_TELEMETRY", "onnxruntime"]
    environment = {name: value for name, value in os.environ.items() if name != command[3]}
    assert subprocess.check_output(command, env=environment).split() == [b"1", b"False"]


def test_a_pickle_needs_no_bundle_folder(mnist_bundle, digits, tmp_path):
    (link := tmp_path / "bundle").symlink_to(mnist_bundle)
    explainer = cfx.load(link, device="cpu", threads=2)
    expected = explainer.explain(digits[3], 8)
    link.unlink()
    assert same_answer(pickle.loads(pickle.dumps(explainer)).explain(digits[3], 8), expected)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_used_explainer_works_in_a_worker(mnist_bundle, digits, start):
    explainer, images = cfx.load(mnist_bundle, device="cpu", threads=2), digits.repeat(9, 0)
    expected = explainer.explain_batch(images, 8)  # Large enough to start the thread pools.
    context = multiprocessing.get_context(start)
    if start == "spawn":
        with context.Pool(1) as pool:
            results = pool.apply_async(explainer.explain_batch, (images, 8)).get(60)
    else:
        queue = context.Queue()  # The child inherits the explainer, with no pickle.
        context.Process(target=lambda: queue.put(explainer.explain_batch(images, 8))).start()
        results = queue.get(timeout=60)
    assert [*map(same_answer, results, expected)] == [True] * 90


def test_the_cuda_driver_refuses_a_fork(mnist_bundle, digits, monkeypatch):
    explainer = open_with("bound", mnist_bundle)
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(cfx.Error, match="does not survive a fork"):
        explainer.predict(digits)


def test_after_warm_up_no_batch_opens_a_session_or_binds_a_buffer(mnist_bundle, digits, spy):
    explainer = open_with("bound", mnist_bundle)
    calls = spy(bound, "open_session")
    spy(ort.IOBinding, "bind_input")
    spy(ort.IOBinding, "bind_output")
    explainer.warm_up(64)
    assert calls["open_session"] == 6 * len([1, 4, 16, 64])
    calls.clear()
    for rows in (*range(1, 19), 63, 64):
        explainer.explain_batch(digits.repeat(7, 0)[:rows], 8, confidence=0.05)
        explainer.predict(255 - digits.repeat(7, 0)[:rows])
    assert not calls


def test_a_batch_past_the_largest_bucket_goes_in_chunks(mnist_bundle, digits, monkeypatch, spy):
    monkeypatch.setattr(bound, "BUCKETS", (1, 4))
    calls, explainer = spy(bound, "open_session"), open_with("bound", mnist_bundle)
    assert explainer.predict(digits[:9]).argmax(1).tolist() == list(range(9))
    assert calls["open_session"] == 2


def test_running_each_graph_three_times_as_a_capture_does_changes_nothing(
    mnist_bundle, digits, monkeypatch
):
    expected = cfx.load(mnist_bundle, "cpu").explain_batch(digits, 8, step_rule="adam")
    once = ort.InferenceSession.run_with_iobinding
    monkeypatch.setattr(
        ort.InferenceSession, "run_with_iobinding", lambda *given: [once(*given) for _ in range(3)]
    )
    results = open_with("bound", mnist_bundle).explain_batch(digits, 8, step_rule="adam")
    assert all(map(same_answer, results, expected))


def test_a_request_is_one_upload_a_read_for_each_k_steps_and_one_download(
    mnist_bundle, digits, spy
):
    explainer = open_with("bound", mnist_bundle)
    explainer.warm_up(step_rule="adam")
    calls = spy(Block, "upload")
    spy(Block, "download")
    steps = explainer.explain(digits[3], 8, step_rule="adam").steps
    assert steps > 16
    assert calls == {"upload": 1, "download": (steps // 16 + 1) + 1}


def test_the_opening_graph_hands_over_at_any_step_limit(mnist_bundle, digits):
    random = np.random.default_rng(0)
    ours, theirs = (open_with(driver, mnist_bundle) for driver in ("bound", "loop"))
    for max_steps, radius in itertools.product(range(9), (0.3, 2.0)):
        images, targets = digits[random.integers(10, size=3)], random.integers(10, size=3)
        ask = methodcaller("explain_batch", images, targets, max_steps=max_steps, radius=radius)
        assert [*map(same_answer, ask(ours), ask(theirs))] == [True] * 3
    assert ours.explain(digits[3], 8, time_limit=0).steps == 0


def test_features_of_another_float_type_are_converted_and_not_copied_as_bytes(tiny):
    explainer, features = open_with("bound", tiny.concepts), np.linspace(0, 2, 24).reshape(2, 12)
    features = features.astype(np.float16)
    expected = explainer.explain_features(features.astype(np.float32))
    for other in (features, features.astype(">f8"), np.asfortranarray(features)):
        assert all(map(same_answer, explainer.explain_features(other), expected))


def test_one_thread_owns_every_session(mnist_bundle, digits, spy):
    explainers = [open_with("bound", mnist_bundle) for _ in range(2)]
    spy(bound, "open_session")
    spy(ort.InferenceSession, "run_with_iobinding")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: explainers[n % 2].explain(digits[n % 10]), range(30)))
    assert len(spy.threads) == 1


def all_at_once(calls):
    """Hold the device thread until every call waits for it, in this order."""
    thread, gate = device_thread(), threading.Barrier(2)
    thread.post((gate.wait(), gate.wait()) for _ in range(1))
    with ThreadPoolExecutor(len(calls)) as pool:
        gate.wait()
        answers = []
        for call in calls:
            queued = thread._jobs.qsize()
            answers.append(pool.submit(call))
            wait_until(lambda queued=queued: thread._jobs.qsize() > queued)
        gate.wait()
    return [answer.result() for answer in answers]


def test_a_quick_search_overtakes_a_slow_one_in_the_same_buffers(mnist_bundle, digits, monkeypatch):
    explainer, search, ended = open_with("bound", mnist_bundle), SearchPipeline.__call__, []

    def recorded(pipeline, inputs, *rest):
        outputs = yield from search(pipeline, inputs, *rest)
        ended.append((inputs["pixels"][0, ..., 0] == digits).all((1, 2)).argmax())
        return outputs

    monkeypatch.setattr(SearchPipeline, "__call__", recorded)
    slow = partial(explainer.explain, digits[3], 8, step_rule="sgd", learning_rate=1e-6)
    quick = partial(explainer.explain, digits[4], 9, step_rule="sgd", max_steps=40)
    all_at_once([partial(slow, max_steps=400), quick])
    assert ended == [4, 3]


@pytest.mark.parametrize("seed", range(3))
def test_searches_that_take_turns_give_the_answers_that_they_give_alone(
    mnist_bundle, digits, spy, seed
):
    explainer, random, calls = open_with("bound", mnist_bundle), np.random.default_rng(seed), []
    for _ in range(4):
        for options in ({"step_rule": "adam"}, {"radius": 0.1}):
            rows = random.integers(10, size=(2, random.integers(2, 5)))
            options["max_steps"] = int(random.integers(20, 90))
            calls.append(partial(explainer.explain_batch, digits[rows[0]], rows[1], **options))
    alone, moves = [call() for call in calls], spy(Block, "restore")
    for batch, expected in zip(all_at_once(calls), alone, strict=True):
        assert [r.to_dict() for r in batch] == [r.to_dict() for r in expected]
    assert moves["restore"] > 4


def test_the_device_and_each_graph_are_logged_at_debug(mnist_bundle, digits, caplog):
    with caplog.at_level(logging.DEBUG, "cfx_runtime"):
        cfx.load(mnist_bundle, "cpu", threads=1).predict(digits)
    assert "device='cpu' chose cpu, with 1 threads" in caplog.messages
    assert "opened predict.onnx on cpu, for any number of rows" in caplog.messages


def test_methods_share_the_session_of_f_bottom(tiny, monkeypatch):
    explainer, opened, real = open_with("bound", tiny.concepts), Counter(), bound.open_session
    monkeypatch.setattr(bound, "open_session", lambda *a: opened.update([a[1]]) or real(*a))
    for method in explainer.methods:
        explainer.warm_up(method=method)
    assert opened["embed.onnx"] == 1


@pytest.mark.parametrize(
    ("half", "whole"), [("half_clarity", "clarity"), ("half_concepts", "concepts")]
)
def test_half_precision_is_stored_and_gives_close_probabilities(tiny, half, whole):
    images, _ = shape_cases(12)
    bundles = getattr(tiny, half), getattr(tiny, whole)
    ours, theirs = (cfx.load(bundle).predict(images) for bundle in bundles)
    assert 0 < np.abs(ours - theirs).max() < 0.02
    assert read_bundle(bundles[0]).manifest.precision == "float16"


@pytest.mark.parametrize("name", ["half_clarity", "half_concepts", "concepts"])
def test_a_bundle_without_a_precision_keeps_its_tensor_cores(tiny, tmp_path, name):
    def as_format_3(fields):
        del fields["precision"], fields["float16_graphs"]

    stated = read_bundle(getattr(tiny, name)).manifest
    old = read_bundle(edited_bundle(getattr(tiny, name), tmp_path / "old", as_format_3)).manifest
    expected = {"half_clarity": old.graphs("unrolled"), "half_concepts": {"embed.onnx"}}
    assert (old.precision, {*old.float16_graphs}) == (stated.precision, expected.get(name, set()))
