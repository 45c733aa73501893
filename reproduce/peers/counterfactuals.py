"""`python -m reproduce.peers.counterfactuals`: cfx beside OmniXAI's counterfactual explainer."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import click
import numpy as np
import torch
from omnixai.data.image import Image as OmniImage
from omnixai.explainers.vision import CounterfactualExplainer
from torch import Tensor, nn

import cfx_runtime as cfx
from cfx_runtime.inputs.images import Pixels
from cfx_runtime.markdown_tables import Cell
from cfx_training.clarity.networks import ClarityModel
from cfx_training.clarity.stored import read_model
from cfx_training.data.sources import read_data
from cfx_training.evaluation.metric_networks import MetricNetworks
from cfx_training.evaluation.settings import Settings
from cfx_training.pixels import to_pixels, to_unit
from cfx_training.runs import read_run
from cfx_training.user_model.classifier import Normalised
from cfx_training.user_model.loading.specs import load_classifier
from reproduce.costs import prediction_seconds, timed, use_one_core
from reproduce.held_out import called
from reproduce.page import Page, page_option, runs_option
from reproduce.peers.models import check_same_model
from reproduce.peers.sheets import sheet

_ON_A_SHEET = 8
_SICK, _HEALTHY = "late_blight", "healthy"

# From a picture and the target's index to the answer, or to `None` where the tool has none.
Tool = Callable[[Pixels, int], Pixels | None]


@dataclass(frozen=True)
class Answer:
    """`found` is whether the bundle gives `picture` the target. `cost` is in predictions."""

    original: Pixels
    target: int
    picture: Pixels | None
    found: bool
    seconds: float
    cost: float


class _EnsembleOfPixels(nn.Module):
    """The classifier that a Clarity bundle explains. It gives log-probabilities."""

    def __init__(self, model: ClarityModel) -> None:
        super().__init__()
        self.encoder, self.ensemble = model.encoder, model.ensemble

    def forward(self, images: Tensor) -> Tensor:
        members: Tensor = self.ensemble(self.encoder(images)).log_softmax(-1)
        return members.logsumexp(0) - math.log(len(members))


class _RivalAndTarget(nn.Module):
    """OmniXAI takes no target, and seeks any other class. With two scores, that is the target."""

    def __init__(self, model: nn.Module, target: int) -> None:
        super().__init__()
        self.model, self.target = model, target

    def forward(self, images: Tensor) -> Tensor:
        logits = self.model(images)
        rivals = logits.index_fill(1, torch.tensor(self.target), -math.inf)
        return torch.stack([rivals.amax(1), logits[:, self.target]], 1)


def _by_omnixai(network: Normalised, picture: Pixels, target: int) -> Pixels | None:
    """With its default settings. It searches among the model's normalised inputs."""
    explainer = CounterfactualExplainer(
        _RivalAndTarget(network.model, target),
        lambda image: network.prepared(to_unit(torch.tensor(image.values))),
    )
    # Its progress bar is switched by an argument that is named `kwargs`.
    explained = explainer.explain(OmniImage(picture[None], batched=True), kwargs=False)
    answer = explained.get_explanations(0)["cf"]
    if answer is None:
        return None
    normalised = torch.from_numpy(np.atleast_3d(answer)).permute(2, 0, 1)[None]
    return to_pixels((normalised * network.std + network.mean).clamp(0, 1))[0].numpy()


def _by_cfx(explainer: cfx.Explainer, method: str, picture: Pixels, target: int) -> Pixels | None:
    result = explainer.explain(picture, target, method=method)
    return np.atleast_3d(np.asarray(result.image)) if result.status == "found" else None


def _answers(
    explainer: cfx.Explainer,
    network: Normalised,
    methods: Sequence[str],
    cases: Sequence[tuple[Pixels, int]],
) -> dict[str, list[Answer]]:
    check_same_model(explainer, network, [picture for picture, _ in cases])
    tools: dict[str, Tool] = {"OmniXAI": partial(_by_omnixai, network)}
    for method in methods:
        explainer.warm_up(method=method)
        tools[method] = partial(_by_cfx, explainer, method)
    answers: dict[str, list[Answer]] = {name: [] for name in tools}
    for original, target in cases:
        for name, tool in tools.items():
            picture, seconds = timed(tool, original, target)
            found = picture is not None and explainer.predict([picture]).argmax() == target
            cost = seconds / prediction_seconds(explainer, original)
            answers[name].append(Answer(original, target, picture, bool(found), seconds, cost))
    return answers


