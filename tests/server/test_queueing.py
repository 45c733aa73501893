"""Batches, deadlines and overload. A gate holds searches, so that no test depends on speed."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import uvicorn

from cfx_runtime.errors import DeviceLostError, OutOfMemoryError
from cfx_runtime.server import admission, batching, running
from cfx_runtime.server.models import open_models
from cfx_runtime.server.routes import create_app
from cfx_runtime.server.service import Service
from tests.server.servers import (
    INFER,
    PATIENCE,
    Server,
    json_request,
    outputs,
    read_answer,
    wait_until,
)


class GatedServer(Server):
    """Records each batch as (size, options). Those that `held` picks wait for `gate`."""

    def __init__(self, bundle, stack, timeout=PATIENCE, queue=256):
        (model,) = open_models([bundle], "cpu", 1)
        self.search, model.explainer.explain_batch = model.explainer.explain_batch, self._gated
        self.batches, self.held, self.gate = [], lambda options: True, threading.Event()
        self.service = Service([model], timeout, queue)
        self.service.ready = True
        listener = running.listen("127.0.0.1", 0)
        super().__init__(listener.getsockname()[1])
        server = uvicorn.Server(uvicorn.Config(create_app(self.service, None), log_config=None))
        self._threads = stack.enter_context(ThreadPoolExecutor(32))
        self._threads.submit(server.run, [listener])
        stack.callback(setattr, server, "should_exit", True)
        stack.callback(self.gate.set)

    def _gated(self, images, targets, **options):
        self.batches.append((len(images), options))
        if self.held(options):
            self.gate.wait()
        return self.search(images, targets, **options)

    def ask(self, *arguments, **parameters):
        """Returns a future, once the server holds the request."""
        before = self.metric("cfx_requests_in_flight")
        answer = self._threads.submit(self.call, INFER, json_request(*arguments, **parameters))
        wait_until(lambda: answer.done() or self.metric("cfx_requests_in_flight") > before)
        return answer

    @property
    def sizes(self):
        return [size for size, _ in self.batches]


@pytest.fixture
def start(mnist_bundle):
    with ExitStack() as stack:
        yield lambda **settings: GatedServer(mnist_bundle, stack, **settings)


def column(answer, name):
    status, fields = answer.result()
    assert status == 200, fields
    return outputs(fields)[name]


def test_waiting_requests_share_a_batch_and_each_gets_its_own_answer(start, library, digits):
    server = start()
    answers = [server.ask(digits[[n]], [(n + 3) % 10], time_limit=100 + n) for n in range(10)]
    partly_bad = server.ask(digits[:2], [77, 5])
    server.gate.set()
    for n, answer in enumerate(answers):
        expected = library["mnist"].explain(digits[n], (n + 3) % 10).image
        assert np.abs(np.array(column(answer, "image")) - expected.ravel()).max() <= 1
    assert column(partly_bad, "status") == ["invalid_input", "found"]
    assert server.sizes == [1, 10]


def test_slow_options_hold_up_neither_the_defaults_nor_the_probes(start, digits):
    server = start()
    server.held = lambda options: "max_steps" in options
    slow = [server.ask(digits[:1], max_steps=100_000 - n) for n in range(6)]
    assert server.call("/v2/health/ready")[0] == 200
    assert server.call(INFER, json_request(digits))[0] == 200
    assert not any(answer.done() for answer in slow)
    server.gate.set()
    assert [column(answer, "status") for answer in slow] == [["found"]] * 6


def test_a_time_limit_runs_while_a_request_waits(start, digits):
    server = start()
    server.ask(digits[:1])
    patient = server.ask(digits[:1], time_limit=100)
    assert server.call(INFER, json_request(digits[:1], time_limit=0.25))[0] == 504
    server.gate.set()
    assert column(patient, "status") == ["found"]
    assert server.sizes == [1, 1]
    assert server.batches[1][1]["time_limit"] <= 100 - 0.2


def test_a_search_out_of_time_gives_its_best_attempt(start, digits):
    server = start()
    server.gate.set()
    assert column(server.ask(digits[:1], time_limit=0), "status") == ["time_limit"]


def test_one_callers_deadline_does_not_cut_anothers_search_short(start, digits, monkeypatch):
    server = start()
    server.ask(digits[:1])
    hurried, patient = server.ask(digits[:1], time_limit=50), server.ask(digits[:1])
    monkeypatch.setattr(batching, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 51))
    server.gate.set()
    assert column(hurried, "status") == ["time_limit"]
    assert column(patient, "status") == ["found"]
    assert server.sizes == [1, 2, 1]


def test_a_failure_of_the_device_reaches_only_the_request_that_causes_it(start, digits):
    server = start()
    search = server.search

    def small_device(images, targets, **options):
        if len(images) > 2:
            raise OutOfMemoryError("cpu is out of memory")
        return search(images, targets, **options)

    server.search = small_device
    answers = [server.ask(digits[:count]) for count in (1, 2, 3, 1)]
    server.gate.set()
    assert [answer.result()[0] for answer in answers] == [200, 200, 503, 200]
    assert server.call("/v2/health/ready")[0] == 200


def test_a_lost_device_fails_both_probes_so_that_the_server_is_replaced(start, digits):
    server = start()
    server.search = mock.Mock(side_effect=DeviceLostError("cuda is lost"))
    server.gate.set()
    for _ in range(2):
        assert server.call(INFER, json_request(digits[:1])) == (503, {"error": "cuda is lost"})
    assert server.search.call_count == 1
    assert server.call("/v2/health/ready") == (503, {"ready": False})
    assert server.call("/v2/health/live") == (503, {"live": False})


def test_a_full_queue_refuses_without_reading_the_body_and_recovers(start, digits):
    server = start(queue=3)
    accepted = [server.ask(digits[:1]) for _ in range(3)]
    status, answer = read_answer(server.begin(INFER, 1000))
    assert (status, "the queue is full" in answer["error"]) == (503, True)
    assert server.call("/v2/health/live")[0] == 200
    server.gate.set()
    assert [answer.result()[0] for answer in accepted] == [200] * 3
    assert server.call(INFER, json_request(digits))[0] == 200


def test_the_queue_is_bounded_in_bytes_too(start, digits, monkeypatch):
    monkeypatch.setattr(admission, "MAX_HELD_BYTES", 60_000)
    server = start()
    first = server.ask(digits)
    wait_until(lambda: server.batches)
    assert server.call(INFER, json_request(digits))[0] == 503
    server.gate.set()
    assert first.result()[0] == server.call(INFER, json_request(digits))[0] == 200


def test_a_body_that_never_ends_gives_up_its_place(start):
    server = start(timeout=0.1)
    assert read_answer(server.begin(INFER, 1000))[0] == 408
    server.begin(INFER, 1000).close()
    wait_until(lambda: server.metric("cfx_requests_total") == 2)
    assert server.metric("cfx_requests_in_flight") == 0


def test_before_warm_up_it_is_live_but_not_ready(start, digits):
    server = start()
    server.service.ready = False
    assert server.call("/v2/health/live")[0] == 200
    assert server.call("/v2/health/ready")[0] == server.call("/v2/models/mnist/ready")[0] == 503
    assert server.call(INFER, json_request(digits))[0] == 503
