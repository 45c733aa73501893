"""The `cfx-export` command."""

from pathlib import Path
from typing import Any

import click

import cfx_export
from cfx_runtime.commands.reporting import Command, report_quality


@click.command(cls=Command)
@click.argument("run", type=Path)
@click.argument("bundle", type=Path)
@click.option("--methods", help="Methods to include, with commas; the first is the default.")
@click.option(
    "--gradient",
    type=click.Choice(["auto", "analytic", "autodiff"]),
    default="auto",
    help="How the search gets its gradient. auto, the default, is analytic where that exists.",
)
@click.option("--expect", type=Path, help="A CSV of files and production's probabilities for them.")
@click.option("--fp16", is_flag=True, help="Run the image networks in half precision, for a GPU.")
def main(run: Path, bundle: Path, methods: str | None, **settings: Any) -> None:
    """Turn the training RUN into a BUNDLE, after checking every graph against PyTorch."""
    names = None if methods is None else methods.replace(",", " ").split()
    report_quality(cfx_export.export(run, bundle, methods=names, **settings))
    click.echo(f"wrote {bundle}; next: cfx explain {bundle} IMAGE")
