"""`cfx bench`."""

import io
import itertools
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import click
from click.core import ParameterSource
from tqdm import tqdm

from cfx_runtime.bench import reports
from cfx_runtime.bench.machine import describe_machine
from cfx_runtime.bench.slowdown import compare
from cfx_runtime.bench.timings import Measurement, measure
from cfx_runtime.bench.workloads import Setup, Workload, read_images, with_targets
from cfx_runtime.bundle.declarations import ADJUST
from cfx_runtime.bundle.reading import Bundle, read_bundle
from cfx_runtime.commands.terminal import Command, note
from cfx_runtime.errors import InputError, OccupiedFolderError
from cfx_runtime.explainer import open_explainer
from cfx_runtime.folders import check_writable, write_whole
from cfx_runtime.limits import MAX_BATCH
from cfx_runtime.search.options import resolve_options

_BATCHES = (1, 16, 256)
# A default batch is timed if this many calls fit in the time, or if a call is brief anyway.
_CALLS_IN_TIME, _BRIEF_SECONDS = 4, 0.5


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("path", metavar="BUNDLE", type=Path)
@click.argument("inputs", metavar="[IMAGE_OR_FOLDER]...", type=Path, nargs=-1)
@click.option("--method", "methods", multiple=True, help="By default, all; --against skips adjust.")
@click.option("--step-rule", help="By default, each method's own.")
@click.option(
    "--batch",
    "batches",
    type=click.IntRange(1, MAX_BATCH),
    multiple=True,
    help="By default 1, and 16 and 256 where they fit in --seconds; or 1 with --against.",
)
@click.option("--device", "devices", multiple=True, default=["auto"], help="cpu, cuda or cuda:N.")
@click.option("--threads", type=int, multiple=True, help="By default, the cores available.")
@click.option("--seconds", default=2.0, help="How long to time each combination.")
@click.option("--time-limit", type=float, help="Give each call this many seconds.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with hardware and versions.")
@click.option("--plot", type=Path, help="Draw latency and throughput to this new PNG file.")
@click.option("--against", metavar="OLD_BUNDLE", type=Path, help="Fail if BUNDLE is worse.")
@click.option("--max-slowdown", default=1.15, help="With --against: time for each answer found.")
@click.option("--min-found", default=0.98, help="With --against: the share of searches found.")
def bench(
    path: Path,
    inputs: Sequence[Path],
    methods: Sequence[str],
    step_rule: str | None,
    batches: Sequence[int],
    devices: Sequence[str],
    threads: Sequence[int | None],
    seconds: float,
    time_limit: float | None,
    as_json: bool,
    plot: Path | None,
    against: Path | None,
    max_slowdown: float,
    min_found: float,
) -> None:
    """Time a bundle on your images, or on pictures that it carries, with random targets.

    Repeat --method, --batch, --device or --threads, and every combination is timed.
    """
    _check_options(seconds, plot, against, max_slowdown, min_found)
    bundles = [read_bundle(folder) for folder in (path, against) if folder]
    methods, sizes = methods or _shared_methods(bundles), batches or ([1] if against else _BATCHES)
    grid = itertools.product(methods, [step_rule], sizes, devices, threads or [None], [time_limit])
    setups = [Setup(*combination) for combination in grid]
    for bundle, setup in itertools.product(bundles, setups):
        resolve_options(bundle.manifest, setup.options)
        open_explainer(bundle, setup.device, setup.threads)
    images = read_images(inputs, bundles[0])
    explainers = [open_explainer(bundle, "cpu") for bundle in bundles]
    workload = with_targets(images, explainers, all(each.manifest.multi_label for each in bundles))
    progress = tqdm(setups, "timing", leave=False, disable=None)
    failures: list[str] = []
    if against:
        pairs = [compare(bundles[1], bundles[0], setup, workload, seconds) for setup in progress]
        failures = [text for pair in pairs for text in pair.failures(max_slowdown, min_found)]
        text, rows = reports.comparison_table(pairs), [*map(asdict, pairs)]
    else:
        measured = _measure_each(path, progress, workload, seconds, may_skip=not batches)
        text, rows = reports.measurement_tables(measured), [*map(asdict, measured)]
    if as_json:
        fields = {"machine": describe_machine(), "bundle_id": bundles[0].id, "images": len(images)}
        if against:
            fields |= {"against": bundles[1].id, "passed": not failures, "failures": failures}
        text = json.dumps(fields | {"results": [row.pop("setup") | row for row in rows]})
    click.echo(text)
    if plot:
        file = io.BytesIO()
        reports.plot(measured).save(file, "PNG")
        write_whole(plot, file.getvalue())
        note(f"wrote {plot}")
    if failures:
        raise click.ClickException("; ".join(failures))


def _measure_each(
    path: Path, setups: Iterable[Setup], workload: Workload, seconds: float, may_skip: bool
) -> list[Measurement]:
    """A default batch size is left out if a smaller one shows that it would take too long."""
    measured, rates = [], dict[Setup, float]()
    for setup in setups:
        any_size = replace(setup, batch=1)
        call_seconds = setup.batch / rates.get(any_size, math.inf)
        if may_skip and call_seconds > max(seconds / _CALLS_IN_TIME, _BRIEF_SECONDS):
            note(
                f"left out {setup.method} at batch {setup.batch}, where a call would take about "
                f"{call_seconds:.1f} s; to time it, pass --batch {setup.batch}"
            )
            continue
        measured.append(measure(path, setup, workload, seconds))
        rates[any_size] = measured[-1].images_per_second
    return measured


def _check_options(
    seconds: float, plot: Path | None, against: Path | None, max_slowdown: float, min_found: float
) -> None:
    source = click.get_current_context().get_parameter_source
    gated = {source("max_slowdown"), source("min_found")} != {ParameterSource.DEFAULT}
    for holds, problem in (
        (0 <= seconds < math.inf, f"--seconds must be finite and 0 or more, not {seconds}"),
        (max_slowdown > 0, f"--max-slowdown must be above 0, not {max_slowdown}"),
        (0 <= min_found <= 1, f"--min-found is a share from 0 to 1, not {min_found}"),
        (against or not gated, "--max-slowdown and --min-found need --against OLD_BUNDLE"),
        (not (plot and against), "--plot draws one bundle; leave out --against"),
        (not plot or plot.suffix.lower() == ".png", f"--plot writes a PNG file, not {plot}"),
        (not plot or plot.parent.is_dir(), f"there is no folder to write {plot} in"),
    ):
        if not holds:
            raise InputError(problem)
    if plot and plot.exists():
        raise OccupiedFolderError(f"{plot} exists already; remove it, or choose another name")
    if plot:
        check_writable(plot.parent)


def _shared_methods(bundles: Sequence[Bundle]) -> list[str]:
    first, last = bundles[0].manifest.methods, bundles[-1].manifest.methods
    shared = [name for name in first if name in last]
    if not shared:
        raise InputError("the two bundles have no method in common")
    # Many images have no answer by adjusting, so it would fail a gate that nobody meant for it.
    if len(bundles) > 1 and shared != [ADJUST]:
        return [name for name in shared if name != ADJUST]
    return shared