def _row(name: str, answers: Sequence[Answer]) -> dict[str, Cell]:
    changes = [
        float(np.abs(each.picture.astype(int) - each.original).mean())
        for each in answers
        if each.picture is not None
    ]
    return {
        "tool": name if name == "OmniXAI" else f"`{name}`",
        "answers": f"{len(changes)} of {len(answers)}",
        "found": sum(each.found for each in answers),
        "change": median(changes) if changes else None,
        "CPU ms": 1000 * median(each.seconds for each in answers),
        "cost": median(each.cost for each in answers),
    }


def _pictures(
    answers: Mapping[str, Sequence[Answer]], classes: Sequence[str]
) -> dict[str, list[tuple[Pixels, str]]]:
    def shown(answer: Answer) -> tuple[Pixels, str]:
        if answer.picture is None:
            return np.full_like(answer.original, 255), "no answer"
        return answer.picture, "" if answer.found else "not found"

    first = {name: each[:_ON_A_SHEET] for name, each in answers.items()}
    originals = [(each.original, f"to {classes[each.target]}") for each in first["OmniXAI"]]
    return {"original": originals} | {name: [*map(shown, each)] for name, each in first.items()}


@click.group()
def main() -> None:
    """The tools take turns on each picture, with the same weights, on one core."""
    use_one_core()


@main.command()
@click.argument("mnist", type=Path)
@click.argument("run", type=Path)
@click.argument("bundle", type=Path)
@click.option("--count", default=30, show_default=True)
@page_option
def digits(mnist: Path, run: Path, bundle: Path, count: int, page: Path) -> None:
    """Ask the first test digits for their runner-up. BUNDLE is the export of the Clarity RUN."""
    explainer, trained = cfx.load(bundle, device="cpu", threads=1), read_run(run)
    train, test = read_data(mnist).splits(seed=0)
    pictures = [np.atleast_3d(np.asarray(image)) for image in test.images[:count]]
    runners_up = explainer.predict(pictures).argsort(1)[:, -2].tolist()
    network = Normalised(_EnsembleOfPixels(read_model(trained)))
    cases = list(zip(pictures, runners_up, strict=True))
    answers = _answers(explainer, network, ("clarity", "edit"), cases)

    pixels, readable = train.read(trained.index.preprocessing)
    labels, classes = torch.tensor(readable.indices(explainer.classes)), len(explainer.classes)
    judge = MetricNetworks(torch.tensor(pixels), labels, classes, Settings.network_steps, seed=0)

    def convinces(answer: Answer) -> bool:
        return answer.found and int(judge.sees(torch.tensor(answer.picture)[None])) == answer.target

    rows = [
        _row(name, each) | {"judge agrees": sum(map(convinces, each))}
        for name, each in answers.items()
    ]
    Page(page).table("peers digits", rows)
    Page(page).figure("peers-digits", sheet(_pictures(answers, explainer.classes), 84))


@main.command()
@click.argument("data", type=Path)
@click.argument("model", type=Path)
@click.argument("bundle", type=Path)
@click.option("--count", default=4, show_default=True)
@runs_option
@page_option
def leaves(data: Path, model: Path, bundle: Path, count: int, runs: Path, page: Path) -> None:
    """Ask leaves with late blight to be healthy. BUNDLE is built from the description MODEL."""
    explainer = cfx.load(bundle, device="cpu", threads=1)
    classifier = load_classifier(str(model), read_data(data).train)
    files = called(explainer, data, _SICK)
    chosen = np.random.default_rng(0).permutation(len(files))[:count]
    target = explainer.classes.index(_HEALTHY)
    cases = [(classifier.preprocessing.apply(files[index]), target) for index in chosen]
    answers = _answers(explainer, classifier.network, ("patch",), cases)
    Page(page).table("peers leaves", [_row(name, each) for name, each in answers.items()])
    sheet(_pictures(answers, explainer.classes), 192).save(runs / "peers-leaves.png")


if __name__ == "__main__":
    main()
