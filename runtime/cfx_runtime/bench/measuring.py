"""Time one setup, in a process of its own, so that loading and memory are its alone."""

import itertools
import math
import multiprocessing
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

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

PARTS = ("preprocess", "encode", "search", "decode")
_FEWEST_CALLS = 3
_SHARE_OF_TIME_FOR_PARTS = 0.2

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Measurement:
    """Times are of one call. A percentile is `None` where there were too few calls to tell it."""

    setup: Setup
    load_ms: float
    first_call_ms: float
    calls: int
    p50_ms: float
    p95_ms: float | None
    p99_ms: float | None
    images_per_second: float
    found: float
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


def timed(function: Callable[..., Outcome], *arguments: object) -> tuple[Outcome, float]:
    """The outcome, and the milliseconds that it took."""
    started = time.perf_counter()
    return function(*arguments), (time.perf_counter() - started) * 1e3


def _measure_here(path: Path, setup: Setup, workload: Workload, seconds: float) -> Measurement:
    bundle, reading = timed(read_bundle, path)
    driver, opening = timed(open_driver, bundle, setup.device, setup.threads)
    explainer, batches = Explainer(bundle, driver), workload.batches(setup.batch)
    _, first_call = timed(batches[0].explained, explainer, setup)
    times, steps, found = [], [], 0
    for batch in _for_a_while(batches, seconds):
        results, milliseconds = timed(batch.explained, explainer, setup)
        times.append(milliseconds)
        steps += [result.steps for result in results]
        found += sum(result.status is Status.FOUND for result in results)
    peak = peak_memory_mb()
    some = _for_a_while(batches, seconds * _SHARE_OF_TIME_FOR_PARTS)
    laps = [_parts(Engine(bundle, driver), setup, batch) for batch in some]
    rule = setup.step_rule or bundle.manifest.methods[setup.method].default_rule
    return Measurement(
        setup=replace(setup, step_rule=rule, device=driver.device, threads=driver.threads),
        load_ms=reading + opening,
        first_call_ms=first_call,
        calls=len(times),
        p50_ms=statistics.median(times),
        p95_ms=_percentile(times, 95),
        p99_ms=_percentile(times, 99),
        images_per_second=len(steps) / sum(times) * 1e3,
        found=found / len(steps),
        median_steps=statistics.median(steps),
        peak_memory_mb=peak,
        parts_ms={part: statistics.median(lap[part] for lap in laps) / 1e6 for part in PARTS},
    )


def _for_a_while(batches: Sequence[Workload], seconds: float) -> Iterator[Workload]:
    end = time.monotonic() + seconds
    for number, batch in enumerate(itertools.cycle(batches)):
        if number >= _FEWEST_CALLS and time.monotonic() > end:
            return
        yield batch


def _percentile(times: Sequence[float], percent: int) -> float | None:
    return float(np.percentile(times, percent)) if len(times) * (100 - percent) >= 100 else None


def _parts(engine: Engine, setup: Setup, batch: Workload) -> Counter[str]:
    """Nanoseconds in each part. The stages run apart here, even where a call would fuse them."""
    manifest, size = engine.bundle.manifest, engine.driver.max_rows
    request = resolve_options(manifest, {"method": setup.method, "step_rule": setup.step_rule})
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
        engine.search(request, {"pixels": pixels}, targets, math.inf, lap)
        lap("decode")
    return parts
