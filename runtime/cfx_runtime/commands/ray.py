"""`cfx ray`."""

import sys
from pathlib import Path
from typing import Any

import click

from cfx_runtime.answers.status import Status
from cfx_runtime.bundle.reading import read_manifest
from cfx_runtime.commands.declared import SearchCommand, given_options, labels_option
from cfx_runtime.commands.label_flags import take_labelling
from cfx_runtime.commands.terminal import note
from cfx_runtime.errors import needs_extra


@click.command(cls=SearchCommand)
@click.argument("path", metavar="BUNDLE", type=Path)
@click.argument("folder", type=Path)
@labels_option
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
    target_from_labels: bool,
    **given: Any,
) -> None:
    """Explain every image in a folder on Ray, into Parquet: one row for each file."""
    with needs_extra("ray"):
        from cfx_runtime.ray.folder_job import OUTPUT_FILE, explain_folder
    labelling = take_labelling(given, read_manifest(path)[1].label_classes)
    options = given_options(given)
    pool, statuses = explain_folder(
        path,
        folder,
        out,
        target,
        labelling if target_from_labels else None,
        options,
        device,
        address,
        actors,
    )
    click.echo(", ".join(f"{count:,} {status}" for status, count in statuses.most_common()))
    note(f"wrote {out / OUTPUT_FILE} (actors: {pool.actors}, device: {pool.device})")
    sys.exit(int(Status.INVALID_INPUT in statuses))
