"""The `cfx-eval` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from cfx_runtime.commands.label_flags import label_flags, take_labelling
from cfx_runtime.commands.terminal import Command, device_option
from cfx_runtime.errors import needs_extra
from cfx_runtime.markdown_tables import markdown_table
from cfx_training.evaluation.intervals import as_cells
from cfx_training.evaluation.settings import Settings
from cfx_training.evaluation.subjects import Subject


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("bundle", type=Path)
@click.argument("data", type=Path)
@click.option("--method", "methods", multiple=True, help="By default, all. Repeatable.")
@click.option("--step-rule", "rules", multiple=True, help="By default, all. Repeatable.")
@click.option("--attributes", type=Path, help="The folder of AwA2 or CUB, or a CSV, for AUROC.")
@click.option("--count", type=click.IntRange(1), default=Settings.count, help="Images to explain.")
@click.option(
    "--referee-steps",
    "network_steps",
    type=click.IntRange(1),
    default=Settings.network_steps,
    help="The most training steps for the judge and for each autoencoder.",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=Settings.seed)
@label_flags
@device_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def main(
    bundle: Path,
    data: Path,
    methods: tuple[str, ...],
    rules: tuple[str, ...],
    attributes: Path | None,
    device: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure how good a BUNDLE's answers are on labelled DATA, with 95% intervals."""
    with needs_extra("train"):
        from cfx_training.data.sources import read_data
        from cfx_training.evaluation.attributes import read_attributes
        from cfx_training.evaluation.evaluating import evaluate
    subject, table = Subject(bundle, device), read_attributes(attributes) if attributes else None
    variants = subject.variants(methods, rules)
    dataset = read_data(data, take_labelling(settings, subject.manifest.label_classes))
    result = evaluate(subject, dataset, variants, table, Settings(**settings))
    if as_json:
        rows = [vars(variant) | metrics for variant, metrics in result.methods.items()]
        fields = {"bundle_id": subject.bundle.id, "images": result.images, **result.overall}
        click.echo(json.dumps(fields | {"methods": rows}, default=asdict, allow_nan=False))
        return
    click.echo(f"images: {result.images}")
    for name, estimate in result.overall.items():
        click.echo(f"{name}: {estimate}")
    for in_words in (False, True):  # Pictures and words have different metrics.
        cells = [
            {"method": str(variant)} | as_cells(metrics)
            for variant, metrics in result.methods.items()
            if subject.answers_in_words(variant) == in_words
        ]
        if cells:
            click.echo(f"\n{markdown_table(cells)}")
