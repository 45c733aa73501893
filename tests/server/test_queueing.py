"""Batches, deadlines and overload. A gate holds searches, so that no test depends on speed."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
import uvicorn

from cfx_runtime.drivers.deadlines import until
from cfx_runtime.errors import DeviceLostError, OutOfMemoryError
from cfx_runtime.explainer import engine_of
from cfx_runtime.server import admission, batching, lifecycle
from cfx_runtime.server.questions import Question
from cfx_runtime.server.routes import create_app
from cfx_runtime.server.served_models import open_models
from cfx_runtime.server.service import Service
from tests.explainers import DRIVERS, open_with, same_answers
from tests.server.servers import (
    ENDLESS,
    INFER,
    PATIENCE,
    Server,
    blank_png,
    encoded,
    json_request,
    outputs,
    read_answer,
    wait_until,
)


class GatedServer(Server):
    """Records each batch as (size, options). Those that `held` picks wait for `gate`."""

    def __init__(self, bundle, stack, timeout=PATIENCE, queue=256):
        (model,) = open_models([bundle], "cpu", 1)
        self.search, model.search, self.results = model.search, self._gated, []
        self.batches, self.held, self.gate = [], lambda options: True, threading.Event()
        self.service = Service([model], timeout, queue)
        self.service.ready = True
        listener = lifecycle.listen("127.0.0.1", 0)
        super().__init__(listener.getsockname()[1])
        server = uvicorn.Server(uvicorn.Config(create_app(self.service, None), log_config=None))
        self._threads = stack.enter_context(ThreadPoolExecutor(32))
        self._threads.submit(server.run, [listener])
        stack.callback(setattr, server, "should_exit", True)
        stack.callback(self.gate.set)

    def _gated(self, question, rows, deadlines, early):
        self.batches.append((len(rows), question.request.stated))
        if self.held(question.request.stated):
            self.gate.wait()
        self.results += (results := self.search(question, rows, deadlines, early))
        return results

    def ask(self, *arguments, **parameters):
        """Returns a future, once the server holds the request."""
        before = self.metric("cfx_requests_in_flight")
        answer = self._threads.submit(self.call, INFER, json_request(*arguments, **parameters))
        wait_until(lambda: answer.done() or self.metric("cfx_requests_in_flight") > before)
        return answer

    def ask_and_leave(self, *arguments, **parameters):
        """Returns a function that hangs up, and waits until the server has noticed."""
        before, connection = self.metric("cfx_requests_in_flight"), self.connect()
        connection.request("POST", INFER, json.dumps(json_request(*arguments, **parameters)))
        wait_until(lambda: self.metric("cfx_requests_in_flight") > before)

        def hang_up():
            gone = self.metric("cfx_requests_total", code="499")
            connection.close()
            wait_until(lambda: self.metric("cfx_requests_total", code="499") > gone)

        return hang_up

    @property
    def sizes(self):
        return [size for size, _ in self.batches]


@pytest.fixture
def start(mnist_bundle, monkeypatch):
    monkeypatch.setattr(batching, "_SLOW_SECONDS", PATIENCE)  # A held batch keeps its lane.
    with ExitStack() as stack:
        yield lambda bundle=mnist_bundle, **settings: GatedServer(bundle, stack, **settings)


def column(answer, name):
    status, fields = answer.result()
    assert status == 200, fields
    return outputs(fields)[name]


def test_waiting_requests_share_a_batch_and_each_gets_its_own_answer(start, library, digits):
    server = start()
    answers = [server.ask(digits[[n]], [(n + 3) % 10]) for n in range(10)]
    partly_bad = server.ask(digits[:2], [77, 5])
    server.gate.set()
    for n, answer in enumerate(answers):
        expected = library["mnist"].explain(digits[n], (n + 3) % 10).image
        assert np.abs(np.array(column(answer, "image")) - expected.ravel()).max() <= 1
    assert column(partly_bad, "status") == ["invalid_input", "found"]
    assert server.sizes == [1, 10]


def test_slow_options_hold_up_neither_the_defaults_nor_the_probes(start, digits):
    server = start()
    server.held = lambda options: options["max_steps"] > 90_000
    slow = [server.ask(digits[:1], max_steps=100_000 - n) for n in range(6)]
    assert server.call("/v2/health/ready")[0] == 200
    assert server.call(INFER, json_request(digits))[0] == 200
    assert not any(answer.done() for answer in slow)
    server.gate.set()
    assert [column(answer, "status") for answer in slow] == [["found"]] * 6


def test_a_time_limit_runs_while_a_request_waits(start, digits):
    server = start()
    server.ask(digits[:1], time_limit=100)
    patient = server.ask(digits[:1], time_limit=100)
    assert server.call(INFER, json_request(digits[:1], time_limit=0.25))[0] == 504
    server.gate.set()
    assert column(patient, "status") == ["found"]
    assert server.sizes == [1, 1]


def test_a_search_out_of_time_gives_its_best_attempt(start, digits):
    server = start()
    server.gate.set()
    assert column(server.ask(digits[:1], time_limit=0), "status") == ["time_limit"]


def test_short_deadlines_neither_stop_nor_restart_another_search(start, digits):
    server, slow = start(), ENDLESS | {"max_steps": 300}
    server.ask(digits[:1], time_limit=100, **slow)
    others = [server.ask(digits[:2], time_limit=100, **slow), server.ask(digits[:3], **slow)]
    server.gate.set()
    while not all(answer.done() for answer in others):
        server.call(INFER, json_request(digits[:1], time_limit=0.005, **slow))
    assert [column(answer, "steps") for answer in others] == [[300] * 2, [300] * 3]
    assert sorted(size for size in server.sizes if size > 1) == [2, 3]


def test_only_near_deadlines_share_a_batch(start, digits):
    server = start()
    limits = (100, 100, 50, 101, 50.5)
    answers = [server.ask(digits[:1], time_limit=limit) for limit in limits]
    server.gate.set()
    assert (*(json.loads(column(x, "options")[0])["time_limit"] for x in answers),) == limits
    assert server.sizes == [1, 2, 2]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_row_out_of_time_ends_alone(mnist_bundle, digits, driver):
    explainer = open_with(driver, mnist_bundle)
    request, _ = explainer._request(ENDLESS)
    rows = [request.row | {"pixels": digit[None, ..., None]} for digit in digits[:2]]
    rows[1] |= explainer._request({"step_rule": "sgd"})[0].row
    inputs = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    deadlines = time.monotonic() + np.array([0, 99])
    late, other = engine_of(explainer).search(request, inputs, [5, 7], until(deadlines))
    assert late.status == "time_limit"
    assert late.steps < ENDLESS["max_steps"]
    assert same_answers([other], [explainer.explain(digits[1], 7, step_rule="sgd")]).all()


def test_a_search_ends_when_its_client_hangs_up(start, digits):
    server = start()
    server.gate.set()
    hang_up = server.ask_and_leave(digits[:1], **ENDLESS)
    wait_until(lambda: server.batches)
    hang_up()
    wait_until(lambda: server.results)
    assert server.results[0].steps < ENDLESS["max_steps"]
    assert server.metric("cfx_requests_in_flight") == 0


def test_a_hang_up_takes_only_its_own_rows_from_a_queue_or_a_batch(start, digits):
    server, second = start(), threading.Event()
    server.ask(digits[:1])
    server.ask_and_leave(digits[:5])()
    hang_up, stays = server.ask_and_leave(digits[:2]), server.ask(digits[:1])
    server.held = lambda options: not second.wait(PATIENCE)
    server.gate.set()
    wait_until(lambda: len(server.batches) == 2)
    hang_up()
    second.set()
    assert column(stays, "status") == ["found"]
    assert server.sizes == [1, 3]
    wait_until(lambda: len(server.results) == 4)
    assert [r.status for r in server.results] == ["found", "time_limit", "time_limit", "found"]


def test_a_slow_batch_lets_the_next_one_of_its_options_start(start, digits, monkeypatch):
    monkeypatch.setattr(batching, "_SLOW_SECONDS", 0.01)
    server = start()
    server.held = lambda options: len(server.batches) == 1
    slow = server.ask(digits[:1])
    assert column(server.ask(digits[:2]), "status") == ["found"] * 2
    assert not slow.done()


def test_a_request_that_is_larger_than_a_batch_takes_turns_with_others(start, library, digits):
    server = start()
    server.service.models["mnist"].batch_size = 4
    large, small = server.ask(digits), server.ask(digits[:1])
    server.gate.set()
    assert column(small, "status") == ["found"]
    expected = library["mnist"].explain_batch(digits)
    assert column(large, "target") == [result.target for result in expected]
    assert server.sizes == [4, 1, 4, 2]


def test_a_request_is_answered_before_the_slow_rows_of_its_batch(start, digits):
    server = start()
    own_class = server.ask(digits[[3]], [3], **ENDLESS)  # It holds the lane, and takes no step.
    hang_up = server.ask_and_leave(digits[:1], [5], **ENDLESS)
    quick = server.ask(digits[[4]], [4], **ENDLESS)
    server.gate.set()
    assert column(own_class, "status") == column(quick, "status") == ["already_target"]
    assert (server.sizes, len(server.results)) == ([1, 2], 1)
    hang_up()


def test_slow_searches_make_room_for_other_options(start, digits, monkeypatch):
    monkeypatch.setattr(batching, "_SLOW_SECONDS", 0.01)
    server = start()
    server.held = lambda options: options["max_steps"] > 90_000
    for n in range(3):
        server.ask(digits[:1], max_steps=100_000 - n)
    assert column(server.ask(digits[:1], confidence=0.9), "status") == ["found"]


@pytest.mark.parametrize("size", [(8000, 8000), (3000, 2000), (1, 9000)])
def test_a_small_upload_does_not_wait_for_large_ones(start, digits, monkeypatch, bundles, size):
    server, rows, large = start(bundles["framed"]), Question.rows, blank_png(*size)[:100]
    server.held, begun = lambda options: False, []

    def slow_rows(question, is_over):
        if question.images == [large]:
            begun.append(is_over)
            server.gate.wait()
        return rows(question, is_over)

    monkeypatch.setattr(Question, "rows", slow_rows)
    uploads = [server.connect() for _ in range(12)]
    for connection in uploads:
        connection.request("POST", "/explain/framed", large)
    wait_until(lambda: begun and server.metric("cfx_requests_in_flight") == len(uploads))
    assert server.call("/explain/framed?originals=true", encoded(digits[3]))[0] == 200
    for connection in uploads:
        connection.close()
    wait_until(lambda: not server.metric("cfx_requests_in_flight"))
    assert len(begun) < len(uploads)
    assert all(is_over() for is_over in begun)


def test_a_failure_of_the_device_reaches_only_the_request_that_causes_it(start, digits):
    server = start()
    search = server.search

    def small_device(question, rows, *more):
        if len(rows) > 2:
            raise OutOfMemoryError("cpu is out of memory")
        return search(question, rows, *more)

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
    monkeypatch.setattr(admission, "MAX_HELD_BYTES", 70_000)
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
