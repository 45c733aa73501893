"""The Clarity paper's changes of hair colour, on CelebA. No face leaves the runs folder."""

from pathlib import Path

import numpy as np
import torch

import cfx_export
import cfx_training
from cfx_runtime.answers.status import Status
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.search.options import Options
from cfx_training.data.arrays import array_split
from cfx_training.evaluation import image_metrics
from cfx_training.evaluation.evaluating import metric_networks_for
from cfx_training.evaluation.intervals import Metrics, as_cells, mean, share
from cfx_training.evaluation.settings import Settings
from cfx_training.evaluation.subjects import Subject
from reproduce.faces import Faces
from reproduce.grids import method_grid
from reproduce.page import Page
from reproduce.tuning import tuned_options

PAIRS = (
    *(("brown", "black"), ("black", "grey"), ("blond", "black")),
    *(("brown", "blond"), ("black", "blond")),
)
_METHODS = ("revise-ensemble", "clarity")
_BASELINE_EPOCHS = 4
# Trained briefly against FGSM, the baseline's classifiers are seldom 99% sure of a hair colour.
_BASELINE_LIMITS: Options = {"confidence": 0.8, "max_steps": 100}
_FACES_DRAWN = 3
# Where the aligned faces have eyes, nose and mouth, and where they have hair above the forehead.
_FACE, _HAIR = np.s_[:, 30:54, 22:42], np.s_[:, 3:13, 18:46]


def train_hair(train: Faces, runs: Path, epochs: int) -> None:
    """The baselines' classifiers cost more than the VAE, so they train for fewer steps."""
    vae, run = runs / "faces-vae", runs / "faces"
    cfx_training.train_clarity(train[:2], vae, epochs=epochs)
    shorter = min(epochs, _BASELINE_EPOCHS)
    cfx_training.train_clarity(train[:2], run, epochs=shorter, reuse=vae, baselines=True)
    cfx_export.export(run, runs / "faces-bundle", methods=_METHODS[::-1])


def measure_hair(train: Faces, test: Faces, runs: Path, settings: Settings, page: Page) -> None:
    subject = Subject(runs / "faces-bundle", "cpu")
    metric_networks = metric_networks_for(subject, array_split(*train[:2], "the faces"), settings)
    (pixels, labels, _), classes = test, np.array(subject.manifest.classes)
    said = classes[subject.explainer.predict(pixels).argmax(1)]
    seen = classes[metric_networks.sees(torch.tensor(pixels)).numpy()]
    errors = ((subject.explainer.reconstruct(pixels) / 255 - pixels / 255) ** 2).mean((1, 2, 3))
    overall = {
        "ensemble's accuracy": share(said == labels),
        "judge's accuracy": share(seen == labels),
    }
    page.table("faces accuracy", [as_cells(overall | {"reconstruction MSE": mean(errors)})])

    tuned = tuned_options(subject.explainer, _METHODS[:1], train[0], _BASELINE_LIMITS)
    rows, drawn = [], dict[str, tuple[Pixels, str]]()
    for source, target in PAIRS:
        faces = pixels[(labels == source) & (said == source)][: settings.count // len(PAIRS)]
        drawn |= {f"{source}-{target} {n}": (f, target) for n, f in enumerate(faces[:_FACES_DRAWN])}
        targets = [subject.manifest.classes.index(target)] * len(faces)
        variants = subject.variants(_METHODS[:1]) + subject.variants(_METHODS[1:], ["adaptive"])
        answers = image_metrics.ask_in_turns(subject, variants, faces, targets, tuned)
        for variant, given in answers.items():
            metrics = image_metrics.outcome_metrics(subject, given, metric_networks)
            metrics = {name: metrics[name] for name in ("found", "judge agrees")}
            metrics |= _changes(subject.explainer.reconstruct(faces), given)
            rows.append(
                {"pair": f"{source} to {target}", "method": variant.method} | as_cells(metrics)
            )
    page.table("faces outcomes", rows)
    method_grid(subject.explainer, _METHODS, drawn, tuned).save(runs / "faces.png")


def _changes(before: Pixels, answers: image_metrics.Answers) -> Metrics:
    """The mean change from the reconstruction, in levels of 255, over the answers found."""
    change = np.abs(np.array([result.image for result in answers.results], float) - before)
    change = change[[result.status is Status.FOUND for result in answers.results]]
    regions = {"hair change": _HAIR, "face change": _FACE}
    return {name: mean(change[region].mean((1, 2, 3))) for name, region in regions.items()}
