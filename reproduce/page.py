"""Put fresh tables and figures into the results page."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
from PIL import Image

from cfx_runtime.errors import InputError
from cfx_runtime.markdown_tables import Cell, cell_text

Rows = Sequence[Mapping[str, Cell]]

page_option = click.option(
    "--page", type=Path, default="docs/results.md", help="The page whose tables to replace."
)
runs_option = click.option("--runs", type=Path, default="runs", help="Where the models are kept.")


@dataclass(frozen=True)
class Page:
    """A table's place is marked by the comments `<!-- NAME -->` and `<!-- end -->`."""

    path: Path

    def table(self, name: str, rows: Rows) -> None:
        header = list(rows[0])
        lines = [" | ".join(cell_text(row[title]) for title in header) for row in rows]
        table = "\n".join([" | ".join(header), "|".join(["---"] * len(header)), *lines])
        click.echo(f"\n{name}\n{table}")
        place = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
        text, count = place.subn(lambda old: f"{old[1]}{table}\n{old[2]}", self.path.read_text())
        if count != 1:
            raise InputError(f"{self.path} needs one place marked <!-- {name} -->")
        self.path.write_text(text)

    def figure(self, name: str, image: Image.Image) -> None:
        (folder := self.path.parent / "figures").mkdir(exist_ok=True)
        image.save(folder / f"{name}.png", optimize=True)
