"""Find the duplicates of real data sets, and copies that are planted in them."""

import time
from pathlib import Path

import click
import numpy as np
from PIL import Image, ImageDraw

from cfx_runtime.markdown_tables import Cell
from cfx_runtime.similarity.fingerprints import Fingerprints, fingerprint
from cfx_runtime.similarity.grouping import Groups, group
from reproduce.copies import COPIES
from reproduce.page import Page, page_option

_COPIED, _WEAKEST, _MOST_SIDE = 60, 30, 224
_ACROSS, _SHOWN = 5, 150


def _opened(file: Path) -> Image.Image:
    with Image.open(file) as picture:
        return picture.convert("RGB")


def _fingerprint(picture: Image.Image, side: int) -> Fingerprints:
    return fingerprint(np.asarray(picture.resize((side, side))))


def measured(data: Path, sheets: Path) -> dict[str, Cell]:
    """In the two steps of a build and an audit, at the size of the data's model."""
    train, val = (sorted((data / split).glob("*/*")) for split in ("train", "val"))
    files, side = [*train, *val], min(_MOST_SIDE, *_opened(train[0]).size)
    side = side if _opened(train[0]).size == _opened(val[0]).size else _MOST_SIDE
    prints = np.array([_fingerprint(_opened(file), side) for file in files])
    trained, started = prints[: len(train)], time.process_time()
    found = group(prints[len(train) :], (trained, group(trained)))
    seconds = time.process_time() - started
    groups = [
        np.flatnonzero(found.first == x) for x in np.flatnonzero(np.bincount(found.first) > 1)
    ]
    groups.sort(key=lambda rows: found.strength[rows[0]])
    if groups:
        _sheet([[files[row] for row in x] for x in groups[:_WEAKEST]], sheets / f"{data.name}.png")
    return {
        "data": data.name,
        "images": len(files),
        "groups": len(groups),
        "with two labels": sum(len({files[row].parent.name for row in x}) > 1 for x in groups),
        "leaked": f"{(found.first[len(train) :] < len(train)).sum()} of {len(val)}",
        **_copies_found(files, side, prints, found),
        "grouping, ms an image": round(1000 * seconds / len(files), 1),
    }


def _copies_found(
    files: list[Path], side: int, prints: Fingerprints, groups: Groups
) -> dict[str, Cell]:
    rows, counts = np.random.default_rng(0).choice(len(files), _COPIED, replace=False), {}
    originals = [_opened(files[row]) for row in rows]
    for kind, copy in COPIES.items():
        copies = np.array([_fingerprint(copy(picture), side) for picture in originals])
        first = group(copies, (prints, groups)).first
        counts[kind] = int((first[len(files) :] == first[rows]).sum())
    return {**counts}


def _sheet(groups: list[list[Path]], file: Path) -> None:
    """The first and the last picture of each."""
    width, height = 2 * _SHOWN + 10, _SHOWN + 16
    sheet = Image.new("RGB", (_ACROSS * width, -(-len(groups) // _ACROSS) * height), "white")
    for number, files in enumerate(groups):
        left, top = number % _ACROSS * width, number // _ACROSS * height
        for x, each in ((left, files[0]), (left + _SHOWN, files[-1])):
            sheet.paste(_opened(each).resize((_SHOWN, _SHOWN)), (x, top + 14))
            ImageDraw.Draw(sheet).text((x, top + 2), each.stem[-24:], "black")
    file.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(file)


@click.command()
@click.argument("data", type=Path, nargs=-1, required=True)
@click.option("--sheets", type=Path, default="runs/duplicates", help="For the weakest groups.")
@page_option
def main(data: tuple[Path, ...], sheets: Path, page: Path) -> None:
    """Each DATA has train/ and val/ class folders."""
    Page(page).table("duplicates", [measured(each, sheets) for each in data])


if __name__ == "__main__":
    main()
