"""`python -m reproduce.adjust`: how often `adjust` finds an answer, and what that costs."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

import cfx_export
import cfx_runtime as cfx
from cfx_runtime.drawing.strips import stacked
from cfx_runtime.explainer import engine_of
from cfx_runtime.markdown_tables import Cell
from reproduce.page import Page, page_option, runs_option

# For each data set, a class and what its rightly predicted images are asked for.
_CASES = {
    "skin": ("melanoma", "nevus"),
    "solar": ("defective", "functional"),
    "leaves": ("late_blight", "healthy"),
}
_ON_A_SHEET = 8


@dataclass(frozen=True)
class Answer:
    """`cost` is in predictions of the same picture."""

    result: cfx.Explanation
    cost: float


@click.command()
@click.argument("data", type=Path)
@click.argument("models", type=Path)
@click.argument("names", nargs=-1, type=click.Choice([*_CASES]))
@runs_option
@page_option
def main(data: Path, models: Path, names: tuple[str, ...], runs: Path, page: Path) -> None:
    """MODELS has a folder with a model.toml for each of the data sets NAMES in DATA."""
    rows = []
    for name in names or _CASES:
        bundle = runs / f"{name}-adjust"
        if not bundle.exists():
            cfx_export.build(data / name, bundle, str(models / name / "model.toml"))
        explainer = cfx.load(bundle, device="cpu", threads=1)
        explainer.warm_up(method="adjust")
        for asked, questions in _questions(explainer, data / name / "val", *_CASES[name]).items():
            answers = [_answer(explainer, *question) for question in questions]
            rows.append(_row(f"{name}, {asked}", answers))
            shown = answers[:: -(-len(answers) // _ON_A_SHEET)]
            stacked([each.result.figure() for each in shown]).save(runs / f"{name}, {asked}.png")
    Page(page).table("adjust found", rows)


def _questions(
    explainer: cfx.Explainer, folder: Path, source: str, target: str
) -> dict[str, list[tuple[Path, str]]]:
    files = sorted(folder.glob("*/*"))
    said = [explainer.classes[index] for index in explainer.predict(files).argmax(1)]
    calls = [(file, file.parent.name, x) for file, x in zip(files, said, strict=True)]
    return {
        f"{source} to {target}": [(f, target) for f, label, x in calls if label == x == source],
        "errors to their label": [(file, label) for file, label, x in calls if label != x],
    }


def _answer(explainer: cfx.Explainer, file: Path, target: str) -> Answer:
    """Both are timed without reading the file, which would flatter the ratio."""
    pixels = engine_of(explainer).bundle.manifest.preprocessing.apply(file)
    predictions = []
    for _ in range(2):
        started = time.process_time()
        explainer.predict([pixels], preprocessed=True)
        predictions.append(time.process_time() - started)
    started = time.process_time()
    result = explainer.explain(pixels, target, method="adjust", preprocessed=True)
    return Answer(result, (time.process_time() - started) / min(predictions))


def _row(asked: str, answers: Sequence[Answer]) -> dict[str, Cell]:
    found = [each for each in answers if each.result.status == "found"]
    used = Counter(name for each in found for name, _ in each.result.concepts)
    costs = np.quantile([each.cost for each in answers], [0.5, 0.95])
    row: dict[str, Cell] = {"asked": asked, "found": f"{len(found)} of {len(answers)}"}
    row |= dict.fromkeys(["controls", "most used", "cost if found"])
    if found:
        row["controls"] = f"{np.median([len(each.result.concepts) for each in found]):g}"
        row["most used"] = "`{}`, in {}".format(*used.most_common(1)[0])
        row["cost if found"] = f"{np.median([each.cost for each in found]):.1f}"
    return row | {"cost of all: median, p95": f"{costs[0]:.1f}, {costs[1]:.0f}"}


if __name__ == "__main__":
    main()
