"""Time one setup, in a process of its own, so that loading and memory are its alone."""

import itertools
import multiprocessing
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cfx_runtime.answers.status import Status
from cfx_runtime.bench.machine import peak_memory_mb
from cfx_runtime.bench.workloads import Setup, Workload
from cfx_runtime.bundle.reading import read_bundle
from cfx_runtime.drivers.devices import open_driver
from cfx_runtime.errors import DeviceError
from cfx_runtime.explainer import Explainer
from cfx_runtime.search.engine import Engine
from cfx_runtime.search.options import resolve_options
from cfx_runtime.timing import timed

PARTS = ("preprocess", "encode", "search", "decode")
_FEWEST_CALLS = 3
# A p95 needs this many calls, and timing may run on this many times as long to make them.
_CALLS_FOR_A_TAIL, _MOST_OVERTIME = 20, 5
# Of the time, for the parts of a call, and again for the predictions that it is compared with.
_SHARE_OF_TIME = 0.2
# A call is late once it has taken this many times its limit.
_LATE = 1.05


@dataclass(frozen=True)
class Measurement:
    """Times are of one call. A percentile is `None` where there were too few calls to tell it.

    `predict_ms` is the median for `predict` on the same batches, and `in_predictions` has each
    latency as a multiple of that. `late` is the share of calls that passed a time limit.
    """

    setup: Setup
    load_ms: float
    first_call_ms: float
    calls: int
    p50_ms: float
    p95_ms: float | None
    p99_ms: float | None
    slowest_ms: float
    predict_ms: float
    in_predictions: dict[str, float | None]
    images_per_second: float
    found: float
    late: float | None
    median_steps: float
    peak_memory_mb: float | None
    parts_ms: dict[str, float]


def measure(path: Path, setup: Setup, workload: Workload, seconds: float) -> Measurement:
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_measure_here, path, setup, workload, seconds).result()
    except BrokenProcessPool as error:
        raise DeviceError(
            f"the process timing batch {setup.batch} died; is memory short?"
        ) from error


def _measure_here(path: Path, setup: Setup, workload: Workload, seconds: float) -> Measurement:
    bundle, reading = timed(read_bundle, path)
    driver, opening = timed(open_driver, bundle, setup.device, setup.threads)
    explainer, batches = Explainer(bundle, driver), workload.batches(setup.batch)
    _, first_call = timed(batches[0].explained, explainer, setup)
    if setup.time_limit is not None:  # A call can keep a limit only once it knows its own pace.
        explainer.warm_up(setup.batch, method=setup.method, step_rule=setup.step_rule)
    times, steps, found = [], [], 0
    for batch in _for_a_while(batches, seconds, _CALLS_FOR_A_TAIL):
        results, milliseconds = timed(batch.explained, explainer, setup)
        times.append(milliseconds)
        steps += [result.steps for result in results]
        found += sum(result.status is Status.FOUND for result in results)
    peak = peak_memory_mb()
    explainer.predict(batches[0].images)
    some = _for_a_while(batches, seconds * _SHARE_OF_TIME)
    predict = statistics.median(timed(explainer.predict, batch.images)[1] for batch in some)
    median, p95, p99 = statistics.median(times), _percentile(times, 95), _percentile(times, 99)
    latencies = {"p50": median, "p95": p95, "p99": p99, "slowest": max(times)}
    late = None
    if setup.time_limit is not None:
        late = float(np.mean(np.array(times) > _LATE * setup.time_limit * 1e3))
    some = _for_a_while(batches, seconds * _SHARE_OF_TIME)
    laps = [_parts(Engine(bundle, driver), setup, batch) for batch in some]
    rule = setup.step_rule or bundle.manifest.methods[setup.method].default_rule
    return Measurement(
        setup=replace(setup, step_rule=rule, device=driver.device, threads=driver.threads),
        load_ms=reading + opening,
        first_call_ms=first_call,
        calls=len(times),
        p50_ms=median,
        p95_ms=p95,
        p99_ms=p99,
        slowest_ms=max(times),
        predict_ms=predict,
        in_predictions={name: ms and ms / predict for name, ms in latencies.items()},
        images_per_second=len(steps) / sum(times) * 1e3,
        found=found / len(steps),
        late=late,
        median_steps=statistics.median(steps),
        peak_memory_mb=peak,
        parts_ms={part: statistics.median(lap[part] for lap in laps) / 1e6 for part in PARTS},
    )


def _for_a_while(
    batches: Sequence[Workload], seconds: float, calls_wanted: int = 0
) -> Iterator[Workload]:
    started = time.monotonic()
    for number, batch in enumerate(itertools.cycle(batches)):
        allowed = seconds * _MOST_OVERTIME if number < calls_wanted else seconds
        if number >= _FEWEST_CALLS and time.monotonic() - started > allowed:
            return
        yield batch


def _percentile(times: Sequence[float], percent: int) -> float | None:
    return float(np.percentile(times, percent)) if len(times) * (100 - percent) >= 100 else None


def _parts(engine: Engine, setup: Setup, batch: Workload) -> Counter[str]:
    """Nanoseconds in each part. The stages run apart here, even where a call would fuse them."""
    manifest, size = engine.bundle.manifest, engine.driver.max_rows
    request = resolve_options(manifest, setup.options)
    deadline = time.monotonic() + request.time_limit
    parts, last = Counter[str](), time.perf_counter_ns()

    def lap(part: str) -> None:
        nonlocal last
        last, before = time.perf_counter_ns(), last
        parts[part] += last - before

    for start in range(0, setup.batch, size):
        chunk = slice(start, start + size)
        pixels = np.array([*map(manifest.preprocessing.apply, batch.images[chunk])])
        targets = [*map(manifest.class_index.resolve, batch.targets[chunk])]
        lap("preprocess")
        engine.search(request, {"pixels": pixels}, targets, deadline, lap)
        lap("decode")
    return parts
