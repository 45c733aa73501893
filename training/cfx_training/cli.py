"""The `cfx-train` command."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import cfx_training
from cfx_runtime.commands.label_flags import label_flags
from cfx_runtime.commands.terminal import Group, note, report_quality
from cfx_runtime.warning_codes import SHEET_FILE

_data = click.argument("data", type=Path)
_out = click.option("--out", type=Path, required=True, help="The folder to write the run to.")
_seed = click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
training_device_option = click.option(
    "--device", default="cpu", show_default=True, help="Where to train: cpu, cuda, cuda:N or auto."
)
classifier_option = click.option(
    "--classifier", metavar="SPEC", required=True, help="The model to explain."
)
fit_head_option = click.option(
    "--fit-head", is_flag=True, help="Fit a new linear head to the labels in DATA."
)


@click.group(cls=Group)
def main() -> None:
    """Train the models behind a bundle."""


@main.command()
@_data
@_out
@click.option("--epochs", type=int, help="Passes of the VAE. By default, it follows the data.")
@click.option("--size", type=int, help="Scale the longer side to this, up to 128 pixels.")
@click.option("--classifier", metavar="SPEC", help="Explain this model, and put it in the bundle.")
@click.option("--reuse", type=Path, help="Keep the VAE of this run, which had the same images.")
@click.option("--baselines", is_flag=True, help="Also train the baselines' image classifiers.")
@click.option("--adversarial", is_flag=True, help="Train the classifiers against FGSM.")
@_seed
@training_device_option
@label_flags
def clarity(data: Path, out: Path, **settings: Any) -> None:
    """Fit a VAE and a latent ensemble. Repeat the command to resume it.

    DATA is class folders, a folder of IDX files, a table, or an .npz of images and labels.
    """
    _report(cfx_training.train_clarity(data, out, **settings), out)


@main.command()
@_data
@_out
@classifier_option
@click.option("--clip", metavar="SPEC", help="open_clip:MODEL/WEIGHTS or hf:NAME. Default: SigLIP.")
@click.option("--concepts", type=Path, help="A text file or a name,category CSV.")
@click.option("--domain", "domains", multiple=True, help="A domain of the library. Repeatable.")
@click.option(
    "--template",
    "templates",
    multiple=True,
    metavar="[CATEGORY=]TEXT",
    help="A prompt with {} for the concept. Repeatable.",
)
@click.option("--neutral", help="The prompt that concept directions start from.")
@click.option("--subject", help="The templates' word for what is shown. By default, CLIP picks it.")
@fit_head_option
@click.option(
    "--projector", type=click.Choice(["ridge", "mlp"]), default="ridge", show_default=True
)
@click.option(
    "--features", type=Path, multiple=True, help="Precomputed embeddings: .npz or folder."
)
@click.option("--concept-images", type=Path, help="A folder of images for each concept, for cce.")
@click.option("--reuse", type=Path, help="Take the CLIP embeddings and concepts of this run.")
@click.option("--patches", is_flag=True, help="Also keep training pictures, for the method patch.")
@_seed
@training_device_option
@label_flags
def countex(data: Path, out: Path, templates: tuple[str, ...], **settings: Any) -> None:
    """Link a classifier to CLIP's text concepts. DATA may be unlabelled.

    The classifier is timm:NAME, torchvision:NAME, hf:NAME, linear (a probe on CLIP),
    package.module:factory, or a TOML file. Without --concepts or --domain, the library's concepts
    that suit the images are used, and images that fit none of its domains are refused.
    """
    matches = (re.fullmatch(r"(?:([\w-]+)=)?(.*)", text, re.DOTALL) for text in templates)
    by_category = {match[1] or "": match[2] for match in matches if match}
    _report(cfx_training.train_countex(data, out, templates=by_category, **settings), out)
    note(f"check each word against the images that show it in {out / SHEET_FILE}")


@main.command()
@_data
@_out
@classifier_option
@fit_head_option
@_seed
@label_flags
def patches(data: Path, out: Path, **settings: Any) -> None:
    """Keep some of the pictures in DATA, to edit with. This is the first half of cfx build."""
    _report(cfx_training.train_patches(data, out, **settings), out)


@main.command("add-concepts")
@click.argument("run", type=Path)
@click.argument("concepts", metavar="FILE", type=Path)
@click.option("--out", type=Path, help="Write a new run here, and leave RUN as it is.")
def add_concepts(run: Path, concepts: Path, out: Path | None) -> None:
    """Add concepts to a CounTEX run, with no images and no retraining."""
    cfx_training.add_concepts(run, concepts, out=out)
    _report({}, out or run)


def _report(quality: Mapping[str, float], out: Path) -> None:
    report_quality(quality)
    click.echo(f"wrote {out}; next: cfx-export {out} BUNDLE")
