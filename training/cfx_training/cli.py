"""The `cfx-train` command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import cfx_training
from cfx_runtime.commands.reporting import Group, report_quality

_data = click.argument("data", type=Path)
_out = click.option("--out", type=Path, required=True, help="The folder to write the run to.")
_seed = click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)


@click.group(cls=Group)
def main() -> None:
    """Train the models behind a bundle."""


@main.command()
@_data
@_out
@click.option("--epochs", type=int, help="Passes of the VAE. By default, it follows the data.")
@click.option("--size", type=int, help="Scale the longer side to this, up to 128 pixels.")
@_seed
def clarity(data: Path, out: Path, **settings: Any) -> None:
    """Fit a VAE and a latent ensemble. Repeat the command to resume it.

    DATA is class folders, a folder of IDX files, a file,label CSV, or an .npz of images and labels.
    """
    _report(cfx_training.train_clarity(data, out, **settings), out)


def _report(quality: Mapping[str, float], out: Path) -> None:
    report_quality(quality)
    click.echo(f"wrote {out}; next: cfx-export {out} BUNDLE")
