"""Measure `patch` on real photographs, and draw a sheet of its answers for each question."""

import resource
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image

import cfx_runtime as cfx
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.markdown_tables import Cell, markdown_table
from cfx_runtime.patches import areas
from cfx_runtime.patches.model_calls import Classifier
from reproduce.costs import prediction_seconds, timed, use_one_core
from reproduce.held_out import called, points_at, true_flaw
from reproduce.page import Page, page_option, runs_option

_MOST_IMAGES, _ON_A_SHEET, _COLUMNS = 80, 40, 5
# A leaf's background is spared if less than this share of the picture changes there.
_SPARED = 0.05
# Each data set's questions: a class, and what its rightly classified images are asked for. The
# first is also asked without borrowing.
_QUESTIONS = {
    "tiles": [("flawed", "sound"), ("sound", "flawed")],
    "solar": [("defective", "functional")],
    "leaves": [("late_blight", "healthy"), ("early_blight", "healthy")],
    "skin": [("melanoma", "nevus"), ("bcc", "melanoma")],
    "ultrasound": [("malignant", "benign"), ("benign", "normal")],
}


@dataclass(frozen=True)
class Answer:
    """`cost` is in predictions of the same picture, and `network` is the classifier's part."""

    file: Path
    picture: Pixels
    result: cfx.Explanation
    cost: float
    network: float


@click.command()
@click.argument("data", type=Path)
@click.argument("models", type=Path)
@click.option("--edit", is_flag=True, help="Only compare with `edit`, which trains for minutes.")
@runs_option
@page_option
def main(data: Path, models: Path, edit: bool, runs: Path, page: Path) -> None:
    """MODELS has a folder with a model.toml for tiles, solar, leaves, skin and ultrasound."""
    use_one_core()
    if edit:
        click.echo(markdown_table(_beside_edit(data, models / "tiles" / "model.toml", runs)))
        return
    borrowing, alone = [], []
    for name, questions in _QUESTIONS.items():
        explainer = _built(data / name, runs / f"{name}-patch", str(models / name / "model.toml"))
        for source, target in questions:
            title = f"{name}, {source} to {target}".replace("_", " ")
            files = _evenly(called(explainer, data / name, source), _MOST_IMAGES)
            borrowing.append(_row(title, _answers(explainer, files, target), data, runs))
            if (source, target) == questions[0]:
                answers = _answers(explainer, files, target, borrow=False)
                alone.append(_row(title, answers, data, runs / "own-pixels"))
    Page(page).table("patches found", borrowing)
    Page(page).table("patches without borrowing", alone)


def _built(data: Path, bundle: Path, model: str) -> cfx.Explainer:
    return _set_up(bundle, ["cfx", "build", data, "--classifier", model, "--out", bundle])


def _set_up(bundle: Path, *commands: Sequence[str | Path]) -> cfx.Explainer:
    """Runs the commands unless the bundle is there, and keeps their CPU seconds beside it."""
    if not bundle.exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        for program, *arguments in commands:
            subprocess.run([Path(sys.executable).with_name(str(program)), *arguments], check=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        bundle.with_suffix(".seconds").write_text(str(seconds))
    return cfx.load(bundle, device="cpu", threads=1)


def _evenly(items: Sequence[Any], most: int) -> list[Any]:
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]


@contextmanager
def _timing_the_classifier() -> Iterator[list[float]]:
    seconds, reply = list[float](), Classifier.reply

    def timed_reply(*arguments: object) -> object:
        replies, spent = timed(reply, *arguments)
        seconds.append(spent)
        return replies

    with mock.patch.object(Classifier, "reply", timed_reply):
        yield seconds


def _answers(
    explainer: cfx.Explainer, files: Sequence[Path], target: str, **options: object
) -> list[Answer]:
    answers = []
    for file in files:
        picture = np.asarray(Image.open(file).convert("RGB"))
        with _timing_the_classifier() as calls:
            result, seconds = timed(explainer.explain, picture, target, **options)
        unit = prediction_seconds(explainer, picture)
        answers.append(Answer(file, picture, result, seconds / unit, sum(calls) / unit))
    return answers


