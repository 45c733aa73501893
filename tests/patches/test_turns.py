"""Deadlines and fairness, on a clock that only the graphs move, so that no test is timed."""

import time

import numpy as np
import pytest

from cfx_runtime.drivers import loop
from cfx_runtime.explainer import engine_of
from tests.explainers import DRIVERS, open_with
from tests.flawed_parts import spotted

IMAGES, LABELS = spotted(30, seed=5)
FLAWED = IMAGES[LABELS == 1]


class Clock:
    """A prediction takes a second for each picture, and one with its evidence takes two."""

    def __init__(self, explainer, monkeypatch):
        self.now, self.calls, driver = time.monotonic(), [], engine_of(explainer).driver
        forward_all = driver.forward_all

        def slowly(graphs, inputs, outputs):
            self.calls.append(len(inputs["pixels"]))
            self.now += (1 if driver.prefers_batches else self.calls[-1]) * (1 + ("goal" in inputs))
            return forward_all(graphs, inputs, outputs)

        monkeypatch.setattr(driver, "forward_all", slowly)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        explainer.warm_up(len(FLAWED))

    def timed(self, call, *arguments, **options):
        started, self.calls = self.now, []
        return call(*arguments, **options), self.now - started


@pytest.mark.parametrize("driver", DRIVERS)
def test_only_the_first_prediction_may_pass_a_time_limit(tiny, monkeypatch, driver):
    explainer = open_with(driver, tiny.patches)
    clock, statuses = Clock(explainer, monkeypatch), set()
    for limit in np.arange(0.25, 12, 0.5):
        for target in ("dark", None):
            result, seconds = clock.timed(explainer.explain, FLAWED[0], target, time_limit=limit)
            assert seconds <= max(1, limit)
            assert result.status == "found" or seconds > limit - 2  # It does not end early.
            statuses.add(result.status)
    assert statuses == {"time_limit", "found"}


def test_the_rows_of_a_batch_take_their_steps_in_turn(tiny, monkeypatch):
    explainer = open_with("loop", tiny.patches)
    engine_of(explainer).driver.max_rows = 2
    clock, limit = Clock(explainer, monkeypatch), 4 * len(FLAWED) + 0.5
    results, seconds = clock.timed(explainer.explain_batch, FLAWED, "dark", time_limit=limit)
    assert seconds <= limit
    assert [result.steps for result in results] == [1] * len(FLAWED)


def test_a_batch_keeps_time_for_the_first_prediction_of_every_row(tiny, monkeypatch):
    explainer = open_with("loop", tiny.patches)
    clock, limit = Clock(explainer, monkeypatch), 1.5 * len(FLAWED)
    results, seconds = clock.timed(explainer.explain_batch, FLAWED, "dark", time_limit=limit)
    assert seconds <= limit
    assert {result.source for result in results} == {"bright"}


def test_cudas_driver_gets_the_pictures_of_a_step_in_one_call(tiny, monkeypatch):
    explainer = open_with("bound", tiny.patches)
    clock = Clock(explainer, monkeypatch)
    clock.timed(explainer.explain_batch, FLAWED, "pass")
    assert clock.calls[:2] == [len(FLAWED)] * 2


def test_a_search_in_the_graphs_begins_no_step_that_would_not_fit(
    mnist_bundle, digits, monkeypatch
):
    explainer, run, now = open_with("loop", mnist_bundle), loop._Stage.__call__, [time.monotonic()]

    def slowly(stage, tensors):
        now[0] += 0.1
        return run(stage, tensors)

    monkeypatch.setattr(loop._Stage, "__call__", slowly)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    engine_of(explainer).driver.max_rows = 2
    endless = {"step_rule": "sgd", "learning_rate": 1e-9, "max_steps": 10_000}
    explainer.explain_batch(digits[:4], time_limit=2, **endless)
    for limit in (0.45, 0.72, 1.33):
        started = now[0]
        results = explainer.explain_batch(digits[:4], time_limit=limit, **endless)
        assert limit - 0.2 < now[0] - started <= limit
        assert {result.status for result in results} == {"time_limit"}
