"""Measure `patch` on real photographs, and beside `edit` and Grad-CAM on the tiles."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

import click
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.nn import functional

import cfx_runtime as cfx
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.markdown_tables import Cell
from cfx_training.data.sources import read_data
from cfx_training.pixels import to_unit
from cfx_training.user_model.loading.specs import load_classifier
from reproduce.page import Page, page_option, runs_option

T = TypeVar("T")

_NEAR = 6
_ON_A_SHEET, _COLUMNS = 24, 4
# Each data set's cases: a class, and what its rightly classified images are asked for.
_CASES = {
    "tiles": [("flawed", "sound"), ("sound", "flawed")],
    "solar": [("defective", "functional")],
    "ultrasound": [("malignant", "benign"), ("benign", "normal")],
}


@dataclass(frozen=True)
class Answer:
    """`cost` is in predictions of the same picture."""

    file: Path
    picture: Pixels
    result: cfx.Explanation
    cost: float


@click.command()
@click.argument("data", type=Path)
@click.argument("models", type=Path)
@runs_option
@page_option
def main(data: Path, models: Path, runs: Path, page: Path) -> None:
    """MODELS has a folder with a model.toml for each of tiles, solar and ultrasound in DATA."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    rows = []
    for name, cases in _CASES.items():
        explainer = _built(data / name, runs / f"{name}-patch", str(models / name / "model.toml"))
        for source, target in cases:
            answers = _answers(explainer, _called(explainer, data / name, source), target)
            rows.append(_row(f"{name}, {source} to {target}", answers, runs))
    explainer = _built(data / "animals", runs / "animals-patch", "timm:resnet18.a1_in1k", True)
    wrong = [
        answer
        for label in explainer.classes
        for answer in _answers(explainer, _called(explainer, data / "animals", label, False), label)
    ]
    Page(page).table("patches found", [*rows, _row("animals, wrong to right", wrong, runs)])
    Page(page).table("patches compared", _compared(data, models / "tiles" / "model.toml", runs))


def _built(data: Path, bundle: Path, model: str, fit_head: bool = False) -> cfx.Explainer:
    flags = ["--classifier", model, *["--fit-head"] * fit_head]
    return _set_up(bundle, ["cfx", "build", data, "--out", bundle, *flags])


