import statistics
import time
from collections import defaultdict

import pytest
import torch

from cfx_runtime.drivers.devices import usable_cores

RATIOS = []


@pytest.fixture(autouse=True)
def same_threads():
    torch.set_num_threads(usable_cores())


@pytest.fixture
def race(benchmark):
    """Time contenders in turn, so that a busy moment slows them all. Returns median seconds.

    Each contender is a function of a case number. A round runs each on the same `burst` cases.
    """

    def run(contenders, rounds, burst=1):
        seconds, cases = defaultdict(list), iter(range(0, rounds * burst, burst))

        def one_round():
            first = next(cases)
            for name, contender in contenders.items():
                time.sleep(0.02)  # Lets the last contender's threads stop spinning.
                contender(first)
                for case in range(first, first + burst):
                    started = time.perf_counter()
                    contender(case)
                    seconds[name].append(time.perf_counter() - started)

        benchmark.pedantic(one_round, rounds=rounds)
        medians = {name: statistics.median(values) for name, values in seconds.items()}
        benchmark.extra_info["median_seconds"] = medians
        return medians

    return run


@pytest.fixture
def report(benchmark):
    """Record a ratio beside its target. Timings inform; they never fail a run."""

    def record(medians, slower, faster, target=""):
        ratio = medians[slower] / medians[faster]
        benchmark.extra_info[f"{slower} / {faster}"] = ratio
        times = f"{medians[slower] * 1e3:.3f} ms / {medians[faster] * 1e3:.3f} ms"
        RATIOS.append(f"{slower} / {faster} = {times} = {ratio:.2f}  {target}")

    return record


def pytest_terminal_summary(terminalreporter):
    if RATIOS:
        terminalreporter.section("ratios of medians")
        terminalreporter.write_line("\n".join(RATIOS))
