"""`cfx ray`."""

import sys
from pathlib import Path
from typing import Any, cast

import click

from cfx_runtime.answers.explanation import Status
from cfx_runtime.commands.explain import explain
from cfx_runtime.commands.reporting import Command, note
from cfx_runtime.errors import needs_extra
from cfx_runtime.search.options import Options

_SEARCH_OPTIONS = [p for p in explain.params if p.name in {"target", *Options.__annotations__}]


@click.command(cls=Command, params=_SEARCH_OPTIONS)
@click.argument("path", metavar="BUNDLE", type=Path)
@click.argument("folder", type=Path)
@click.option("--out", type=Path, required=True, help="A new or empty folder for the Parquet file.")
@click.option("--address", help="A cluster's HOST:PORT, or auto. By default, a new local Ray.")
@click.option("--actors", type=click.IntRange(1), help="By default, one for each CPU or GPU.")
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    show_default=True,
    help="With cuda, each actor takes one GPU.",
)
def ray(
    path: Path,
    folder: Path,
    out: Path,
    address: str | None,
    actors: int | None,
    device: str,
    target: str | None,
    **given: Any,
) -> None:
    """Explain every image in a folder on Ray, into Parquet: one row for each file."""
    with needs_extra("ray"):
        from cfx_runtime.ray.folder_job import OUTPUT_FILE, explain_folder
    options = cast(Options, {name: value for name, value in given.items() if value != ()})
    pool, statuses = explain_folder(path, folder, out, target, options, device, address, actors)
    click.echo(", ".join(f"{count:,} {status}" for status, count in statuses.most_common()))
    note(f"wrote {out / OUTPUT_FILE} (actors: {pool.actors}, device: {pool.device})")
    sys.exit(int(Status.INVALID_INPUT in statuses))
