"""The commands `cfx-export` and `cfx build`."""

from pathlib import Path
from typing import Any

import click

import cfx_export
from cfx_runtime.commands.label_flags import label_flags
from cfx_runtime.commands.terminal import Command, note, report_quality
from cfx_runtime.warning_codes import SHEET_FILE
from cfx_training.cli import classifier_option, fit_head_option, training_device_option

_expect = click.option(
    "--expect", type=Path, help="A CSV of files and production's probabilities for them."
)
_pictures = click.option(
    "--no-pictures",
    "pictures",
    flag_value=False,
    default=True,
    help="Keep no training pixel, for a bundle that leaves your team. Then patch fills from the "
    "image itself, and can add nothing.",
)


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
@_expect
@_pictures
@click.option("--fp16", is_flag=True, help="Run the image networks in half precision, for a GPU.")
def main(run: Path, bundle: Path, methods: str | None, **settings: Any) -> None:
    """Turn the training RUN into a BUNDLE, after checking every graph against PyTorch."""
    names = None if methods is None else methods.replace(",", " ").split()
    report_quality(cfx_export.export(run, bundle, methods=names, **settings))
    click.echo(f"wrote {bundle}; next: cfx explain {bundle} IMAGE")


@click.command(cls=Command)
@click.argument("data", type=Path)
@classifier_option
@click.option("--out", type=Path, required=True, help="The folder to write the bundle to.")
@fit_head_option
@_expect
@_pictures
@click.option("--words", is_flag=True, help="Also answer in words. It downloads a CLIP model.")
@click.option(
    "--clip",
    metavar="SPEC",
    help="With --words: open_clip:MODEL/WEIGHTS or hf:NAME. Default: SigLIP.",
)
@click.option("--concepts", type=Path, help="With --words: a text file or a name,category CSV.")
@click.option(
    "--domain",
    "domains",
    multiple=True,
    help="With --words: a domain of the library, such as birds. Repeatable.",
)
@training_device_option
@label_flags
def build(data: Path, out: Path, **settings: Any) -> None:
    """Make a bundle from a classifier and its training images, with nothing to train.

    The bundle holds some of the pictures in DATA, at most 32 MB of them, and its answers show parts
    of them. Share it only with those who may see your data, or pass --no-pictures. It never holds a
    file's name. DATA may be unlabelled.
    """
    report_quality(cfx_export.build(data, out, **settings))
    if settings["words"] and settings["pictures"]:
        note(f"check each word against the images that show it in {out / SHEET_FILE}")
    held = "none of your pictures"
    if settings["pictures"]:
        held = "some of your pictures (--no-pictures leaves them out)"
    click.echo(f"wrote {out}, which holds {held}; next: cfx explain {out} IMAGE")
