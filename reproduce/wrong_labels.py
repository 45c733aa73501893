"""Plant wrong labels, and score the audit's labels to check beside sorting by loss."""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

import cfx_runtime as cfx
from cfx_runtime.answers.explanation import Explanation
from cfx_runtime.answers.status import Status
from cfx_runtime.auditing.collecting.audited_model import AuditedModel
from cfx_runtime.auditing.collecting.observing import Observation
from cfx_runtime.auditing.collecting.tally import Tally
from cfx_runtime.auditing.collecting.training_data import find_training_data
from cfx_runtime.auditing.collecting.training_images import TrainingImages
from cfx_runtime.auditing.data_checks.duplicates import Duplicates
from cfx_runtime.auditing.data_checks.wrong_labels import suspect_labels
from cfx_runtime.datasets.labels import Labelling
from cfx_runtime.image_descriptors import LABEL_PROBABILITY_KEY
from cfx_runtime.markdown_tables import Cell
from reproduce.page import Page, page_option

_TRIALS, _SHARE = 20, 0.1


class Trials:
    """Audits without their searches, which the labels to check do not use."""

    def __init__(self, bundle: Path, folder: Path) -> None:
        self._model = model = AuditedModel(explainer := cfx.load(bundle))
        labelling = Labelling(classes=model.manifest.label_classes)
        index = find_training_data(model, None, folder, None, labelling).index
        assert index
        self._index, self._folder = index, folder
        self.files = sorted(folder.glob("*/*"))
        self.labels = np.array([explainer.classes.index(x.parent.name) for x in self.files])
        self.probabilities = explainer.predict(self.files)
        pictures = map(model.manifest.preprocessing.apply, self.files)
        self._descriptors = [model.descriptors.of(x, Explanation(Status.STALLED)) for x in pictures]

    def suspects(self, labels: NDArray[np.int64]) -> list[int]:
        tally = Tally(self._model.manifest, self._model.method, self._folder)
        for observation in self._observations(labels):
            tally.add(observation)
        training = TrainingImages(self._index, tally)
        contradicted = Duplicates(tally, training, self._model).contradicted()
        found = suspect_labels(tally, contradicted).listed
        return [tally.files.index(each["file"]) for each in found]

    def _observations(self, labels: NDArray[np.int64]) -> Iterator[Observation]:
        names = self._model.manifest.classes
        for row, label in enumerate(labels.tolist()):
            given, descriptors = int(self.probabilities[row].argmax()), self._descriptors[row]
            status = Status.ALREADY_TARGET if given == label else Status.STALLED
            chance = float(self.probabilities[row, given])
            answer = Explanation(
                status, names[given], names[label], given, label, source_probability=chance
            )
            descriptors = descriptors | {LABEL_PROBABILITY_KEY: self.probabilities[row, label]}
            yield Observation(str(self.files[row]), (label,), [answer], descriptors=descriptors)


def measured(bundle: Path, data: Path) -> dict[str, Cell]:
    trials, counts = Trials(bundle, data / "val"), []
    images, classes = trials.probabilities.shape
    planted_count = round(_SHARE * images)
    for seed in range(_TRIALS):
        random, labels = np.random.default_rng(seed), trials.labels.copy()
        planted = random.choice(images, planted_count, replace=False)
        labels[planted] = (labels[planted] + random.integers(1, classes, len(planted))) % classes
        listed = trials.suspects(labels)
        by_loss = trials.probabilities[np.arange(images), labels].argsort().tolist()
        lists = (
            listed,
            by_loss[: len(listed)],
            listed[:planted_count],
            by_loss[:planted_count],
        )
        counts.append([(np.isin(each, planted).sum(), len(each)) for each in lists])
    found, lengths = np.sum(counts, 0).T
    scores = [
        f"{x / length:.0%}, {x / _TRIALS / planted_count:.0%}"
        for x, length in zip(found, lengths, strict=True)
    ]
    return {
        "data": data.name,
        "planted": f"{planted_count} of {images}",
        "listed": round(lengths[0] / _TRIALS),
        "labels to check": scores[0],
        "as many by loss": scores[1],
        "at the top: audit, loss": f"{found[2] / lengths[2]:.0%}, {found[3] / lengths[3]:.0%}",
    }


@click.command()
@click.option(
    "--set", "sets", type=(Path, Path), multiple=True, metavar="BUNDLE DATA", required=True
)
@page_option
def main(sets: tuple[tuple[Path, Path], ...], page: Path) -> None:
    """Each BUNDLE is what cfx build made of its DATA, which has val/ class folders."""
    Page(page).table("wrong-labels", [measured(*each) for each in sets])


if __name__ == "__main__":
    main()