def _set_up(bundle: Path, *commands: Sequence[str | Path]) -> cfx.Explainer:
    """Runs the commands unless the bundle is there, and keeps their CPU seconds beside it."""
    if not bundle.exists():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        for program, *arguments in commands:
            subprocess.run([Path(sys.executable).with_name(str(program)), *arguments], check=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        bundle.with_suffix(".seconds").write_text(str(seconds))
    return cfx.load(bundle, device="cpu", threads=1)


def _called(explainer: cfx.Explainer, data: Path, label: str, rightly: bool = True) -> list[Path]:
    files = sorted((data / "val" / label).iterdir())
    are_right = explainer.predict(files).argmax(1) == explainer.classes.index(label)
    return [file for file, is_right in zip(files, are_right, strict=True) if is_right == rightly]


def _timed(work: Callable[..., T], *arguments: object, **options: object) -> tuple[T, float]:
    started = time.process_time()
    return work(*arguments, **options), time.process_time() - started


def _answers(explainer: cfx.Explainer, files: Sequence[Path], target: str) -> list[Answer]:
    answers = []
    for file in files:
        picture = np.asarray(Image.open(file).convert("RGB"))
        result, seconds = _timed(explainer.explain, picture, target)
        answers.append(Answer(file, picture, result, seconds / _prediction(explainer, picture)))
    return answers


def _prediction(explainer: cfx.Explainer, picture: Pixels) -> float:
    """In CPU seconds, with warm caches."""
    return min(_timed(explainer.predict, [picture])[1] for _ in range(2))


def _row(name: str, answers: Sequence[Answer], runs: Path) -> dict[str, Cell]:
    _sheet(answers[:: -(-len(answers) // _ON_A_SHEET)]).save(runs / f"{name}.png")
    found = [each.result for each in answers if each.result.status == "found"]
    adding = sum(any(change.kind == "added" for change in each.changes) for each in found)
    return {
        "asked": name,
        "images": len(answers),
        "found": f"{len(found) / len(answers):.0%}",
        "found by adding": f"{adding / len(answers):.0%}",
        "changes": f"{median(len(each.result.changes) for each in answers):.0f}",
        "area": _area(answers),
        "cost": f"{median(each.cost for each in answers):.1f}",
    }


def _area(answers: Sequence[Answer]) -> str:
    return f"{median(float(np.mean(np.asarray(x.result.mask) > 0)) for x in answers):.1%}"


def _sheet(answers: Sequence[Answer]) -> Image.Image:
    figures = [each.result.figure() for each in answers]
    width, height = (max(sides) for sides in zip(*(each.size for each in figures), strict=True))
    sheet = Image.new("RGB", (width * _COLUMNS, height * -(-len(figures) // _COLUMNS)), "white")
    for index, figure in enumerate(figures):
        sheet.paste(figure, (index % _COLUMNS * width, index // _COLUMNS * height))
    return sheet


def _compared(data: Path, model: Path, runs: Path) -> list[dict[str, Cell]]:
    tiles, run = data / "tiles", runs / "tiles-clarity"
    patch = _built(tiles, runs / "tiles-patch", str(model))
    training: list[str | Path] = ["cfx-train", "clarity", tiles, "--classifier", model]
    exporting: list[str | Path] = ["cfx-export", run, runs / "tiles-edit"]
    edit = _set_up(runs / "tiles-edit", [*training, "--out", run], exporting)
    files, images = _called(patch, tiles, "flawed"), len([*tiles.glob("train/*/*")])
    pictures = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    masks = (Image.open(data / "tile-masks" / f"{file.stem}.png") for file in files)
    flaws = [np.asarray(mask.convert("L")) > 127 for mask in masks]

    def pointing(maps: Sequence[NDArray[np.generic] | None]) -> str:
        return f"{np.mean([*map(_points_at, maps, flaws)]):.0%}"

    rows = list[dict[str, Cell]]()
    for name, explainer in (("patch", patch), ("edit", edit)):
        answers = _answers(explainer, files, "sound")
        seconds = float((runs / f"tiles-{name}.seconds").read_text())
        prediction = median(_prediction(patch, picture) for picture in pictures[:20])
        rows.append(
            {
                "method": f"`{name}`",
                "found": f"{np.mean([each.result.status == 'found' for each in answers]):.0%}",
                "points at the flaw": pointing([*map(_change, answers)]),
                "area": _area(answers),
                "cost": f"{median(each.cost for each in answers):.1f}",
                "set-up": f"{seconds / images / prediction:.1f}",
            }
        )
    maps = (
        ("`evidence()`", lambda x: patch.evidence(x, "flawed"), rows[0]["set-up"]),
        ("Grad-CAM", _grad_cam(model, tiles, patch.classes.index("flawed")), "0"),
    )
    for name, draw, set_up in maps:
        timed = [(*_timed(draw, each), _prediction(patch, each)) for each in pictures]
        cost = f"{median(seconds / prediction for _, seconds, prediction in timed):.1f}"
        cells = name, "", pointing([each[0] for each in timed]), "", cost, set_up
        rows.append(dict(zip(rows[0], cells, strict=True)))
    return rows


def _change(answer: Answer) -> NDArray[np.generic] | None:
    difference: NDArray[np.generic] = abs(np.asarray(answer.result.image, int) - answer.picture)
    return difference.sum(2) if answer.result.status == "found" else None


def _points_at(plane: NDArray[np.generic] | None, flaw: NDArray[np.bool_]) -> bool:
    if plane is None or not flaw.any():
        return False
    apart = np.argwhere(flaw) - np.unravel_index(plane.argmax(), plane.shape)
    return bool(np.hypot(*apart.T).min() <= _NEAR)


def _grad_cam(model: Path, data: Path, index: int) -> Callable[[Pixels], NDArray[np.generic]]:
    """At a ResNet's last stage, in eager PyTorch. The backward pass stops there."""
    network, stages = load_classifier(str(model), read_data(data).train).network, []

    def keep(_: object, __: object, output: torch.Tensor) -> torch.Tensor:
        stages.append(output.detach().requires_grad_())
        return stages[-1]

    network.requires_grad_(False).model.get_submodule("layer4").register_forward_hook(keep)

    def draw(picture: Pixels) -> NDArray[np.generic]:
        logit = network(to_unit(torch.tensor(picture[None])))[0, index]
        (gradient,) = torch.autograd.grad(logit, stage := stages.pop())
        plane = (stage.detach() * gradient.mean((2, 3), keepdim=True)).sum(1, keepdim=True).relu()
        return functional.interpolate(plane, picture.shape[:2], mode="bilinear")[0, 0].numpy()

    return draw


if __name__ == "__main__":
    main()
