"""64 clients: against one client, against a release's server, and with clients that strain it."""

import time
from collections import Counter
from contextlib import ExitStack

import numpy as np
import psutil

import cfx_runtime as cfx
from tests.release import ROOT, check_out
from tests.server.load import Load
from tests.server.nuisances import Nuisances
from tests.server.servers import serving, wait_until

# The two loads take turns, so that a busy moment slows both.
ROUNDS, SECONDS_ALONE, SECONDS_CROWDED = 3, 3, 20
SECONDS_EACH_WAY = 8
LEANEST_RELEASE, TURNS, SECONDS_A_TURN = "d2621e1", 30, 1


def test_64_clients_for_a_minute(benchmark, report, capsys, mnist_bundle, test_digits):
    outcomes, seconds, resident = {1: Counter(), 64: Counter()}, Counter(), []
    with serving(mnist_bundle) as server:
        load = Load(server, cfx.load(mnist_bundle, device="cpu"), test_digits[0])
        process = psutil.Process(server.process.pid)
        at_ready = process.memory_info().rss

        def run(clients, duration):
            started = time.perf_counter()

            def go_on(so_far):
                if so_far.total() % 500 == 0:
                    resident.append(process.memory_info().rss)
                return time.perf_counter() - started < duration

            outcomes[clients] += load.run(clients, go_on, malformed=clients > 1)
            seconds[clients] += time.perf_counter() - started

        benchmark.pedantic(lambda: (run(1, SECONDS_ALONE), run(64, SECONDS_CROWDED)), rounds=ROUNDS)
        assert server.metric("cfx_requests_total", code="500") == 0

    assert set(outcomes[1]) == {"right"}
    assert set(outcomes[64]) == {"right", "refused"}
    each = {clients: seconds[clients] / outcomes[clients]["right"] for clients in outcomes}
    times = {"an answer, 1 client": each[1], "an answer, 64 clients": each[64]}
    report(times, *times, "(target: at least 2)")
    benchmark.extra_info["peak memory / memory when ready"] = growth = max(resident) / at_ready
    with capsys.disabled():
        print(f"\nanswers a second: {1 / each[1]:.0f} with 1 client, {1 / each[64]:.0f} with 64")
        print(f"64 clients: {dict(outcomes[64])}")
        sizes = f"{max(resident) / 1e6:.1f} MB / {at_ready / 1e6:.1f} MB"
        print(f"peak memory / memory when ready = {sizes} = {growth:.3f}  (target: at most 1.1)")


def test_64_clients_against_the_leanest_release(benchmark, report, capsys, test_digits, tmp_path):
    """Each serves the bundle that it ships."""
    checkouts = {LEANEST_RELEASE: check_out(tmp_path, LEANEST_RELEASE), "now": ROOT}
    loads, at_ready, answers, seconds = {}, {}, Counter(), Counter()
    processes, cpu = {}, Counter()

    def one_turn_each():
        for name, load in loads.items():
            cpu[name] -= sum(processes[name].cpu_times()[:2])
            end = (started := time.perf_counter()) + SECONDS_A_TURN
            outcomes = load.run(64, lambda _, end=end: time.perf_counter() < end, False)
            seconds[name] += time.perf_counter() - started
            cpu[name] += sum(processes[name].cpu_times()[:2])
            assert set(outcomes) == {"right"}
            answers[name] += outcomes["right"]

    with ExitStack() as stack:
        for name, checkout in checkouts.items():
            bundle = checkout / "artifacts" / "mnist"
            server = stack.enter_context(serving(bundle, checkout=checkout))
            processes[name] = psutil.Process(server.process.pid)
            at_ready[name] = round(processes[name].memory_info().rss / 1e6)
            loads[name] = Load(server, cfx.load(bundle, device="cpu"), test_digits[0])
        benchmark.pedantic(one_turn_each, rounds=TURNS)

    each = {f"an answer, {name}": seconds[name] / answers[name] for name in loads}
    report(each, *each, "(target: at least 0.95)")
    each = {f"the server's CPU time, {name}": cpu[name] / answers[name] for name in loads}
    report(each, *each)
    benchmark.extra_info["MB when ready"] = at_ready
    with capsys.disabled():
        print(f"\nMB when ready: {at_ready}  (target: at most 170)")


def test_others_deadlines_hang_ups_and_uploads_cost_little(
    benchmark, report, capsys, mnist_bundle, test_digits
):
    seconds = {"p99, disturbed": [], "p99, undisturbed": []}
    with serving(mnist_bundle) as server:
        load = Load(server, cfx.load(mnist_bundle, device="cpu"), test_digits[0])
        nuisances, process = Nuisances(server, test_digits[0]), psutil.Process(server.process.pid)

        def run(times, beside):
            end = time.perf_counter() + SECONDS_EACH_WAY
            outcomes = load.run(64, lambda _: time.perf_counter() < end, False, beside)
            assert set(outcomes) == {"right"}
            times += load.seconds
            wait_until(lambda: process.cpu_percent(0.3) < 5)  # The last upload is still decoded.

        benchmark.pedantic(lambda: [*map(run, seconds.values(), (nuisances, None))], rounds=ROUNDS)

    assert nuisances.outcomes.keys() >= {"short deadline: 200", "hung up", "large upload: 200"}
    p99 = {name: np.quantile(times, 0.99) for name, times in seconds.items()}
    report(p99, *p99, "(target: at most 3)")
    with capsys.disabled():
        print(f"\nrequests, disturbed and not: {[*map(len, seconds.values())]}")
        print(f"beside them: {dict(nuisances.outcomes)}")
