"""A benchmark's figures as tables and as a plot."""

from collections import defaultdict
from collections.abc import Sequence

from PIL import Image

from cfx_runtime.bench.charts import Series, line_chart
from cfx_runtime.bench.slowdown import Comparison
from cfx_runtime.bench.timings import Measurement
from cfx_runtime.bench.workloads import Setup
from cfx_runtime.drawing.strips import stacked
from cfx_runtime.markdown_tables import Cell, markdown_table


def measurement_tables(rows: Sequence[Measurement]) -> str:
    speed = [
        _setup(row.setup)
        | {"calls": row.calls, "p50 ms": row.p50_ms, "p95 ms": row.p95_ms, "p99 ms": row.p99_ms}
        | {"slowest ms": row.slowest_ms, "images/s": row.images_per_second, "found": row.found}
        | ({} if row.late is None else {"late": row.late})
        | {"steps": row.median_steps}
        for row in rows
    ]
    in_predictions = [
        _setup(row.setup)
        | {"predict ms": row.predict_ms}
        | {f"{name} in predictions": value for name, value in row.in_predictions.items()}
        for row in rows
    ]
    costs = [
        _setup(row.setup)
        | {f"{part} ms": value for part, value in row.parts_ms.items()}
        | {"load ms": row.load_ms, "first ms": row.first_call_ms, "peak MB": row.peak_memory_mb}
        for row in rows
    ]
    return "\n\n".join(map(markdown_table, (speed, in_predictions, costs)))


def comparison_table(rows: Sequence[Comparison]) -> str:
    return markdown_table(
        [
            _setup(row.setup)
            | {"old ms": row.old_ms, "new ms": row.new_ms, "slowdown": row.slowdown}
            | {"old found": row.old_found, "new found": row.new_found}
            for row in rows
        ]
    )


def plot(rows: Sequence[Measurement]) -> Image.Image:
    latency: dict[str, Series] = defaultdict(list)
    throughput: dict[str, Series] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.setup.batch):
        setup = row.setup
        name = f"{setup.method}, {setup.step_rule}, {setup.device} x{setup.threads}"
        latency[name].append((setup.batch, row.p50_ms))
        throughput[name].append((setup.batch, row.images_per_second))
    return stacked(
        [
            line_chart(latency, "batch size", "median milliseconds for a call"),
            line_chart(throughput, "batch size", "images a second"),
        ]
    )


def _setup(setup: Setup) -> dict[str, Cell]:
    named: dict[str, Cell] = {"method": setup.method, "batch": setup.batch}
    return named | {"device": setup.device, "threads": setup.threads}
