"""`python -m reproduce.drift`: what else changes in a face when its hair colour does."""

from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

import cfx_export
import cfx_runtime as cfx
import cfx_training
from cfx_runtime.commands.terminal import Command
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.markdown_tables import Cell
from cfx_training.evaluation.intervals import as_cells, mean, share
from cfx_training.evaluation.metric_networks import pooling_cnn
from cfx_training.fitting import Schedule, fit, in_batches
from cfx_training.pixels import to_unit
from reproduce.faces import TRAITS, Faces, read_faces
from reproduce.hair import PAIRS
from reproduce.page import Page, page_option, runs_option

_METHODS = ("clarity", "edit")
_JUDGE_STEPS, _JUDGE_BATCH = 600, 64
_FACES_A_PAIR = 50

# From faces to their hair colours, [N], and their traits, [N, traits].
Judge = Callable[[Pixels], tuple[NDArray[np.str_], NDArray[np.bool_]]]


@click.command(cls=Command, context_settings={"show_default": True})
@click.argument("faces", type=Path)
@click.argument("attributes", type=Path)
@click.option("--epochs", type=click.IntRange(1), default=12)
@runs_option
@page_option
def main(faces: Path, attributes: Path, epochs: int, runs: Path, page: Path) -> None:
    """Set edits beside Clarity's pictures, on CelebA's aligned FACES with their ATTRIBUTES."""
    train, test = read_faces(faces, attributes)
    cfx_training.train_clarity(train[:2], runs / "drift", epochs=epochs)
    cfx_export.export(runs / "drift", runs / "drift-bundle")
    measure_drift(train, test, runs / "drift-bundle", Page(page))


def measure_drift(train: Faces, test: Faces, bundle: Path, page: Page) -> None:
    explainer, judge = cfx.load(bundle, "cpu"), _fit_judge(train)
    colours, traits = judge(test.pixels)
    accuracies = {"hair colour": share(colours == test.colours)}
    for name, seen, true in zip(TRAITS, traits.T, test.traits.T, strict=True):
        accuracies |= {name: share(seen[true]), f"not {name}": share(~seen[~true])}
    page.table("faces judge", [as_cells(accuracies)])

    said = np.array(explainer.classes)[explainer.predict(test.pixels).argmax(1)]
    rows = [np.flatnonzero((test.colours == x) & (said == x))[:_FACES_A_PAIR] for x, _ in PAIRS]
    targets = np.repeat([target for _, target in PAIRS], [*map(len, rows)])
    faces, before = test.pixels[np.concatenate(rows)], traits[np.concatenate(rows)]

    def changes(pictures: Pixels, kept: NDArray[np.bool_]) -> dict[str, Cell]:
        colours, after = judge(pictures)
        drifts = zip(TRAITS, (after != before)[kept].T, strict=True)
        metrics = {"judge agrees": share((colours == targets)[kept])}
        metrics["mean change"] = mean(np.abs(pictures.astype(int) - faces)[kept].mean((1, 2, 3)))
        return as_cells(metrics | {f"{name} drifts": share(drift) for name, drift in drifts})

    # Some verdicts turn as soon as the VAE redraws a face.
    redrawn = changes(explainer.reconstruct(faces), np.ones(len(faces), bool))
    table: list[dict[str, Cell]] = [{"picture": "reconstruction", "found": None, **redrawn}]
    for method in _METHODS:
        results = explainer.explain_batch(faces, targets.tolist(), method=method)
        found = np.array([result.status is cfx.Status.FOUND for result in results])
        cells = changes(np.array([result.image for result in results]), found)
        table.append({"picture": method} | as_cells({"found": share(found)}) | cells)
    page.table("faces drift", table)


def _fit_judge(train: Faces) -> Judge:
    """One CNN on faces of half the size. Each trait's two sides weigh the same."""
    names, colours = np.unique(train.colours, return_inverse=True)
    pixels, labels, traits = map(
        torch.tensor, (train.pixels, colours, train.traits * np.float32(1))
    )
    _, height, width, channels = pixels.shape
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.AvgPool2d(2), pooling_cnn((height // 2, width // 2, channels), len(names) + len(TRAITS))
    )
    odds_against = 1 / traits.mean(0) - 1

    def logits(faces: Tensor) -> Tensor:
        outputs: Tensor = network(to_unit(faces))
        return outputs

    def loss_of(rows: Tensor) -> Tensor:
        of_colours, of_traits = logits(pixels[rows]).tensor_split([len(names)], 1)
        return functional.cross_entropy(of_colours, labels[rows]) + len(TRAITS) * (
            functional.binary_cross_entropy_with_logits(
                of_traits, traits[rows], pos_weight=odds_against
            )
        )

    schedule = Schedule.of_steps(_JUDGE_STEPS, len(pixels), _JUDGE_BATCH, 4e-3)
    fit("judge", network, loss_of, len(pixels), schedule, 0)

    def judge(faces: Pixels) -> tuple[NDArray[np.str_], NDArray[np.bool_]]:
        outputs = in_batches(logits, torch.tensor(faces)).numpy()
        return names[outputs[:, : len(names)].argmax(1)], outputs[:, len(names) :] > 0

    return judge


if __name__ == "__main__":
    main()