def _row(title: str, answers: Sequence[Answer], data: Path, sheets: Path) -> dict[str, Cell]:
    sheets.mkdir(exist_ok=True)
    _sheet(_evenly(answers, _ON_A_SHEET)).save(sheets / f"{title}.png")
    found = [each for each in answers if each.result.status == "found"]
    erased = [x for x in found if all(change.kind == "erased" for change in x.result.changes)]
    in_place = ""
    if title.startswith("leaves"):
        in_place = f"{sum(map(_spares_the_background, found)) / len(answers):.0%}"
    elif title.startswith("tiles, flawed"):
        in_place = _on_the_flaw(answers, data)
    costs, network = [each.cost for each in answers], sum(each.network for each in answers)
    return {
        "asked": title,
        "images": len(answers),
        "found": f"{len(found) / len(answers):.0%}",
        "by erasing alone": f"{len(erased) / len(answers):.0%}",
        "in the right place": in_place,
        "area": _area(answers),
        "cost": f"{median(costs):.1f}",
        "p95": f"{np.quantile(costs, 0.95):.1f}",
        "planning": f"{sum(costs) / network - 1:.2f}",
    }


def _area(answers: Sequence[Answer]) -> str:
    return f"{median(float(np.mean(np.asarray(x.result.mask) > 0)) for x in answers):.1%}"


def _spares_the_background(answer: Answer) -> bool:
    """The background is all that is grey or mauve, no deep shadow, and reaches the edge."""
    changed = np.asarray(answer.result.mask) > 0
    picture = Image.fromarray(answer.picture).resize(changed.shape[::-1], Image.Resampling.BILINEAR)
    red, green, blue = np.moveaxis(np.asarray(picture, int), 2, 0)
    grey = (green - blue < 10) & (red - blue < 18) & (red + green + blue > 180)
    edge = np.pad(np.zeros(np.subtract(grey.shape, 2), bool), 1, constant_values=True)
    return bool((changed & areas.connected(edge & grey, grey)).mean() < _SPARED)


def _on_the_flaw(answers: Sequence[Answer], data: Path) -> str:
    hits = [points_at(_change(each), true_flaw(data, each.file)) for each in answers]
    return f"{np.mean(hits):.0%}"


def _change(answer: Answer) -> NDArray[np.generic] | None:
    difference: NDArray[np.generic] = abs(np.asarray(answer.result.image, int) - answer.picture)
    return difference.sum(2) if answer.result.status == "found" else None


def _sheet(answers: Sequence[Answer]) -> Image.Image:
    figures = [each.result.figure() for each in answers]
    width, height = (max(sides) for sides in zip(*(each.size for each in figures), strict=True))
    sheet = Image.new("RGB", (width * _COLUMNS, height * -(-len(figures) // _COLUMNS)), "white")
    for index, figure in enumerate(figures):
        sheet.paste(figure, (index % _COLUMNS * width, index // _COLUMNS * height))
    return sheet


def _beside_edit(data: Path, model: Path, runs: Path) -> list[dict[str, Cell]]:
    tiles, run = data / "tiles", runs / "tiles-clarity"
    patch = _built(tiles, runs / "tiles-patch", str(model))
    training: list[str | Path] = ["cfx-train", "clarity", tiles, "--classifier", model]
    exporting: list[str | Path] = ["cfx-export", run, runs / "tiles-edit"]
    edit = _set_up(runs / "tiles-edit", [*training, "--out", run], exporting)
    files, images = called(patch, tiles, "flawed"), len([*tiles.glob("train/*/*")])
    rows = list[dict[str, Cell]]()
    for name, explainer in (("patch", patch), ("edit", edit)):
        answers = _answers(explainer, files, "sound")
        seconds = float((runs / f"tiles-{name}.seconds").read_text())
        prediction = median(prediction_seconds(patch, each.picture) for each in answers[:20])
        rows.append(
            {
                "method": f"`{name}`",
                "found": f"{np.mean([each.result.status == 'found' for each in answers]):.0%}",
                "on the flaw": _on_the_flaw(answers, data),
                "area": _area(answers),
                "cost": f"{median(each.cost for each in answers):.1f}",
                "set-up": f"{seconds / images / prediction:.1f}",
            }
        )
    return rows


if __name__ == "__main__":
    main()
