"""The Clarity paper's results on MNIST."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import cfx_export
import cfx_training
from cfx_runtime.answers.status import Status
from cfx_runtime.commands.demo import PAIRS
from cfx_runtime.inputs.images import Pixels
from cfx_training.clarity.networks import Ensemble
from cfx_training.clarity.stored import ClarityRun
from cfx_training.data.sources import read_data
from cfx_training.evaluation import image_metrics
from cfx_training.evaluation.evaluating import metric_networks_for
from cfx_training.evaluation.intervals import as_cells, bootstrap, share
from cfx_training.evaluation.metric_networks import MetricNetworks
from cfx_training.evaluation.settings import Settings
from cfx_training.evaluation.subjects import Subject, Variant, other_targets
from cfx_training.runs import read_run, write_run
from reproduce.charts import Series, line_chart
from reproduce.grids import method_grid
from reproduce.page import Page
from reproduce.tuning import tuned_options

_BASELINES = ("wachter", "schut", "revise", "revise-ensemble")
_METHODS = (*_BASELINES, "clarity", "edit")
_TUNED = ("wachter", "revise", "revise-ensemble")
_PAPERS, _DEFAULT = Variant("clarity", "adam"), Variant("clarity", "adaptive")
_COLUMNS = ("found", "judge agrees", "steps", "ms", "L1 pixels", "IM1")
_STEPS_DRAWN = range(0, 62, 2)


def train_digits(mnist: Path, runs: Path, epochs: int | None) -> None:
    run = runs / "digits"
    cfx_training.train_clarity(mnist, run, epochs=epochs, baselines=True, adversarial=True)
    cfx_export.export(run, runs / "digits-bundle", methods=["clarity", "edit", *_BASELINES])
    _keep_one_member(run, runs / "digits-single")
    cfx_export.export(runs / "digits-single", runs / "digits-single-bundle", methods=["clarity"])


def measure_digits(mnist: Path, runs: Path, settings: Settings, page: Page) -> None:
    subject, single = (
        Subject(runs / f"{name}-bundle", "cpu") for name in ("digits", "digits-single")
    )
    train, test = read_data(mnist).splits(settings.seed)
    pixels, readable = test.read(subject.manifest.preprocessing)
    labels, said = readable.indices(subject.manifest.classes), subject.explainer.predict(pixels)
    metric_networks, said = metric_networks_for(subject, train, settings), said.argmax(1)
    seen = metric_networks.sees(torch.tensor(pixels)).numpy()
    accuracies = {
        "ensemble's accuracy": share(said == labels),
        "judge's accuracy": share(seen == labels),
    }
    page.table("digits accuracy", [as_cells(accuracies)])

    trials, _ = train.subset(range(100)).read(subject.manifest.preprocessing)
    tuned = tuned_options(subject.explainer, _TUNED, trials, {})
    firsts = {f"{a} to {b}": (pixels[(labels == a) & (said == a)][0], str(b)) for a, b in PAIRS}
    page.figure("digit-pairs", method_grid(subject.explainer, _METHODS, firsts, tuned))

    pixels = pixels[: settings.count]
    targets = other_targets(said[: settings.count].tolist(), labels.tolist(), settings.seed)
    variants = [*subject.variants(_BASELINES), _PAPERS, _DEFAULT, Variant("edit", "adaptive")]
    answers = image_metrics.ask_in_turns(subject, variants, pixels, targets, tuned)
    rows = []
    for variant, given in answers.items():
        weight = str(tuned.get(variant.method, {}).get("distance_weight", "-"))
        metrics = image_metrics.outcome_metrics(subject, given, metric_networks)
        metrics |= image_metrics.picture_metrics(subject, pixels, given, metric_networks)
        cells = as_cells({name: metrics[name] for name in _COLUMNS})
        rows.append({"method": str(variant), "tuned λ": weight} | cells)
    page.table("digits outcomes", rows)
    _ensemble_effect(
        {"ensemble": subject, "one member": single}, pixels, targets, metric_networks, page
    )


def _ensemble_effect(
    subjects: dict[str, Subject],
    pixels: Pixels,
    targets: list[int],
    metric_networks: MetricNetworks,
    page: Page,
) -> None:
    """The paper's algorithm, stopped after each number of steps, and left to finish."""
    curves: dict[str, Series] = {}
    rows = []
    for name, subject in subjects.items():
        own, judged = curves[f"{name}: its probability"], curves[f"{name}: judge agrees"] = [], []
        for steps in [*_STEPS_DRAWN, None]:
            results = subject.explainer.explain_batch(
                pixels, targets, step_rule="adam", max_steps=steps
            )
            pictures = torch.tensor(np.array([result.image for result in results]))[..., None]
            agrees = metric_networks.sees(pictures).numpy() == targets
            if steps is not None:
                own.append((steps, float(np.array([r.probability for r in results]).mean())))
                judged.append((steps, agrees.mean()))
        found = np.array([result.status is Status.FOUND for result in results])
        metrics = {"found": share(found), "judge agrees": share(agrees[found])}
        metrics["steps"] = bootstrap(np.median, [result.steps for result in results])
        rows.append({"Adam against": name} | as_cells(metrics))
    page.table("digits ensemble", rows)
    y = "mean probability of the target, and share that the judge accepts"
    page.figure("digit-probability", line_chart(curves, "steps of Adam", y))


def _keep_one_member(source: Path, out: Path) -> None:
    run = read_run(source)
    stored = ClarityRun.read(run)
    model, members = stored.model, stored.model.ensemble.state_dict()
    model.size = replace(model.size, members=1)
    model.ensemble = Ensemble(model.size)
    model.ensemble.load_state_dict({name: tensor[:1] for name, tensor in members.items()})
    single = replace(stored, baselines=None)
    index = replace(run.index, model=run.index.model | single.description(), quality={})
    write_run(out, index, single.files())
