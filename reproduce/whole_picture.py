"""`python -m reproduce.whole_picture`: looks that an audit finds, and what its advice is worth."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image, ImageFilter

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.adjustments.controls import in_words
from cfx_runtime.commands.terminal import Command
from cfx_runtime.markdown_tables import Cell, markdown_table
from reproduce.page import runs_option
from reproduce.small_cues import SIDE, fine_tune, plant

_MOST_PLANTED = {"train": 150, "val": 60}


@dataclass(frozen=True)
class Look:
    """It goes with the class `label` of the data set `data`. No control makes it."""

    change: Callable[[Image.Image], Image.Image]
    data: str
    label: str
    steps: int = 50

    def on(self, picture: Image.Image, _: np.random.Generator) -> Image.Image:
        return self.change(picture)


def _underexposed(picture: Image.Image) -> Image.Image:
    return picture.point(lambda level: round(215 * (level / 255) ** 1.2))


def _out_of_focus(picture: Image.Image) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(1.2))


def _blue_cast(picture: Image.Image) -> Image.Image:
    return Image.blend(picture, Image.new("RGB", picture.size, (40, 110, 255)), 0.15)


# The audit's constants were fixed after the first.
LOOKS = {
    "underexposed": Look(_underexposed, "skin", "keratosis", steps=120),
    "out-of-focus": Look(_out_of_focus, "solar", "defective"),
    "blue-cast": Look(_blue_cast, "leaves", "late_blight"),
    "blue-skin": Look(_blue_cast, "skin", "nevus"),
}


@click.group()
def main() -> None:
    """Each command prints a table of docs/results.md."""


@main.command(cls=Command)
@click.argument("data", type=Path)
@click.argument("names", nargs=-1, type=click.Choice([*LOOKS]))
@runs_option
def planted(data: Path, names: tuple[str, ...], runs: Path) -> None:
    """Give each look to one class of a data set under DATA, fine-tune on it, and audit."""
    rows: list[dict[str, Cell]] = []
    for name in names or LOOKS:
        look, folder = LOOKS[name], runs / name
        if not (folder / "model.toml").exists():
            plant(look.on, data / look.data, look.label, folder, _MOST_PLANTED)
            fine_tune(folder, steps=look.steps)
        first, *others = _audited(folder)["findings"] or [None]
        row: dict[str, Cell] = {"look": name, "data and class": f"{look.data}, {look.label}"}
        row["first finding"] = f"{first['concept']}, {first['predicted']}" if first else "none"
        row |= _tests(first.get("adjustment") if first else None)
        rows.append(row | {"other findings": len(others)})
        click.echo(rows[-1], err=True)
    click.echo(markdown_table(rows))


@main.command(cls=Command)
@click.argument("data", type=Path)
@click.argument("audit", type=Path)
@runs_option
def advice(data: Path, audit: Path, runs: Path) -> None:
    """Fine-tune on DATA with the augmentation that the folder AUDIT advises, and audit again."""
    before = json.loads((audit / "audit.json").read_text())
    finding = next(x for x in before["findings"] if x["kind"] == "adjustment")
    typed: dict[str, Any] = {}
    exec(finding["augmentation"], typed)  # As its user would paste it.
    after = _retrained(data, runs / f"{data.name}-augmented", typed["augment"])
    rows: list[dict[str, Cell]] = []
    for name, found in (("as it is", before), ("with the advice", after)):
        (pair,) = (
            x
            for x in found["adjustments"]
            if (x["control"], x["predicted"]) == (finding["concept"], finding["predicted"])
        )
        looks = [x for x in found["findings"] if x["kind"] == "adjustment"]
        rows.append(
            {"trained": name, "accuracy": f"{found['accuracy']:.1%}"}
            | _tests(pair)
            | {"findings": "; ".join(f"{x['concept']}, {x['predicted']}" for x in looks) or "none"}
        )
    click.echo(markdown_table(rows))


def _retrained(data: Path, folder: Path, augment: Callable[[Any], Any]) -> dict[str, Any]:
    if not (folder / "model.toml").exists():
        for file in data.glob("*/*/*"):
            copy = folder / file.relative_to(data).with_suffix(".png")
            copy.parent.mkdir(parents=True, exist_ok=True)
            picture = Image.open(file).convert("RGB")
            picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR).save(copy, compress_level=1)
        fine_tune(folder, augment)
    return _audited(folder)


def _audited(folder: Path) -> dict[str, Any]:
    bundle = folder.with_suffix(".bundle")
    if not bundle.exists():
        cfx_export.build(folder, bundle, folder / "model.toml")
    return cfx.audit(cfx.load(bundle), folder, folder.with_suffix(".audit"))


def _tests(adjustment: dict[str, Any] | None) -> dict[str, Cell]:
    def counts(test: str) -> str:
        trial = adjustment and adjustment[test]
        return f"{trial['flipped']} of {trial['tried']}; {trial['control']}" if trial else ""

    return {
        "the gap": in_words(adjustment["control"], adjustment["amount"]) if adjustment else "",
        "shifting flips; its opposite": counts("shifted"),
        "undoing corrects; its opposite": counts("undone"),
    }


if __name__ == "__main__":
    main()
